"""The answer to a what-if."""

from typing import Any

import msgspec

from commtrace.replay.effects import Effect
from commtrace.replay.memory_fit import MemoryFit
from commtrace.replay.sites import SiteTraffic


class Prediction(msgspec.Struct, frozen=True, kw_only=True):
    """Times are per step. None is unknown."""

    run: dict[str, Any]  # The recorded run's facts.
    target: dict[str, Any]  # The facts of the run as it would be, with its whole cluster.
    changed: list[str]  # Names of the facts that differ.
    builder: str  # "events" or "facts": what the workload was built from.

    measured_step_s: float | None
    unfitted_step_s: float | None  # The recorded run by the models alone.
    baseline_step_s: float  # The recorded run, replayed.
    step_s: float
    step_low_s: float  # The range is meant to hold the truth 8 times in 10.
    step_high_s: float
    errors: dict[str, float]  # What makes up the range, as relative errors.
    effects: list[Effect] = []  # They add up to the baseline less the step.
    logger_off_step_s: float | None = None  # Where DeepSpeed's logger serialised the recorded run.

    compute_s: float
    exposed_comm_s: float
    bubble_s: float
    unexplained_s: float
    stall_s: float  # What occasional slow steps add to the mean step, on top of `step_s`. Costs include it.
    sites: SiteTraffic | None = None

    gpus: int | None
    billed_gpus: int | None
    tokens_per_step: int | None
    tokens_per_s: float | None
    mfu: float | None
    measured_mfu: float | None
    flops_per_s_per_gpu: float | None  # The model's own, without recomputation.
    usd_per_gpu_hour: float | None
    usd_per_step: float | None
    usd_per_billion_tokens: float | None
    memory: MemoryFit | None
    fits: bool | None

    assumptions: list[str]
    warnings: list[str]
