"""Who arrives last. The last to join a call has the shortest time in it, so no clock is compared with another."""

import statistics
from typing import Any, Literal, NamedTuple

import polars as pl

from commtrace.analysis.breakdown import Accounts
from commtrace.analysis.results import Straggler
from commtrace.analysis.run import Run
from commtrace.trace.schema import Timing

# A suspect holds the others up by this share of the step, and by more than its steps' jitter explains.
_SUSPECT_FROM = 0.05
_STANDARD_ERRORS = 3
# A member that waited less than this share of the call's typical wait was among the last.
_AMONG_THE_LAST = 0.25
# A rank that is never the very last is a suspect only if it is this close to the worst.
_NEARLY_AS_LATE = 0.8
_MOST_SUSPECTS = 128


class Arrivals(NamedTuple):
    ranks: pl.DataFrame  # `rank`, `last_share` and `late_s`.
    suspects: list[Straggler]
    complete: bool  # Nearly every call had all its members recorded.


def arrivals_of(run: Run, accounts: Accounts) -> Arrivals | None:
    """None unless some call was timed on two ranks."""
    calls = _with_blocked_time(run, accounts)
    shared = calls.drop_nulls("wait_ns")
    if shared.is_empty():
        return None
    steps = run.step_count or 1
    ranks = _lateness(calls, shared, run.ranks.select("rank", "stage"), steps).join(run.ranks, on="rank", how="left")
    # Without steps, the time in calls is all there is to hold a delay against.
    in_calls_s = float(calls["blocked_s"].sum()) / ranks.height / steps
    step_s = accounts.breakdown.step_s if accounts.breakdown else in_calls_s
    late_s = pl.col("late_s")
    suspects = ranks.filter(
        late_s > _SUSPECT_FROM * step_s,
        late_s > _STANDARD_ERRORS * pl.col("error_s"),
        (pl.col("last_share") > 0) | (late_s > _NEARLY_AS_LATE * late_s.max()),
    )
    suspects = suspects.sort(-late_s, "rank").head(_MOST_SUSPECTS).drop("error_s")
    complete = shared.select(pl.col("lower_bound").mean() < 0.05).item()
    found = [Straggler(**row, cause=_cause(row, run, accounts)) for row in suspects.to_dicts()]
    return Arrivals(ranks.select("rank", "last_share", "late_s"), found, complete)


def _with_blocked_time(run: Run, accounts: Accounts) -> pl.DataFrame:
    """The steady calls with `blocked_s`, the time in which they kept their rank from computing."""
    if accounts.comm is None:
        calls = run.comm.filter(run.steady).with_columns(blocked_s=pl.col("duration_ns") / 1e9)
    else:
        calls = accounts.comm.with_columns(blocked_s=pl.sum_horizontal("transfer_s", "waiting_s"))
    calls = calls.filter(pl.col("timing") == Timing.CALL).drop_nulls("rank")
    return calls.select("rank", "call", "step", "wait_ns", "blocked_s", "lower_bound")


def _lateness(calls: pl.DataFrame, shared: pl.DataFrame, stages: pl.DataFrame, steps: int) -> pl.DataFrame:
    """A rank is late by what it made the others wait, but by no more than its own work exceeds that of its stage.

    Its own work is the time in which it was not blocked. That clears a rank that comes late to one group because it was
    held up in another, and the ranks of a stage that has more to do.
    """
    wait_ns, blocked_s, spared_s = pl.col("wait_ns"), pl.col("blocked_s"), pl.col("spared_s")
    typical_ns = wait_ns.quantile(0.5, "higher").over("call")
    held_ns = pl.when(wait_ns <= _AMONG_THE_LAST * typical_ns).then(typical_ns - wait_ns).otherwise(0)
    held = (
        shared.with_columns(held_s=held_ns / 1e9, last_share=(wait_ns == 0) & (wait_ns.max().over("call") > 0))
        .group_by("rank")
        .agg(pl.col("held_s").sum(), pl.col("last_share").mean())
    )
    by_step = calls.group_by("rank", "step").agg(blocked_s.sum()).join(stages, on="rank", how="left")
    totals = by_step.group_by("rank", "stage").agg(blocked_s.sum()).sort("blocked_s", "rank")
    typical = totals.filter((pl.int_range(pl.len()) == pl.len() // 2).over("stage"))["rank"]
    is_typical = pl.col("rank").is_in(typical.implode())
    spared = (
        by_step.with_columns(spared_s=blocked_s.filter(is_typical).first().over("stage", "step") - blocked_s)
        .group_by("rank")
        .agg(spared_s.sum(), error_s=(spared_s.std() * pl.len().sqrt() / steps).fill_null(0))
    )
    late_s = pl.min_horizontal("held_s", spared_s).clip(0) / steps
    return held.join(spared, on="rank").select("rank", "last_share", "error_s", late_s=late_s)


def _cause(suspect: dict[str, Any], run: Run, accounts: Accounts) -> Literal["compute", "host"] | None:
    """The part of its step that exceeds the typical rank's by enough to explain most of its lateness."""
    own = accounts.parts_by_rank.get(suspect["rank"])
    if own is None or own.compute_s is None or own.idle_s is None:
        return None
    peers = run.ranks.filter(pl.col("stage").eq_missing(suspect["stage"]), pl.col("rank") != suspect["rank"])["rank"]
    others = [accounts.parts_by_rank[rank] for rank in peers if rank in accounts.parts_by_rank]
    compute_s = own.compute_s - statistics.median_low([parts.compute_s or 0 for parts in others] or [0.0])
    host_s = own.idle_s - statistics.median_low([parts.idle_s or 0 for parts in others] or [0.0])
    if max(compute_s, host_s) < suspect["late_s"] / 3:
        return None
    return "compute" if compute_s > host_s else "host"
