"""What `compare` answers. Times are per step, a change is B less A, and None is unknown."""

from typing import Any, ClassVar, Literal

import msgspec

from commtrace.analysis.results import Breakdown
from commtrace.runtime.result import Result
from commtrace.trace.steps import StepStats


class Side(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    run: dict[str, Any]
    steps: StepStats
    steady_steps: int  # Timed rows that the figures rest on.
    breakdown: Breakdown | None
    step_numbers: list[int]  # The steady steps, in runs of several where there are very many...
    step_times_s: list[float]  # ...and the mean time of each.


class Cause(msgspec.Struct, frozen=True):
    """One of count, size, bandwidth, overlap, communication, waiting, bubble, compute, idle, unknown and outliers."""

    name: str
    change_s: float
    beyond_noise: bool | None


class CallChange(msgspec.Struct, frozen=True, kw_only=True):
    """One operation of one role. Each pair is of A and of B."""

    group: str
    op: str
    calls_per_step: tuple[float, float]
    size_bytes: tuple[float | None, float | None]  # The mean.
    algbw_bytes_per_s: tuple[float | None, float | None]
    exposed_s: tuple[float | None, float | None]  # Transfer and waiting.


class SizeChange(msgspec.Struct, frozen=True, kw_only=True):
    """A collective that both sides timed at the same size."""

    group: str
    op: str
    size_bytes: int
    median_s: tuple[float, float]


class Predicted(msgspec.Struct, frozen=True, kw_only=True):
    """A, replayed under B's facts."""

    what_if: dict[str, Any]
    step_s: float
    step_low_s: float
    step_high_s: float
    error: float | None  # Against B's median step.
    within_range: bool | None
    assumptions: list[str]


class Comparison(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "compare"

    verdict: list[str]
    a: Side
    b: Side
    changed_facts: dict[str, tuple[Any, Any]]
    measure: Literal["step", "collectives"]  # What `change` is of; collectives where a side has no steps.
    change: float  # Relative; above 0 is slower.
    change_s: float | None  # Of the median step.
    noise: float | None  # Half the width of the 95% interval of `change`.
    causes: list[Cause]  # They add up to `change_s`; the largest first.
    collectives: list[CallChange]  # The largest change first.
    sizes: list[SizeChange]  # The largest change first.
    predicted: Predicted | None = None
    token_change: float | None = (
        None  # Of the mean time for a token, stalls included. For a step, if tokens are unknown.
    )
    token_noise: float | None = None
    fail_over: float | None = None
    failed: bool = False  # A token takes longer in B by more than `fail_over`, beyond the noise.
    notes: list[str]
    warnings: list[str]

    @property
    def exit_status(self) -> int:
        return 1 if self.failed else 0
