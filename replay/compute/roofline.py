"""How long a kernel takes on a GPU, from its shape and its type."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from commtrace.hardware.catalog import Gpu
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.rates import family_of, rates_of
from commtrace.training.frameworks import Kernels
from commtrace.training.ops import Kernel, Kind
from commtrace.training.precision import precisions
from commtrace.training.units import Work, Works

_ATTENTION = (Kind.ATTENTION, Kind.ATTENTION_BACKWARD)
# A judgement, of FlashAttention 2's rate: its paper has it 1.3 to 2.5 times as fast (arXiv 2307.08691, section 4.1).
_TRITON_SHARE = 0.7


if TYPE_CHECKING:
    from commtrace.replay.workload import Floats

Time = TypeVar("Time", float, "Floats")


def slowest_of(gpus: int, meets_every_layer: bool, constants: Constants) -> float:
    """A synchronous job's pace: the largest of n normal draws is about sqrt(2 ln n) deviations above their mean."""
    jitter = constants.sharded_jitter if meets_every_layer else constants.jitter
    return 1 + jitter * math.sqrt(2 * math.log(gpus))


def beside_host_s(gpu_s: Time, host_s: Time) -> Time:
    """The host runs ahead during long kernels and falls behind during short ones, so near a tie both count."""
    both_s: Time = (gpu_s**3 + host_s**3) ** (1 / 3)
    return both_s


def peak_flops_per_s(gpu: Gpu, precision: str) -> float:
    return gpu.peak_flops_per_s(gpu.best_of(precisions()[precision].units))


def by_library(constants: dict[str, float], kernels: Kernels) -> float:
    return constants["tuned" if kernels.grade == "tuned" else "portable"]


def attention_flops_per_s(gpu: Gpu, dtype: str, kernels: Kernels, constants: Constants) -> float:
    """FlashAttention 2 uses none of what NVIDIA added after Ampere."""
    rates, is_calibrated = rates_of(gpu, constants), gpu.calibrated and gpu.calibrated.attention_tflops
    is_behind = family_of(gpu) in ("hopper", "blackwell") and not is_calibrated
    share = constants.flash2_share if is_behind and kernels.attention != "cudnn" else 1.0
    share *= _TRITON_SHARE if kernels.attention == "triton" else 1.0
    matmul = rates.matmul_flops_per_s
    return share * rates.attention_flops_per_s * matmul[gpu.best_of(precisions()[dtype].units)] / matmul["bf16"]


@lru_cache(maxsize=2**16)
def kernel_s(kernel: Kernel, gpu: Gpu, kernels: Kernels, constants: Constants) -> float:
    """Of one launch, without the launch itself."""
    rates, shapes, units = rates_of(gpu, constants), constants.shapes, gpu.best_of(precisions()[kernel.dtype].units)
    streamed_s = kernel.size_bytes / rates.streamed_bytes_per_s
    match kernel.kind:
        case Kind.MATMUL | Kind.GROUPED_MATMUL | Kind.BATCHED_MATMUL:
            arithmetic_s = kernel.flops / rates.matmul_flops_per_s[units]
            factor = 1.0 if kernel.kind is Kind.MATMUL else constants.grouped_matmul
            return factor * shapes.matmul_s(arithmetic_s, kernel.size_bytes / rates.memory_bytes_per_s)
        case Kind.ATTENTION | Kind.ATTENTION_BACKWARD:
            *_, span, key_dim, value_dim = kernel.shape
            flops = kernel.flops * (shapes.attention_backward if kernel.kind is Kind.ATTENTION_BACKWARD else 1)
            rate = attention_flops_per_s(gpu, kernel.dtype, kernels, constants)
            return shapes.attention_s(flops, span, min(128.0, (key_dim + value_dim) / 2), rate)
        case Kind.SCAN:  # Nothing measured backs this: its chunks are taken to run as fused attention does.
            return kernel.flops / attention_flops_per_s(gpu, kernel.dtype, kernels, constants) + streamed_s
        case Kind.ELEMENTWISE:
            return constants.elementwise[kernels.grade] * streamed_s
        case Kind.CAST:
            return by_library(constants.casts, kernels) * streamed_s if units in ("fp8", "fp4") else 0.0
        case Kind.STREAMED:
            return streamed_s
        case Kind.HOST_COPY:
            return 0.0


class KernelTimes(NamedTuple):
    busy_s: float
    attention_s: float  # A part of `busy_s`.
    launches: float
    copied_bytes: float  # To or from the host, beside the rest.


@lru_cache(maxsize=2**14)
def kernel_times(works: Works, gpu: Gpu, kernels: Kernels, constants: Constants) -> KernelTimes:
    busy_s = attention_s = launches = copied_bytes = 0.0
    for work, count in works:
        own = _work_times(work, gpu, kernels, constants)
        busy_s, attention_s = busy_s + count * own.busy_s, attention_s + count * own.attention_s
        launches, copied_bytes = launches + count * own.launches, copied_bytes + count * own.copied_bytes
    return KernelTimes(busy_s, attention_s, launches, copied_bytes)


@lru_cache(maxsize=2**14)
def _work_times(work: Work, gpu: Gpu, kernels: Kernels, constants: Constants) -> KernelTimes:
    busy_s = attention_s = launches = copied_bytes = 0.0
    for kernel in work.kernels:
        time_s = kernel.launches * kernel.skew * kernel_s(kernel, gpu, kernels, constants)
        busy_s += time_s + kernel.launches * (constants.shapes.floor_s + constants.gap_s * (not kernels.are_graphed))
        is_launched_by_group = kernel.kind is Kind.GROUPED_MATMUL and kernels.grade == "tuned"
        launches += kernel.launches * (kernel.shape[0] if is_launched_by_group else 1)
        if kernel.kind in _ATTENTION:
            attention_s += time_s
        elif kernel.kind is Kind.HOST_COPY:
            copied_bytes += kernel.launches * kernel.size_bytes
    return KernelTimes(busy_s, attention_s, launches, copied_bytes)
