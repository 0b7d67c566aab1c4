"""What recorded kernels would take on another GPU: each scales with the resource that bounds its class."""

import tomllib
from enum import IntEnum
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from commtrace.replay.builders.contract import Setup
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.roofline import rates_of, slowest_of
from commtrace.replay.workload import Floats
from commtrace.training.frameworks import kernels_of

# Matmuls' usual share of a transformer layer's time; most of the rest is bound by memory.
_MATMUL_SHARE_OF_LAYERS = 0.7
# What a kernel with next to no work takes, on any GPU.
_SHORTEST_KERNEL_S = 3e-6


class KernelClass(IntEnum):
    ATTENTION = 0
    MATMUL = 1
    HOST_COPY = 2
    LAYERS = 3
    MEMORY = 4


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


def pace_ratio(recorded: Setup, target: Setup, constants: Constants) -> float:
    """How much longer compute takes only because the slowest of more GPUs is slower."""
    then, now = (
        slowest_of(setup.facts.gpus or 1, (setup.facts.zero or 0) >= 2, constants) for setup in (recorded, target)
    )
    return now / then


def time_ratios(recorded: Setup, target: Setup, constants: Constants) -> Floats:
    """By KernelClass: time on the target over time as recorded."""
    pace = pace_ratio(recorded, target, constants)
    then, now = recorded.cluster.gpu, target.cluster.gpu
    if then is None or now is None or target.same_gpu(recorded):
        return np.full(len(KernelClass), pace)
    precision, grade = recorded.facts.precision or "bf16", kernels_of(recorded.facts)
    old, new = (rates_of(gpu, precision, grade, constants) for gpu in (then, now))
    matmul, attention, memory = (pace * before / after for before, after in zip(old, new, strict=True))
    layers = _MATMUL_SHARE_OF_LAYERS * matmul + (1 - _MATMUL_SHARE_OF_LAYERS) * memory
    return np.array([attention, matmul, then.pcie_gb_per_s / now.pcie_gb_per_s, layers, memory])


def rescaled_s(duration_s: Floats, ratio: Floats) -> Floats:
    fixed_s = np.minimum(duration_s, _SHORTEST_KERNEL_S)
    return fixed_s + (duration_s - fixed_s) * ratio
