"""A GPU's kernel rates, from the shapes and times of the kernels in a profiler trace."""

import msgspec
import numpy as np
import polars as pl

from commtrace.hardware.catalog import Gpu, KernelRates
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.rates import Rates, rates_of
from commtrace.replay.compute.recorded_kernels import PRECISIONS, KernelClass, Profile, classes_of
from commtrace.replay.compute.roofline import attention_flops_per_s
from commtrace.replay.workload import Floats
from commtrace.runtime.errors import InputError
from commtrace.trace.model import Trace
from commtrace.training.precision import precisions

WHAT_TO_RECORD = "record a few steps with torch.profiler.profile(record_shapes=True), with matmuls 2,048 wide or more"
_LEAST_KERNELS = 5
# Shorter kernels show little of a rate, and smaller tensors stay in the cache.
_LEAST_S, _LEAST_STREAMED_BYTES = 5e-5, 2**27
# A rate is that of an endless kernel, so noise can lift it a little past the peak. Beyond this, the GPU is another.
_MOST_OF_PEAK = 1.1


class KernelRate(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # A field of KernelRates, which ends in its unit.
    kernels: int
    expected: float  # By the shipped constants.
    measured: float  # The median, with each kernel's shape taken out.


def measured_rates(trace: Trace, gpu: Gpu, constants: Constants, source: str) -> list[KernelRate]:
    """Those for which the trace has enough large kernels. `source` is for messages."""
    usual, found = rates_of(gpu, constants), []

    def add(name: str, each: Floats, expected: float, peak: float) -> None:
        if len(each) < _LEAST_KERNELS:
            return
        if (rate := float(np.median(each))) > _MOST_OF_PEAK * peak:
            raise InputError(
                f"{source}: its kernels reach {name}={rate / 1e12:.4g}, and the peak of gpu={gpu.name} is "
                f"{peak / 1e12:.4g}; correct the GPU with --assume"
            )
        rates = {"expected": expected / 1e12, "measured": float(f"{min(rate, peak) / 1e12:.3g}")}
        found.append(KernelRate(name=name, kernels=len(each), **rates))

    classes, time_s, sides = _kernels(trace, "matmul", 3)
    for kernel_class, name in PRECISIONS.items():
        precision, own = precisions()[name], classes == kernel_class
        if f"{(units := precision.units[0])}_tflops" in KernelRates.__struct_fields__:
            each = _matmul_rates(time_s[own], sides[own], precision.value_bytes or 2, usual, constants)
            add(f"{units}_tflops", each, usual.matmul_flops_per_s[units], gpu.peak_flops_per_s(gpu.best_of([units])))
    expected = attention_flops_per_s(gpu, "bf16", Profile.of(trace).kernels(trace.facts), constants)
    add("attention_tflops", _attention_rates(trace, constants), expected, gpu.peak_flops_per_s("bf16"))
    _, time_s, sizes_bytes = _kernels(trace, "streamed", 1)
    streamed = (sizes_bytes[:, 0] / (time_s - constants.shapes.floor_s))[sizes_bytes[:, 0] >= _LEAST_STREAMED_BYTES]
    add("memory_tb_per_s", streamed, usual.streamed_bytes_per_s, gpu.memory_tb_per_s * 1e12)
    return found


def _kernels(trace: Trace, kind: str, numbers: int) -> tuple[np.ndarray, Floats, Floats]:
    """The class and the time of each, and the numbers of its shape."""
    words = pl.col("shape").cast(pl.String).str.split(" ")
    rows = trace.events.filter(words.list.first() == kind, pl.col("duration_ns") >= _LEAST_S * 1e9)
    shapes = rows.select(words.list.get(n + 1).cast(pl.Float64).alias(str(n)) for n in range(numbers))
    return classes_of(rows["name"].to_list()), rows["duration_ns"].to_numpy() / 1e9, shapes.to_numpy()


def _matmul_rates(time_s: Floats, sides: Floats, value_bytes: float, usual: Rates, constants: Constants) -> Floats:
    m, k, n = sides.T
    memory_s = ((m + n) * k * value_bytes + 2 * m * n) / usual.memory_bytes_per_s
    own = time_s > 2 * memory_s  # The others are bound by memory.
    arithmetic_s = constants.shapes.arithmetic_s(time_s[own] - constants.shapes.floor_s, memory_s[own])
    return np.asarray((2 * m * k * n)[own] / arithmetic_s)


def _attention_rates(trace: Trace, constants: Constants) -> Floats:
    classes, time_s, sizes = _kernels(trace, "attention", 6)
    batch, heads, queries, span, key_dim, value_dim = sizes.T
    flops, head_dim = batch * heads * queries * span * (key_dim + value_dim), np.minimum(128, (key_dim + value_dim) / 2)
    at_unit_rate_s = constants.shapes.attention_s(flops, span, head_dim, np.ones(len(flops)))
    return np.compress(classes == KernelClass.ATTENTION, at_unit_rate_s / (time_s - constants.shapes.floor_s))
