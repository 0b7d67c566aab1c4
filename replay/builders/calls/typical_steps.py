"""The calls of a log's typical steps on one rank, in order, each with the time that passed before it."""

import polars as pl

from commtrace.replay.builders.contract import missing_facts_error
from commtrace.trace.calls import may_hide_waiting, transfers
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op
from commtrace.trace.schema import Phase, Timing
from commtrace.trace.steps import steady_step_times, step_stats, steps_with_events

_STEPS = 9
_MAX_CALLS = 100_000
# Totals have no order, so each kind of call is spread over the step in this many rounds.
_ROUNDS = 16
# Smaller reductions are of norms and flags, whose result the program needs at once.
_GRADIENT_FROM_BYTES = 2**12
_KIND = ["rank", "peer", "group", "group_name", "op", "size_bytes", "asynchronous", "all_seen", "enqueue_only"]


def reduces_gradients() -> pl.Expr:
    reduction = pl.col("op").is_in([Op.ALL_REDUCE, Op.REDUCE_SCATTER, Op.REDUCE])
    return (reduction & (pl.col("size_bytes") >= _GRADIENT_FROM_BYTES)).fill_null(False)


def typical_steps(trace: Trace) -> pl.DataFrame:
    """Columns: those of `_KIND`, `step`, `calls`, `time_s` for one call, and `lead`, the share of the step's time
    outside calls that came before this one. What the leads leave of 1 ends the step."""
    calls = (
        transfers(trace)
        .filter(pl.col("phase") == Phase.TRAINING, pl.col("transfer_ns").is_not_null())
        .with_columns(
            pl.col("asynchronous").fill_null(False),
            all_seen=~may_hide_waiting(),
            enqueue_only=pl.col("timing") == Timing.ENQUEUE,
            time_s=pl.col("transfer_ns").clip(0) / 1e9,
        )
        .filter(pl.col("rank").eq_missing(pl.col("rank").min()))
    )
    in_order = _in_order(trace, calls)
    return in_order if in_order.height else _in_aggregate(trace, calls)


def _in_order(trace: Trace, calls: pl.LazyFrame) -> pl.DataFrame:
    """The steps closest to the median, among those whose every call has a line of its own."""
    single = calls.filter(pl.col("step").is_not_null()).filter(pl.col("calls").max().over("step") == 1)
    counts = single.group_by("step").len().collect()
    steps = steady_step_times(trace).filter(pl.col("steps") == 1).join(counts, on="step")
    chosen = steps.sort((pl.col("duration_s") - pl.col("duration_s").median()).abs(), "step")
    chosen = chosen.head(min(_STEPS, steps.height // 2 + 1)).filter(
        pl.col("len").cum_sum().shift(fill_value=0) < _MAX_CALLS
    )
    began = trace.steps.group_by("step").agg(began_ns=pl.col("start_ns").min())
    previous_end_ns = (pl.col("start_ns") + pl.col("duration_ns")).shift().fill_null(pl.col("began_ns"))
    lead_s = ((pl.col("start_ns") - previous_end_ns) / 1e9).clip(0)
    outside_s = pl.max_horizontal(lead_s.sum(), pl.col("duration_s") - pl.col("time_s").sum(), 1e-12)
    evenly = 1 / (pl.len() + 1)
    return (
        single.join(chosen.join(began, on="step").lazy(), on="step", maintain_order="left")
        .sort("step", maintain_order=True)
        .collect()
        .with_columns(
            lead=pl.when(lead_s.count() > 0).then(lead_s.fill_null(0) / outside_s).otherwise(evenly).over("step")
        )
        .select(*_KIND, "step", pl.col("calls").cast(pl.Float64), "time_s", "lead")
    )


def _in_aggregate(trace: Trace, calls: pl.LazyFrame) -> pl.DataFrame:
    stats = step_stats(trace)
    if stats.count is None:
        raise missing_facts_error("a replay of totals", ["steps", *(["step_s"] if stats.median_s is None else [])])
    count = stats.count
    if (steps := steps_with_events(trace)) is not None and not trace.facts.steps:
        calls, count = calls.join(steps.lazy(), on="step", how="semi"), int(steps["steps"].sum())
    totals = calls.group_by(_KIND).agg(
        time_s=(pl.col("time_s") * pl.col("calls")).sum() / pl.col("calls").sum(),
        calls=pl.col("calls").sum() / count,
    )
    kinds = totals.sort(_KIND).collect()
    # The others come last, as a step's norms and its gathering of new weights do.
    among_compute = pl.col("asynchronous") | reduces_gradients()
    spread = kinds.filter(among_compute).with_columns(pl.col("calls") / _ROUNDS, lead=1 / (pl.len() * _ROUNDS))
    rows = pl.concat([*[spread] * _ROUNDS, kinds.filter(~among_compute).with_columns(lead=0.0)])
    return rows.select(*_KIND, step=pl.lit(0, pl.Int64), calls="calls", time_s="time_s", lead="lead")
