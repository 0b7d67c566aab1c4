"""The answer of `plan`. Everything is in base units, and None is unknown."""

from typing import Any, ClassVar

import msgspec

from commtrace.planning.cost.allocation import Allocation, Total
from commtrace.planning.cost.bill import Plan
from commtrace.planning.prune.pruner import Pruned
from commtrace.planning.question import Mode, Objective, Pricing
from commtrace.planning.rank.comparisons import BreakEven, Saving
from commtrace.planning.rank.goal import Goal
from commtrace.runtime.result import Result
from commtrace.training.launch import Launch


class Frontiers(msgspec.Struct, frozen=True):
    """Each from the fastest plan to the slowest, whatever the limits."""

    time_cost: list[Plan]
    time_energy: list[Plan]
    time_cost_by_gpu: dict[str, list[Plan]]
    # In dollar seconds: what each of those dominates, up to the longest time and the highest cost on any of them.
    hypervolume_by_gpu: dict[str, float]


class Offer(Plan, frozen=True, kw_only=True):
    """The best plan on one type of GPU in one precision."""

    gpu: str
    precision: str | None
    remark: str | None  # Why it cannot win: it has no price, or it misses a limit.
    launch: Launch


class Effort(msgspec.Struct, frozen=True, kw_only=True):
    mode: Mode
    dimensions: dict[str, list[Any]]
    candidates: int  # In the whole space, before pruning.
    trials: int
    resumed: int  # Of the trials, those read from the history.
    pruned: dict[str, int]  # Candidates by rule, the most first.
    exact: bool  # Whether every candidate was tried, or pruned for a reason that cannot be wrong about its speed.
    optimiser: str | None
    stopped_by: str | None  # "trial limit" or "time limit".


class Answer(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "plan"

    run: dict[str, Any]  # The recorded run's facts.
    goal: Goal
    steps: int | None  # The work, as it was asked.
    tokens: int | None
    pricing: Pricing

    by_gpu: list[Offer]  # The best first.
    best: Plan
    why: str  # It, and not another of those that are as good.
    caveats: list[str]  # What `best` rests on that nothing has checked.
    baseline: Plan | None  # The recorded setup, doing the same work.
    ties: int  # Other plans within the limits that the models cannot tell from `best`.
    tied: list[Plan]  # The best of them on each other GPU type and count.
    least_change: Plan | None  # Of the tied plans, the nearest to the recorded setup, if nearer than `best`.
    safe: Plan | None  # The best whose whole range is within the limits, if that of `best` is not.
    safe_launch: Launch | None
    picks: dict[Objective, Plan]  # The best by each objective that has its figures, whatever the limits.

    allocation: list[Allocation]  # Of `best`.
    allocation_total: Total
    launch: Launch
    frontiers: Frontiers
    savings: list[Saving]
    break_even: list[BreakEven]
    node_gbps: float  # Of `best`.
    enough_node_gbps: float | None  # Past this, its step gains under 1%. None if it hardly uses the network.

    effort: Effort
    plans: list[Plan]  # Fastest first. Of a large space, only those near the best on their hardware.
    pruned: list[Pruned]
    assumptions: list[str]
    warnings: list[str]
