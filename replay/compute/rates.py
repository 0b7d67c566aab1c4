"""The rates that a GPU's large kernels keep up in training: measured, or borrowed from its nearest relative."""

import math
from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.catalog import Gpu, KernelRates, load_catalog
from commtrace.replay.compute.constants import Constants

# Judgements. A matmul's rate grows with the root of the power, as from the MI300X to the MI325X and from the B200 to
# the GB300. Even with power to spare it stays below the peak.
_MOST_OF_PEAK = 0.9
# For what was not measured: a narrower format's share of its gain in peak, and attention's share of the matmuls' rate.
_NARROWER, _ATTENTION_SHARE, _STREAMED_SHARE = 0.9, 0.65, 0.92
# Whose training constants a generation takes. Those that are not held back by power are like Ampere.
_FAMILIES = {"hopper": "hopper", "blackwell": "blackwell", "cdna3": "cdna", "cdna4": "cdna"}
_PLAIN_FAMILY = "ampere"
_RELATIVES = {"volta": "ampere", "cdna2": "ampere"}


class Rates(NamedTuple):
    matmul_flops_per_s: dict[str, float]  # By kind of units.
    attention_flops_per_s: float
    memory_bytes_per_s: float  # In a burst, as a matmul's operands come.
    streamed_bytes_per_s: float  # Kept up by kernels that are bound by memory.


def family_of(gpu: Gpu) -> str:
    return _FAMILIES.get(gpu.generation, _PLAIN_FAMILY)


def is_measured(gpu: Gpu) -> bool:
    return bool(gpu.kernels or gpu.calibrated)


@lru_cache(maxsize=256)
def relative_of(gpu: Gpu) -> Gpu:
    """The measured GPU that is nearest in generation, and then in peak and power. It may be the GPU itself."""
    generation = _RELATIVES.get(gpu.generation, gpu.generation)

    def distance(other: Gpu) -> tuple[bool, float]:
        apart = abs(math.log(other.bf16_tflops / gpu.bf16_tflops)) + abs(math.log(_power_ratio(gpu, other)))
        return other.generation != generation, apart

    return gpu if gpu.kernels else min((other for other in load_catalog().gpus.values() if other.kernels), key=distance)


def _power_ratio(gpu: Gpu, other: Gpu) -> float:
    """`other` was measured at its shipped limit, whatever a user's catalog says of it."""
    measured_w = load_catalog().gpus.get(other.name, other).limit_w
    return gpu.limit_w / measured_w if gpu.limit_w and measured_w else gpu.bf16_tflops / other.bf16_tflops


@lru_cache(maxsize=256)
def rates_of(gpu: Gpu, constants: Constants) -> Rates:
    relative, family, own = relative_of(gpu), family_of(gpu), gpu.calibrated or KernelRates()
    seen = relative.kernels
    assert seen and seen.bf16_tflops
    bf16 = seen.bf16_tflops * math.sqrt(gpu.bf16_tflops / relative.bf16_tflops * _power_ratio(gpu, relative))
    bf16 = gpu.bf16_tflops * (gpu.matmul_ceiling or min(_MOST_OF_PEAK, bf16 / gpu.bf16_tflops))
    sustained = (own.bf16_tflops or constants.sustained[family] * bf16) * 1e12
    matmul = {"bf16": sustained, "fp16": sustained}
    for units in ("fp32", "fp8", "fp4"):
        gain = gpu.peak_flops_per_s(units) / gpu.peak_flops_per_s("bf16")
        measured, calibrated = (getattr(rates, f"{units}_tflops", None) for rates in (seen, own))
        usual = measured / seen.bf16_tflops if measured else gain * _NARROWER ** max(0.0, math.log2(gain)) ** 2
        if units == "fp4" and measured:  # The benchmark leaves the further FP4 units of a B300 idle.
            usual *= math.sqrt(relative.peak_flops_per_s("fp4") / relative.peak_flops_per_s("fp8") / 2)
        matmul[units] = calibrated * 1e12 if calibrated else sustained * min(gain, usual)
    attention = constants.attention[family] * bf16 * (seen.attention_tflops or _ATTENTION_SHARE * seen.bf16_tflops)
    share = seen.memory_tb_per_s / relative.memory_tb_per_s if seen.memory_tb_per_s else _STREAMED_SHARE
    burst = share * gpu.memory_tb_per_s * 1e12
    by_power = gpu.limit_w / constants.joules_per_byte if gpu.limit_w else math.inf
    streamed = own.memory_tb_per_s * 1e12 if own.memory_tb_per_s else (burst**-3 + by_power**-3) ** (-1 / 3)
    return Rates(matmul, (own.attention_tflops or attention / seen.bf16_tflops) * 1e12, burst, streamed)
