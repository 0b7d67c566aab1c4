"""From records to events: each call once, with its phase, step, time and whole-buffer size."""

import polars as pl

from commtrace.parsers.dtypes import SIZE_ROUNDING
from commtrace.parsers.formats.deepspeed.runs import Startup
from commtrace.parsers.formats.deepspeed.steps import NS_PER_MS, SCALAR_BYTES, Steps, to_ns
from commtrace.parsers.formats.deepspeed.summary import Summary
from commtrace.trace.facts import Facts
from commtrace.trace.operations import Op, Role, op_from_name
from commtrace.trace.schema import EVENTS, Phase, Timing

# `msg size` is this rank's own part for these, and the whole buffer for the rest.
PRINTED_PER_RANK = (Op.ALL_GATHER, Op.GATHER, Op.SCATTER)
_STARTUP_CALLERS = "^(?:_broadcast_model|_zero_init_param|_post_init_method|_setup_for_real_optimizer|_create_fp16_)"
_OP, _AT = pl.col("op"), pl.col("at")


def with_names(calls: pl.DataFrame) -> pl.DataFrame:
    """`calls` with the `name`, `caller` and `op` of each one's label."""
    label = pl.col("label").cast(pl.String)
    labels = calls.select(pl.col("label").unique()).with_columns(
        name=label.str.extract(r"^(\S+)"), caller=label.str.extract(r"Func: (.+)\]")
    )
    labels = labels.with_columns(
        pl.col("name", "caller").cast(pl.Categorical),
        op=pl.Series([op_from_name(name).value for name in labels["name"]], dtype=EVENTS["op"]),
    )
    return calls.join(labels, on="label", how="left", maintain_order="left")


def placed_lines(calls: pl.DataFrame, startup: Startup, steps: Steps, summary: Summary | None) -> pl.DataFrame:
    """The calls that have lines, with `phase` and `step`. What follows the last whole step is not part of training."""
    by_logger = (pl.col("name") == "log_summary_barrier") | (pl.col("caller") == "log_all").fill_null(False)
    if summary and not summary.own_spans.is_empty():
        inside = pl.lit(summary.own_spans["start"]).search_sorted(_AT) > pl.lit(summary.own_spans["end"]).search_sorted(
            _AT
        )
        by_logger |= inside
    ends = steps.ends
    index, last = ends["at"].search_sorted(calls["at"], "left"), ends["at"].search_sorted(calls["last_at"], "right")
    step = pl.concat([ends["step"], pl.Series([None], dtype=pl.Int64)]).gather(index)
    calls = calls.with_columns(step=step, by_logger=by_logger, in_order=pl.col("rolled_ms").is_null())
    # A step that shares a rolled-up record with another would look shorter of calls than it was.
    calls = calls.with_columns(reach=pl.when(last > index, ~pl.col("in_order")).then(last).cum_max().forward_fill())
    whole = ~(pl.col("reach").max().over("step") >= index).fill_null(False)
    phase = (
        pl.when(_AT.cast(pl.Int64) <= startup.end_at)
        .then(pl.lit(Phase.STARTUP.value))
        .when(pl.col("by_logger") | (pl.col("step").is_null() & (ends.height > 1)))
        .then(pl.lit(Phase.TEARDOWN.value))
        .otherwise(pl.lit(Phase.TRAINING.value))
    )
    return (
        calls.with_columns(phase=phase, timing=pl.lit(Timing.CALL.value))
        .with_columns(step=pl.when(pl.col("phase") == Phase.TRAINING, whole).then("step"))
        .drop("reach")
    )


def placed_rows(rows: pl.DataFrame, step_count: int | None, replicas: int | None) -> pl.DataFrame:
    """The calls that only a summary reports. It has no order, so the phase goes by the kind of call."""
    caller = pl.col("caller").cast(pl.String)
    by_logger = (pl.col("name") == "log_summary_barrier") | (caller == "log_all").fill_null(False)
    recurs = (pl.col("printed_bytes") <= SCALAR_BYTES) & (pl.col("repeats") >= (step_count or 2))
    sets_up = (
        ((_OP == Op.BROADCAST) & ~recurs) | ((_OP == Op.BARRIER) & ~recurs) | caller.str.contains(_STARTUP_CALLERS)
    )
    phase = (
        pl.when(by_logger)
        .then(pl.lit(Phase.TEARDOWN.value))
        .when(sets_up)
        .then(pl.lit(Phase.STARTUP.value))
        .otherwise(pl.lit(Phase.TRAINING.value))
    )
    rows = rows.with_columns(phase=phase, by_logger=by_logger, in_order=False, timing=pl.lit(Timing.MEAN.value))
    return _with_startup_gathers(rows, replicas) if replicas and (rows["op"] == Op.REDUCE_SCATTER).any() else rows


def _with_startup_gathers(rows: pl.DataFrame, replicas: int) -> pl.DataFrame:
    """ZeRO-3 gathers each weight once to hook its gradient, and the table adds those calls to training's.

    Each weight was broadcast before that: once under `zero.Init`, and otherwise twice.
    """
    size, repeats = pl.col("printed_bytes"), pl.col("repeats")
    rows = rows.with_row_index("row")
    broadcasts = rows.filter(_OP == Op.BROADCAST, pl.col("phase") == Phase.STARTUP, size > SCALAR_BYTES)
    gathers = rows.filter(_OP == Op.ALL_GATHER, pl.col("phase") == Phase.TRAINING)
    weights = (
        broadcasts.group_by(whole_bytes="printed_bytes")
        .agg(weights=repeats.sum())
        .join(gathers, how="cross")
        .filter((size * replicas / pl.col("whole_bytes") - 1).abs() <= 2 * SIZE_ROUNDING)
        .sort("repeats", "row")
        .unique("whole_bytes", keep="last", maintain_order=True)
        .select("row", pl.col("weights") // pl.when((pl.col("weights") % 2 == 0).all()).then(2).otherwise(1))
        .group_by("row")
        .sum()
    )
    rows = rows.join(weights, on="row", how="left", maintain_order="left").drop("row")
    early = pl.when(pl.col("weights") <= repeats).then("weights").otherwise(0)
    parts = rows.with_columns(repeats - early), rows.with_columns(repeats=early, phase=pl.lit(Phase.STARTUP.value))
    return pl.concat(parts).filter(repeats > 0).drop("weights")


def events_of(calls: pl.DataFrame, facts: Facts) -> pl.DataFrame:
    """As `schema.EVENTS`, from calls that know their `group`, its `group_name` and its `group_size`."""
    of_replicas = (pl.col("phase") == Phase.TRAINING) & pl.col("group_name").is_in([Role.DP.value, "hpz"])
    gathers = of_replicas & (_OP == Op.ALL_GATHER) & (facts.zero == 3)
    reduces = (
        of_replicas
        & _OP.is_in([Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER])
        & (pl.col("printed_bytes") > SCALAR_BYTES)
    )
    overlaps = facts.overlap_dp if facts.overlap_dp is not None else facts.zero == 3
    # On a GPU the logger waits for the device. On gloo nothing waits for a call that was made asynchronously.
    enqueued = gathers & (facts.backend == "gloo")
    return calls.with_columns(duration_ns=to_ns(pl.col("time_ms"))).select(
        "op",
        "name",
        "caller",
        "group",
        "step",
        "phase",
        "duration_ns",
        rank=0,
        stream=0,
        calls="repeats",
        size_bytes=pl.col("printed_bytes") * pl.when(_OP.is_in(PRINTED_PER_RANK)).then("group_size").otherwise(1),
        start_ns=pl.col("stamp_ms") * NS_PER_MS - pl.col("duration_ns"),
        timing=pl.when(enqueued).then(pl.lit(Timing.ENQUEUE.value)).otherwise("timing"),
        asynchronous=gathers | (reduces & overlaps),
    )
