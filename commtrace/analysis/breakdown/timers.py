"""The step by a framework's own phase timers."""

import polars as pl

from commtrace.analysis.breakdown.tally import Accounts
from commtrace.analysis.results import Basis, Breakdown, Parts, TimerTime
from commtrace.analysis.run import Run
from commtrace.trace.schema import TimerKind
from commtrace.trace.steps import steady_timers

_LEAVES = (TimerKind.COMPUTE, TimerKind.COMM, TimerKind.COMM_AND_WAIT)
# DeepSpeed's. A log that has Megatron's as well times the same work twice.
_DEEPSPEED_PREFIXES = "^(fwd|bwd|step$|optimizer_|pipe_|batch_input|reduce_|comms|train_batch|_step_)"


def timer_times(run: Run) -> list[TimerTime]:
    """Of the one family of timers that covers most of the step, the longest first."""
    medians = steady_timers(run.trace)
    family = pl.col("name").str.contains(_DEEPSPEED_PREFIXES)
    covered_s = pl.col("max_s").filter(pl.col("kind").is_in(_LEAVES)).sum().over(family)
    fullest = family == family.get(covered_s.arg_max())
    chosen = medians if medians.is_empty() else medians.sort("name").filter(fullest)
    return [TimerTime(*row) for row in chosen.sort(-pl.col("max_s"), "name").iter_rows()]


def timer_accounts(run: Run) -> Accounts:
    """Empty unless compute is timed. Each timer counts with the middle of its range over the ranks."""
    timers = timer_times(run)

    def total_s(kind: TimerKind) -> float | None:
        times_s = [(t.max_s + (t.max_s if t.min_s is None else t.min_s)) / 2 for t in timers if t.kind == kind]
        return sum(times_s) if times_s else None

    compute_s, transfer_s, bubble_s = map(total_s, _LEAVES)
    if not compute_s:
        return Accounts()
    timed_s = compute_s + (transfer_s or 0) + (bubble_s or 0)
    step_s = max(timed_s, run.stats.median_s or _whole_s(timers))
    notes = ["The compute timers include any communication that runs inside the forward and backward passes."]
    if bubble_s:
        notes.append("The bubble includes the transfers between stages.")
    if run.stats.median_s is None:
        notes.append("The input has no step time, so the step is the sum of its timers.")
    elif timed_s > 1.02 * run.stats.median_s:
        notes.append("The timers add up to more than the step, so they are not all of one rank.")
    parts = Parts(compute_s=compute_s, transfer_s=transfer_s, bubble_s=bubble_s, unknown_s=step_s - timed_s)
    return Accounts(Breakdown(basis=Basis.TIMERS, step_s=step_s, parts=parts, may_hide_waiting=True, notes=notes))


def _whole_s(timers: list[TimerTime]) -> float:
    """The optimizer counts once: as a whole if it is timed so, or else by its parts."""
    whole = [one for one in timers if one.name in ("optimizer", "step")]
    leaves = [one for one in timers if one.kind in _LEAVES and not (whole and one.name.startswith("optimizer"))]
    return sum(one.max_s for one in (*whole, *leaves))
