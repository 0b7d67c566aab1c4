"""How fast a GPU really runs each class of kernel."""

import math
from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.catalog import Gpu
from commtrace.replay.constants import Constants
from commtrace.training.defaults import KernelGrade
from commtrace.training.flops import Kernels

# Training sustains about this share of the best matmul that a search over shapes finds, on the GPUs that have both.
_SUSTAINED_SHARE = 0.9
_USUAL_CEILING = 0.75
# Fused attention against large matmuls, for a generation with no measurement of its own.
_ATTENTION_SHARE = 0.6


class Rates(NamedTuple):
    matmul_flops_per_s: float
    attention_flops_per_s: float  # On long sequences.
    memory_bytes_per_s: float


def is_measured(gpu: Gpu, constants: Constants) -> bool:
    """Whether training runs on this generation were among the measurements that the constants were fitted to."""
    return gpu.generation in constants.matmul


def slowest_of(gpus: int, zero: int | None, constants: Constants) -> float:
    """A synchronous job's pace: the largest of n normal draws is about sqrt(2 ln n) deviations above their mean."""
    jitter = constants.sharded_jitter if (zero or 0) >= 2 else constants.jitter
    return 1 + jitter * math.sqrt(2 * math.log(gpus))


@lru_cache(maxsize=256)
def rates_of(gpu: Gpu, precision: str, grade: KernelGrade, constants: Constants) -> Rates:
    matmul = constants.matmul.get(gpu.generation) or _SUSTAINED_SHARE * (gpu.matmul_ceiling or _USUAL_CEILING)
    portable = constants.portable_attention.get(gpu.generation)
    tuned = constants.tuned_attention.get(gpu.generation)
    # Portable kernels use none of a new generation's features, so they gain least from it.
    portable = portable or min(_ATTENTION_SHARE * matmul, *constants.portable_attention.values())
    attention = (tuned or portable) if grade == "tuned" else portable
    if precision == "fp8" and gpu.fp8_tflops:
        matmul *= constants.fp8_efficiency
    return Rates(
        matmul * gpu.peak_flops_per_s(precision),
        attention * gpu.peak_flops_per_s("fp32" if precision == "fp32" else "bf16"),
        constants.memory_efficiency * gpu.memory_tb_per_s * 1e12,
    )


def attention_s(kernels: Kernels, seq: float, rates: Rates, constants: Constants) -> float:
    return kernels.attention_flops / rates.attention_flops_per_s * (1 + constants.attention_half_seq / seq)


def kernels_s(kernels: Kernels, seq: float, grade: KernelGrade, rates: Rates, constants: Constants) -> float:
    moved_bytes = (
        kernels.matmul_bytes * constants.matmul_traffic
        + kernels.elementwise_bytes * constants.elementwise[grade]
        + kernels.streamed_bytes
    )
    return (
        kernels.matmul_flops / rates.matmul_flops_per_s
        + attention_s(kernels, seq, rates, constants)
        + moved_bytes / rates.memory_bytes_per_s
        + kernels.launches * constants.launch_s
    )
