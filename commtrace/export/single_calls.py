"""A run with one event per call, as a simulator needs it. Replays and summary tables hold many in one row."""

import dataclasses

import polars as pl

from commtrace.export.replayed import Run
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, Role
from commtrace.trace.schema import EVENTS, GROUPS, conform
from commtrace.training.job import Job
from commtrace.training.program import program_of
from commtrace.training.totals import stage_calls

# About 1.5 GB of files, written in a minute or two. Simulators take days over fewer.
MAX_NODES = 10_000_000
_MERGED_ROLES = (Role.TP, Role.CP, Role.EP, Role.DP)


def check_nodes(count: float) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"the Chakra traces would hold {count:,.0f} nodes, past the limit of {MAX_NODES:,}; "
            "export a smaller job with --gpus or --global-batch, or one step with --replayed"
        )


def single_calls(run: Run, job: Job | None) -> Run:
    """`job` is that of a run replayed from its facts, whose transfers each stand for a mix of collectives."""
    events, groups = run.trace.events, run.trace.groups
    calls = pl.when(pl.col("calls") > 0).then("calls").otherwise(pl.col("calls_per_step").round()).fill_null(0)
    events = events.with_columns(calls=calls.cast(pl.Int64), row=pl.int_range(pl.len()))
    if job:
        events, groups = _unmixed(events, groups, job)
    check_nodes(events.select(pl.col("calls").cast(pl.Float64).sum()).item())
    events = _with_placeholders(events)
    events = events.with_columns(copy=pl.int_ranges("calls")).explode("copy")
    if run.replayed:
        events = _sharing_time(events)
    return dataclasses.replace(run, trace=_renumbered(run, events.drop("copy"), groups))


def _with_placeholders(events: pl.DataFrame) -> pl.DataFrame:
    """A row that is left with no call stays as a moment of no length, for the sake of what waits on it."""
    empty = pl.col("calls") == 0
    return events.with_columns(
        pl.when(~empty).then(pl.col("kind", "op", "group", "call", "peer", "size_bytes")),
        duration_ns=pl.when(empty).then(0).otherwise("duration_ns"),
        calls=pl.col("calls").clip(1),
    )


def _unmixed(events: pl.DataFrame, groups: pl.DataFrame, job: Job) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A rank's real collectives of each role, dealt out to its transfers of that role by their bytes."""
    rows = [
        (job.mesh.first_rank(stage), calls)
        for stage in range(job.mesh.pp)
        for calls in stage_calls(program_of(job), stage)
        if calls.role in _MERGED_ROLES
    ]
    if not rows:
        return events, groups
    real = pl.DataFrame(
        [(rank, str(c.role), str(c.op), c.size_bytes, c.calls, list(c.axis.group_of(rank))) for rank, c in rows],
        schema={
            "rank": pl.Int32,
            "role": pl.String,
            "op": EVENTS["op"],
            "size_bytes": pl.Int64,
            "per_step": pl.Float64,
            "ranks": GROUPS["ranks"],
        },
        orient="row",
    ).with_columns(group=pl.int_range(pl.len(), dtype=pl.Int32) + groups.height)
    gathers = ((pl.col("role") == Role.DP) & (pl.col("op") == Op.ALL_GATHER)).alias("gathers")
    events = events.join(groups.select("group", role="name"), on="group", how="left", maintain_order="left")
    mixed = pl.col("role").is_in(_MERGED_ROLES).fill_null(False)
    sent = pl.col("size_bytes").fill_null(0).cast(pl.Float64) * pl.col("calls")
    reached = pl.col("done") * pl.col("per_step")
    dealt = (
        events.filter(mixed)
        .with_columns(gathers)
        .with_columns(done=(sent.cum_sum() / sent.sum()).fill_nan(0).over("rank", "role", "gathers"))
        .drop("op", "size_bytes", "group")
        .join(real.drop("ranks").with_columns(gathers), on=["rank", "role", "gathers"], maintain_order="left_right")
        .with_columns(calls=(reached.round() - reached.round().shift(fill_value=0)).over("group").cast(pl.Int64))
        .filter(pl.col("calls") > 0)
        .with_columns(name=pl.col("op").cast(pl.String).cast(pl.Categorical))
    )
    emptied = events.filter(mixed).join(dealt, on="row", how="anti").with_columns(calls=pl.lit(0, pl.Int64))
    events = pl.concat([part.select(*EVENTS, "row") for part in (events.filter(~mixed), dealt, emptied)])
    added = real.select("group", "ranks", name="role", size=pl.col("ranks").list.len(), origin=pl.lit(Origin.DERIVED))
    return events.sort("row", maintain_order=True), pl.concat([groups, conform(added, GROUPS)])


def _sharing_time(events: pl.DataFrame) -> pl.DataFrame:
    """The calls of one replayed transfer follow each other within its time, each taking its bytes' share."""
    weight = pl.col("size_bytes").fill_null(1).clip(1).cast(pl.Float64)
    end_ns = (pl.col("duration_ns") * weight.cum_sum() / weight.sum()).round().cast(pl.Int64)
    begin_ns = end_ns.shift(fill_value=0)
    return events.with_columns(
        start_ns=(pl.col("start_ns") + begin_ns).over("row"), duration_ns=(end_ns - begin_ns).over("row")
    )


def _renumbered(run: Run, events: pl.DataFrame, groups: pl.DataFrame) -> Trace:
    """What waited for a row now waits for its last call, and what it waited for holds up its first."""
    events = events.with_columns(number=pl.int_range(pl.len()))
    spans = events.drop_nulls("event").group_by("rank", "event")
    ends = spans.agg(first=pl.col("number").min(), last=pl.col("number").max())
    dependencies = (
        run.trace.dependencies.join(ends.drop("last"), on=["rank", "event"])
        .join(ends.select("rank", "last", after="event"), on=["rank", "after"])
        .select("rank", event="first", after="last")
    )
    events = events.with_columns(pl.col("rank").fill_null(0), event="number", calls=1).drop("number", "row")
    return run.trace.replace(events=events, groups=groups, dependencies=dependencies)
