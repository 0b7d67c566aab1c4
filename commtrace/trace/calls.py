"""Collectives by group, operation and size: each call counted once, with its waiting taken out."""

import msgspec
import polars as pl

from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, RING_PASSES, Op
from commtrace.trace.schema import Phase, Timing
from commtrace.trace.steps import step_stats

UNKNOWN_GROUP = "unknown"
_KEY = ["phase", "group_name", "group_size", "op", "name", "size_bytes", "origin"]


class Collective(msgspec.Struct, frozen=True, kw_only=True):
    """All calls of one operation and size on the groups of one role. Times are of the transfer."""

    group: str
    group_size: int | None
    op: Op
    name: str | None  # The input's own name, where `op` is `other`.
    size_bytes: int | None
    phase: Phase
    calls: int
    calls_per_step: float | None
    total_s: float | None
    mean_s: float | None
    median_s: float | None
    std_s: float | None
    p99_s: float | None
    wait_s: float | None  # The mean rank's total wait for the other recorded members.
    algbw_bytes_per_s: float | None
    busbw_bytes_per_s: float | None
    members_seen: int
    lower_bound: bool  # The time may hide waiting for members that were not recorded.
    enqueue_only: bool  # The time is that of starting the call, so it gives no bandwidth.
    algorithm: str | None
    source: Origin


def transfers(trace: Trace) -> pl.LazyFrame:
    """`Trace.comm` with each row's `members_seen`, `transfer_ns` and `wait_ns`.

    No member can finish before the last one has joined, so the shortest member's time is the transfer.
    """
    comm, duration = trace.comm(), pl.col("duration_ns")
    if trace.events["call"].null_count() == trace.events.height:
        return comm.with_columns(
            members_seen=pl.lit(1, pl.UInt32), transfer_ns=duration, wait_ns=pl.lit(None, pl.Int64)
        )
    calls = comm.drop_nulls("call").group_by("call").agg(members_seen=pl.len(), transfer_ns=duration.min())
    return (
        comm.join(calls, on="call", how="left", maintain_order="left")
        .with_columns(pl.col("members_seen").fill_null(1), pl.col("transfer_ns").fill_null(duration))
        .with_columns(wait_ns=pl.when(pl.col("members_seen") > 1).then(duration - pl.col("transfer_ns")))
    )


def members_needed() -> pl.Expr:
    """How many ranks take part in a row of `Trace.comm`."""
    return pl.when(pl.col("op").is_in(POINT_TO_POINT)).then(2).otherwise(pl.col("group_size"))


def bus_factor_column() -> pl.Expr:
    """`operations.bus_factor` of a row's `op` and `group_size`; null where it needs a size that is unknown."""
    size = pl.col("group_size")
    passes = pl.col("op").cast(pl.String).replace_strict(RING_PASSES, default=None, return_dtype=pl.Float64)
    return pl.when(size <= 1).then(0.0).when(passes.is_null()).then(1.0).otherwise(passes * (size - 1) / size)


def may_hide_waiting() -> pl.Expr:
    """Whether a row of `transfers` could include waiting for a member that was not recorded."""
    complete = (pl.col("members_seen") >= members_needed()).fill_null(False)
    return ~complete & (pl.col("timing") != Timing.BENCHMARK)


def clean_if_most_are(key: list[str]) -> pl.Expr:
    """Leaves out the few calls of a row that lack their peers, as those at a recording's edges do."""
    doubtful, calls = pl.col("lower_bound"), pl.col("calls")
    return ~doubtful | (2 * (calls * doubtful).sum() > calls.sum()).over(key)


def collectives(trace: Trace) -> list[Collective]:
    """The rows of `commtrace parse`: training first, and then by group, operation and size."""
    rows = transfers(trace).with_columns(
        name=pl.when(pl.col("op") == Op.OTHER).then("name"), lower_bound=may_hide_waiting(), in_steps=_in_steps(trace)
    )
    # Equal calls collapse first, which makes millions of lines a small table.
    alike = [*_KEY, "rank", "transfer_ns", "timing", "members_seen", "lower_bound", "algorithm"]
    distinct = (
        rows.group_by(alike)
        .agg(
            pl.col("calls", "in_steps").sum(),
            _sum_known(pl.col("calls_per_step")),
            _sum_known(pl.col("wait_ns") * pl.col("calls")),
        )
        .collect()
    )
    table = _counts(distinct).join(_times(distinct), on=_KEY, how="left", nulls_equal=True)
    training = pl.col("phase") == Phase.TRAINING
    in_steps = pl.when(pl.col("phase") != Phase.STARTUP).then(training * pl.col("in_steps"))
    steps = pl.lit(step_stats(trace).count, pl.Float64)
    timed = (pl.col("mean_s") > 0) & ~pl.col("enqueue_only") & (pl.col("op") != Op.BARRIER)
    table = (
        table.with_columns(pl.col("enqueue_only", "lower_bound").fill_null(False))
        .with_columns(
            group=pl.col("group_name").fill_null(UNKNOWN_GROUP),
            source="origin",
            calls_per_step=pl.col("calls_per_step").fill_null(in_steps / steps),
            total_s=pl.col("mean_s") * pl.col("calls"),
            algbw_bytes_per_s=pl.when(timed).then(pl.col("size_bytes") / pl.col("mean_s")),
        )
        .with_columns(busbw_bytes_per_s=pl.col("algbw_bytes_per_s") * bus_factor_column())
        .sort(~training, "phase", "group", "group_size", "op", "size_bytes", pl.col("name").cast(pl.String), "source")
    )
    return msgspec.convert(table.select(Collective.__struct_fields__).to_dicts(), list[Collective])


def _in_steps(trace: Trace) -> pl.Expr:
    """A row's calls that the steps cover. A profiler records before its first step, and a log may end within one."""
    is_outside = pl.col("finished").eq_missing(False)
    if trace.events["step"].count() and not trace.facts.steps:
        is_outside |= pl.col("step").is_null() & pl.col("start_ns").is_not_null()
    return pl.when(is_outside).then(0).otherwise("calls")


def _sum_known(values: pl.Expr) -> pl.Expr:
    return pl.when(values.is_not_null().any()).then(values.sum())


def _counts(distinct: pl.DataFrame) -> pl.DataFrame:
    by_rank = distinct.group_by(*_KEY, "rank").agg(
        pl.col("calls", "in_steps").sum(),
        _sum_known(pl.col("calls_per_step")),
        _sum_known(pl.col("wait_ns")),
        pl.col("members_seen").max(),
        pl.col("algorithm").cast(pl.String).sort_by("calls", pl.col("algorithm").cast(pl.String)).drop_nulls().last(),
    )
    return by_rank.group_by(_KEY).agg(
        pl.col("calls", "in_steps", "calls_per_step", "members_seen", "algorithm").max(),
        wait_s=pl.col("wait_ns").mean() / 1e9,
    )


def _times(distinct: pl.DataFrame) -> pl.DataFrame:
    time_s, calls = pl.col("transfer_ns") / 1e9, pl.col("calls")
    mean_s = (time_s * calls).sum() / calls.sum()
    spread_known = ~pl.col("timing").is_in([Timing.MEAN, Timing.BENCHMARK]).any()

    def quantile_s(share: float) -> pl.Expr:
        return time_s.filter(calls.cum_sum() >= share * calls.sum()).first()

    return (
        distinct.filter(pl.col("transfer_ns").is_not_null(), calls > 0)
        .filter(clean_if_most_are(_KEY))
        .sort("transfer_ns", "calls")
        .group_by(_KEY)
        .agg(
            pl.col("lower_bound").any(),
            mean_s=mean_s,
            median_s=pl.when(spread_known).then(quantile_s(0.5)),
            std_s=pl.when(spread_known).then((((time_s - mean_s) ** 2 * calls).sum() / calls.sum()).sqrt()),
            p99_s=pl.when(spread_known).then(quantile_s(0.99)),
            enqueue_only=(pl.col("timing") == Timing.ENQUEUE).any(),
        )
    )
