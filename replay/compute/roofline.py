"""How fast a GPU really runs each class of kernel."""

import math
from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.catalog import Gpu
from commtrace.replay.compute.constants import Constants
from commtrace.training.frameworks import KernelGrade
from commtrace.training.ops import Kernel, Kind
from commtrace.training.precision import precisions
from commtrace.training.units import Work, Works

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


def slowest_of(gpus: int, meets_every_layer: bool, constants: Constants) -> float:
    """A synchronous job's pace: the largest of n normal draws is about sqrt(2 ln n) deviations above their mean."""
    jitter = constants.sharded_jitter if meets_every_layer else constants.jitter
    return 1 + jitter * math.sqrt(2 * math.log(gpus))


@lru_cache(maxsize=256)
def rates_of(gpu: Gpu, precision: str, grade: KernelGrade, constants: Constants) -> Rates:
    matmul = constants.matmul.get(gpu.generation) or _SUSTAINED_SHARE * (gpu.matmul_ceiling or _USUAL_CEILING)
    portable = constants.portable_attention.get(gpu.generation)
    tuned = constants.tuned_attention.get(gpu.generation)
    # Portable kernels use none of a new generation's features, so they gain least from it.
    portable = portable or min(_ATTENTION_SHARE * matmul, *constants.portable_attention.values())
    attention = (tuned or portable) if grade == "tuned" else portable
    own = precisions()[precision]
    units = gpu.best_of(own.units)
    if units in ("fp8", "fp4"):  # Narrower formats are measured against fp8, since casts take most of their lead.
        matmul *= constants.fp8_efficiency * (own.speed_up if units == own.units[0] else 1)
        units = "fp8"
    return Rates(
        matmul * gpu.peak_flops_per_s(units),
        attention * peak_flops_per_s(gpu, own.unquantised.name),
        constants.memory_efficiency * gpu.memory_tb_per_s * 1e12,
    )


def peak_flops_per_s(gpu: Gpu, precision: str) -> float:
    return gpu.peak_flops_per_s(gpu.best_of(precisions()[precision].units))


def kernel_s(kernel: Kernel, gpu: Gpu, grade: KernelGrade, constants: Constants) -> float:
    """Of one launch, without the launch itself."""
    rates = rates_of(gpu, kernel.dtype, grade, constants)
    memory_s = kernel.size_bytes / rates.memory_bytes_per_s
    match kernel.kind:
        case Kind.MATMUL | Kind.GROUPED_MATMUL:
            return kernel.flops / rates.matmul_flops_per_s + constants.matmul_traffic * memory_s
        case Kind.ATTENTION:
            span = kernel.shape[3]
            return kernel.flops / rates.attention_flops_per_s * (1 + constants.attention_half_seq / span)
        case Kind.SCAN:  # Nothing measured backs this: its chunks are taken to run as fused attention does.
            return kernel.flops / rates.attention_flops_per_s + memory_s
        case Kind.ELEMENTWISE:
            return constants.elementwise[grade] * memory_s
        case Kind.STREAMED:
            return memory_s
        case Kind.HOST_COPY:
            return 0.0


class KernelTimes(NamedTuple):
    busy_s: float
    attention_s: float  # A part of `busy_s`.
    launches: float
    copied_bytes: float  # To or from the host, beside the rest.


@lru_cache(maxsize=2**14)
def kernel_times(works: Works, gpu: Gpu, grade: KernelGrade, constants: Constants) -> KernelTimes:
    busy_s = attention_s = launches = copied_bytes = 0.0
    for work, count in works:
        own = _work_times(work, gpu, grade, constants)
        busy_s, attention_s = busy_s + count * own.busy_s, attention_s + count * own.attention_s
        launches, copied_bytes = launches + count * own.launches, copied_bytes + count * own.copied_bytes
    return KernelTimes(busy_s, attention_s, launches, copied_bytes)


@lru_cache(maxsize=2**14)
def _work_times(work: Work, gpu: Gpu, grade: KernelGrade, constants: Constants) -> KernelTimes:
    busy_s = attention_s = launches = copied_bytes = 0.0
    for kernel in work.kernels:
        time_s = kernel.launches * kernel.skew * kernel_s(kernel, gpu, grade, constants)
        busy_s += time_s + kernel.launches * constants.launch_s
        launches += kernel.launches
        if kernel.kind is Kind.ATTENTION:
            attention_s += time_s
        elif kernel.kind is Kind.HOST_COPY:
            copied_bytes += kernel.launches * kernel.size_bytes
    return KernelTimes(busy_s, attention_s, launches, copied_bytes)
