"""What recorded kernels would take on another GPU, or in another precision. Each scales as its class does."""

import tomllib
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from commtrace.hardware.catalog import Gpu
from commtrace.replay.builders.contract import Setup
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.rates import rates_of
from commtrace.replay.compute.roofline import attention_flops_per_s, kernel_s, slowest_of
from commtrace.replay.workload import Floats
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.schema import Kind as EventKind
from commtrace.training.blocks.parts import linear
from commtrace.training.frameworks import Kernels, kernels_of
from commtrace.training.ops import Kernel, Kind, Phase
from commtrace.training.precision import precisions

# What kernels that are bound by memory move beside one usual linear layer: on an H100, three tenths of the time.
_STREAMED_BYTES_BESIDE_LAYER = 2.6e9
# What a kernel with next to no work takes, on any GPU.
_SHORTEST_KERNEL_S = 3e-6


# The matmuls of a layer are taken to be this wide, and to be this share of all: the output layer is never quantised.
_USUAL_WIDTH, _QUANTISED_SHARE = 4096, 0.88
_ENGINE = "(?i)transformer_engine|cast_transpose"


class KernelClass(IntEnum):
    ATTENTION = 0
    MATMUL = 1
    FP8_MATMUL = 2
    FP4_MATMUL = 3
    FP32_MATMUL = 4
    CAST = 5
    HOST_COPY = 6
    LAYERS = 7
    MEMORY = 8


PRECISIONS = {
    KernelClass.MATMUL: "bf16",
    KernelClass.FP8_MATMUL: "fp8",
    KernelClass.FP4_MATMUL: "nvfp4",
    KernelClass.FP32_MATMUL: "fp32",
}


@cache
def _patterns() -> dict[str, str]:
    return tomllib.loads((Path(__file__).parent.parent / "data" / "kernel_classes.toml").read_text(encoding="utf-8"))


def classes_of(names: list[str]) -> NDArray[np.int64]:
    tests = (
        pl.when(pl.col("name").str.contains(pattern)).then(KernelClass[name.upper()].value)
        for name, pattern in _patterns().items()
    )
    table = pl.DataFrame({"name": names}, schema={"name": pl.String})
    return table.select(pl.coalesce(*tests, KernelClass.MEMORY.value)).to_series().to_numpy().astype(np.int64)


class Profile(NamedTuple):
    """What a recording's kernels are."""

    time_s: Floats  # In all, by KernelClass.
    has_engine: bool = False  # Transformer Engine.
    has_old_attention: bool = False

    @classmethod
    def of(cls, trace: Trace) -> "Profile":
        kernels = trace.events.lazy().filter(pl.col("kind") != EventKind.COMM).drop_nulls(["name", "duration_ns"])
        totals = kernels.group_by("name").agg(pl.col("duration_ns").sum() / 1e9).collect()
        names = totals["name"].cast(pl.String)
        time_s = np.bincount(classes_of(names.to_list()), totals["duration_ns"], len(KernelClass))
        return cls(
            time_s.astype(np.float64), *(names.str.contains(each).any() for each in (_ENGINE, "flash_fwd_kernel"))
        )

    @property
    def precision(self) -> str | None:
        """The narrowest with a fifth of the matmuls' time. None for 16 bits, which names do not tell apart."""
        total_s = self.time_s[list(PRECISIONS)].sum()
        order = (KernelClass.FP4_MATMUL, KernelClass.FP8_MATMUL, KernelClass.MATMUL, KernelClass.FP32_MATMUL)
        found = next((each for each in order if self.time_s[each] > 0.2 * total_s), KernelClass.MATMUL)
        return None if found is KernelClass.MATMUL else PRECISIONS[found]

    def kernels(self, facts: Facts) -> Kernels:
        usual = kernels_of(facts)
        if not self.time_s[KernelClass.ATTENTION]:
            return usual
        grade = "tuned" if self.has_engine else usual.grade
        return Kernels(grade, "flash2" if self.has_old_attention else "cudnn", usual.are_graphed)


_UNKNOWN = Profile(np.zeros(len(KernelClass)))


def pace_ratio(recorded: Setup, target: Setup, constants: Constants) -> float:
    """How much longer compute takes only because the slowest of more GPUs is slower."""
    then, now = (
        slowest_of(setup.facts.gpus or 1, (setup.facts.zero or 0) >= 2, constants) for setup in (recorded, target)
    )
    return now / then


def time_ratios(recorded: Setup, target: Setup, constants: Constants, profile: Profile = _UNKNOWN) -> Floats:
    """By KernelClass: time on the target over time as recorded."""
    ratios, then = np.ones(len(KernelClass)), recorded.cluster.gpu
    now, kernels = target.cluster.gpu or then, profile.kernels(recorded.facts)
    if then and now:
        before = recorded.facts.precision or ("bf16" if then.has_bf16 else "fp16")
        after = target.facts.precision or before
        # The two 16-bit formats run the same kernels, on whichever units the GPU has for them.
        is_renamed = {before, after} <= {"bf16", "fp16"}
        new_s = _usual_s(now, after if is_renamed else before, kernels, constants)
        ratios = new_s / _usual_s(then, before, kernels, constants)
        if not is_renamed and after != before:
            _requantise(ratios, profile, [before, after], now, kernels, constants)
    return ratios * pace_ratio(recorded, target, constants)


def _layer_s(gpu: Gpu, precision: str, kernels: Kernels, constants: Constants) -> tuple[float, float]:
    """Of a usual linear layer: its three matmuls, and its casts."""
    part = linear(precisions()[precision], 2 * _USUAL_WIDTH, _USUAL_WIDTH, 2 * _USUAL_WIDTH)
    each = [op for phase in Phase for op in part.ops(phase) if isinstance(op, Kernel)]
    matmul_s, cast_s = (
        sum(kernel_s(op, gpu, kernels, constants) for op in each if op.kind is kind)
        for kind in (Kind.MATMUL, Kind.CAST)
    )
    return matmul_s, cast_s


def _usual_s(gpu: Gpu, precision: str, kernels: Kernels, constants: Constants) -> Floats:
    """By KernelClass: the time of some fixed amount of its work."""
    times_s = np.full(len(KernelClass), 1 / rates_of(gpu, constants).streamed_bytes_per_s)
    wide = "fp16" if precision == "fp16" or (precision == "fp32" and not gpu.has_bf16) else "bf16"
    for kernel_class, name in (PRECISIONS | {KernelClass.MATMUL: wide}).items():
        times_s[kernel_class] = _layer_s(gpu, name, kernels, constants)[0]
    times_s[KernelClass.ATTENTION] = 1 / attention_flops_per_s(gpu, wide, kernels, constants)
    times_s[KernelClass.HOST_COPY] = 1 / gpu.pcie_gb_per_s
    times_s[KernelClass.LAYERS] = sum(_layer_s(gpu, precision, kernels, constants))
    times_s[KernelClass.LAYERS] += _STREAMED_BYTES_BESIDE_LAYER * times_s[KernelClass.MEMORY]
    return times_s


def _requantise(
    ratios: Floats, profile: Profile, names: list[str], gpu: Gpu, kernels: Kernels, constants: Constants
) -> None:
    """Changes `ratios` from the first precision to the second. New casts count with their matmuls."""
    (old_s, old_casts_s), new = (_layer_s(gpu, name, kernels, constants) for name in names)
    if not precisions()[names[0]].is_quantised:
        ratios[KernelClass.MATMUL] *= 1 + _QUANTISED_SHARE * (sum(new) / old_s - 1)
        return
    narrow, time_s = [KernelClass.FP8_MATMUL, KernelClass.FP4_MATMUL], profile.time_s * ratios
    ratios[narrow] *= sum(new) / old_s
    # A cast that was fused with other work leaves that work behind.
    shed_s = time_s[narrow].sum() * old_casts_s / old_s
    if casts_s := time_s[KernelClass.CAST]:
        ratios[KernelClass.CAST] *= max(0.0, 1 - shed_s / casts_s)


def rescaled_s(duration_s: Floats, ratio: Floats) -> Floats:
    fixed_s = np.minimum(duration_s, _SHORTEST_KERNEL_S)
    return fixed_s + (duration_s - fixed_s) * ratio
