"""What `analyze` answers. Times are per step unless their name says otherwise, and None is unknown."""

from enum import StrEnum
from typing import Any, ClassVar, Literal

import msgspec

from commtrace.runtime.result import FOUND_STATUS, Result
from commtrace.trace.facts import Origin
from commtrace.trace.operations import Op
from commtrace.trace.phases import RunPhase
from commtrace.trace.steps import StepStats


class Basis(StrEnum):
    """What a figure rests on."""

    MEASURED = "measured"  # A timeline of compute and communication.
    LOGGED = "logged"  # The times of the calls, with nothing about what ran between them.
    TIMERS = "timers"  # The framework's own phase timers.
    MODELLED = "modelled"  # A replay, fitted to the measured step if there is one.


class Parts(msgspec.Struct, frozen=True, kw_only=True):
    """The known ones add up to the step."""

    compute_s: float | None = None
    transfer_s: float | None = None  # Exposed: no compute ran beside it.
    waiting_s: float | None = None  # In a collective whose last member had not arrived.
    bubble_s: float | None = None  # Waiting for a neighbouring pipeline stage.
    idle_s: float | None = None  # Neither compute nor communication: the host, copies, loading data.
    unknown_s: float | None = None  # What the input cannot split, or the models cannot explain.

    def known(self) -> dict[str, float]:
        """By name, without the unit."""
        parts = msgspec.structs.asdict(self)
        return {name.removesuffix("_s"): time_s for name, time_s in parts.items() if time_s is not None}


class GroupTime(msgspec.Struct, frozen=True, kw_only=True):
    """The mean rank's communication on the groups of one role."""

    group: str
    transfer_s: float  # Exposed.
    waiting_s: float | None  # Exposed; for a pipeline's sends and receives, the bubble.
    hidden_s: float | None  # Transfers that ran beside compute or beside each other.


class CallTime(msgspec.Struct, frozen=True, kw_only=True):
    """The same for one operation of a role."""

    group: str
    op: str
    calls_per_step: float
    size_bytes: float | None  # The mean.
    transfer_s: float
    waiting_s: float | None
    hidden_s: float | None


class TimerTime(msgspec.Struct, frozen=True):
    """Medians over the steps, on the quickest rank and on the slowest."""

    name: str
    kind: str
    min_s: float | None
    max_s: float


class Breakdown(msgspec.Struct, frozen=True, kw_only=True):
    basis: Basis
    step_s: float  # What `parts` add up to: the mean of the steps that were broken down.
    whole_recording: bool = False  # The input marks no steps, so all of it counts as one.
    parts: Parts
    may_hide_waiting: bool = False  # Some members were not recorded, so `transfer_s` includes waiting for them.
    groups: list[GroupTime] = []  # The costliest first.
    collectives: list[CallTime] = []  # The costliest first.
    free_speedup: float | None = None  # If every transfer were instant.
    notes: list[str] = []


class RankFigures(msgspec.Struct, frozen=True, kw_only=True):
    rank: int
    host: str | None = None
    stage: int | None = None
    replica: int | None = None
    overlap: float | None = None  # Only ever measured.
    parts: Parts | None = None
    last_share: float | None = None  # Of its calls with other recorded ranks, those to which it came last.
    late_s: float | None = None  # How long the others waited for it, up to its own extra work.


class Health(StrEnum):
    HEALTHY = "healthy"
    LATENCY_BOUND = "latency-bound"
    DEGRADED = "degraded"
    INCONCLUSIVE = "inconclusive"  # Slow, but the time may be waiting for ranks that were not recorded.
    TOO_FAST = "too fast"  # Quicker than the stated links allow.
    UNKNOWN = "unknown"  # There is nothing to hold it against.


Reference = Literal["calibrated", "stated", "default"]


class BandwidthRow(msgspec.Struct, frozen=True, kw_only=True):
    group: str
    group_size: int | None
    op: Op
    size_bytes: int  # The median, where near sizes share a row.
    calls: int
    median_s: float
    busbw_bytes_per_s: float  # At the median time.
    tail_busbw_bytes_per_s: float | None  # At the 99th percentile of time.
    expected_busbw_bytes_per_s: float | None
    reference: Reference | None  # What the expected value rests on.
    link: str | None  # The one that limits it: scale-up or network.
    lower_bound: bool
    verdict: Health
    note: str | None = None


class Curve(msgspec.Struct, frozen=True, kw_only=True):
    """The expected busbw of the rows with this group and operation."""

    group: str
    group_size: int | None
    op: Op
    size_bytes: list[int]
    busbw_bytes_per_s: list[float]


class Bandwidth(msgspec.Struct, frozen=True, kw_only=True):
    rows: list[BandwidthRow] = []  # By group, operation and size.
    curves: list[Curve] = []
    notes: list[str] = []  # What the expected values rest on.


class Straggler(msgspec.Struct, frozen=True, kw_only=True):
    rank: int
    host: str | None
    stage: int | None
    replica: int | None
    last_share: float
    late_s: float
    cause: Literal["compute", "host"] | None  # Where it spent the time by which it was late.
    slowdown: float | None = None  # Of a run in which it alone straggles.


class Blame(msgspec.Struct, frozen=True, kw_only=True):
    """The stragglers' cost by where they sit."""

    axis: Literal["host", "stage"]
    name: str
    ranks: int  # Recorded ones.
    suspects: int
    slowdown: float | None  # Of a run in which only these ranks keep their recorded times.


class PhaseChange(msgspec.Struct, frozen=True):
    """A lasting change of pace."""

    before: RunPhase
    after: RunPhase
    causes_s: dict[str, float]  # The main ones, named as in `compare`. Empty where the input cannot tell.


FindingKind = Literal[
    "hang", "crash", "wrong_results", "separate_jobs", "socket_fallback", "no_gpu_direct", "unsupported_precision",
    "straggler", "stage_imbalance", "uneven_work", "degraded_link", "tp_across_nodes", "tiny_messages", "large_bubble",
    "slowdown", "step_drift", "periodic_stalls", "stalls", "logger_cost", "overlap_setting", "exposed_communication",
    "slow_optimizer", "idle_gpu", "unexplained_time",
]  # fmt: skip
Judgement = Literal["fault", "no fault", "cannot judge"]


class Gain(msgspec.Struct, frozen=True):
    """What a replay predicts for one remedy alone."""

    what_if: dict[str, Any]
    saved_s: float


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: FindingKind
    message: str
    lost_s: float | None = None  # Findings may share a cause, so these do not add up.
    evidence: list[str] = []
    remedy: str
    gains: list[Gain] = []  # The largest first.


class Mismatch(msgspec.Struct, frozen=True):
    call: str  # Operation and size, in words.
    ranks: list[int]


class StuckGroup(msgspec.Struct, frozen=True, kw_only=True):
    """A group whose members did not all get through the same calls."""

    group: str
    size: int | None
    last_common: int | None  # The number of the last call that every recorded member issued.
    last_common_call: str | None
    stuck_at: int | None  # The number of the call that is held up; None for a send or receive.
    stuck_call: str
    waiting: list[int]  # Ranks that issued it, and are still in it.
    finished: list[int]  # Ranks that got through it.
    missing: list[int]  # Ranks that were recorded and never issued it.
    mismatched: list[Mismatch]  # Ranks that issued something else.
    unrecorded: list[int]  # Ranks of which nothing is known.


class Unanswered(msgspec.Struct, frozen=True):
    """A question that is not measurable from this log."""

    topic: str
    reason: str
    remedy: str


class Diagnosis(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "analyze"

    verdict: list[str]  # A few plain sentences, the answer first.
    judgement: Judgement
    run: dict[str, Any]
    origins: dict[str, Origin]
    steps: StepStats  # Of the last phase.
    phases: list[RunPhase]
    phase_changes: list[PhaseChange]
    breakdown: Breakdown | None
    timers: list[TimerTime]
    overlap: float | None  # Of all ranks' communication time.
    overlap_basis: Basis | None
    ranks: list[RankFigures]  # The recorded ones.
    bandwidth: Bandwidth
    stragglers: list[Straggler]  # The worst first.
    straggler_slowdown: float | None  # The replayed step over that with all ranks alike.
    straggler_gpu_hours_per_day: float | None  # What that recovers in a day of this job.
    straggler_blame: list[Blame]
    straggler_notes: list[str]
    hang: list[StuckGroup]
    hang_suspects: list[int]  # The ranks at its root. Empty where the evidence cannot tell.
    findings: list[Finding]  # A hang first, and then by time lost.
    not_measurable: list[Unanswered]
    hints: list[str]  # What else to turn on.
    warnings: list[str]
    failed_on: list[str] = []  # The kinds of `fail_on` that were found.

    @property
    def exit_status(self) -> int:
        return FOUND_STATUS if self.failed_on else 0
