"""A recorded timeline as a graph: its events, what each waited for, and the host that launched them."""

import dataclasses

import numpy as np
import polars as pl

from commtrace.replay.builders.timeline.host import host_of
from commtrace.replay.workload import NO_TRANSFER, Activity, Floats, Graph, Indices, Work
from commtrace.trace.calls import members_needed
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op
from commtrace.trace.phases import job_steps
from commtrace.trace.schema import Kind, Phase
from commtrace.trace.steps import steady_step_times

_HOST = Activity("host", Work.HOST)
_NO_STREAM = -1


@dataclasses.dataclass(frozen=True)
class Recording:
    """Operation i of the graph is row i of `events`. The host's operations come after them, one per launch."""

    events: pl.DataFrame  # With `start_s`, `duration_s` and `transfer`, sorted by rank and start.
    calls: pl.DataFrame  # A row per transfer: one member's columns, `all_seen`, `met_s` and the shortest `time_s`.
    graph: Graph
    delay_s: Floats  # Per event: from when it could start to when it did.
    gap_s: Floats  # The same, were the host left out of the graph.
    host_s: Floats  # Per operation of the host.
    span_s: float | None  # What the events covered; None if they have no times of day.
    idle_s: float = 0.0  # The host's last operation, if the steps outlast their events.


def recording_of(trace: Trace) -> Recording:
    events, calls = _with_transfers(_events(trace))
    count, rank = events.height, events["rank"].to_numpy()
    stream = events.select(pl.struct("rank", "stream").rank("dense") - 1).to_series().to_numpy().astype(np.int32)
    stream_rank = np.zeros(stream.max(initial=-1) + 1, np.int32)
    stream_rank[stream] = rank
    before, after = _dependencies(trace, events)
    activity, activities = _activities(events)
    transfer = events["transfer"].fill_null(NO_TRANSFER).to_numpy().astype(np.int32)
    graph = Graph(stream, transfer, activity, before, after, stream_rank, [*activities, _HOST])
    if events["start_s"].has_nulls() or events.is_empty():
        return Recording(events, calls, graph, np.zeros(count), np.zeros(count), np.zeros(0), None)

    start_s = events["start_s"].to_numpy()
    end_s = start_s + events["duration_s"].to_numpy()
    meets = transfer != NO_TRANSFER
    end_s[meets] = (calls["met_s"] + calls["time_s"]).to_numpy()[transfer[meets]]
    previous = events.select(pl.int_range(pl.len()).alias("op"), "rank", "stream")
    previous = previous.select(pl.col("op").shift().over("rank", "stream").fill_null(-1))
    free_s = np.append(end_s, 0.0)[previous.to_series().to_numpy()]
    np.maximum.at(free_s, after, end_s[before])
    gap_s, span_s = np.maximum(0.0, start_s - free_s), float(end_s.max())
    host = host_of(graph, events.with_columns(end_s=end_s))
    steps = job_steps(trace.steps).filter(pl.col("step").is_in(events["step"].unique().implode()))
    idle_s = max(0.0, float(steps["duration_s"].sum()) - span_s)
    if idle_s:
        host = host.then_idle(int(end_s.argmax()), idle_s)
    delay_s = np.maximum(0.0, start_s - np.maximum(free_s, host.launch_s))
    return Recording(events, calls, host.graph, delay_s, gap_s, host.duration_s, span_s + idle_s, idle_s)


def _events(trace: Trace) -> pl.DataFrame:
    """The timed events of the steady steps, on a clock that starts with the first of them."""
    groups = trace.groups.select("group", group_name="name", group_size="size")
    # A workload that was generated, and so has no clock, leaves its collectives' times to the model.
    generated = pl.col("start_ns").is_null().all() & (pl.col("kind") == Kind.COMM)
    kept = (pl.col("duration_ns").is_not_null() | generated) & (pl.col("phase") == Phase.TRAINING)
    steady = kept & pl.col("step").is_in(steady_step_times(trace)["step"].implode())
    launch_ns = pl.min_horizontal("launch_ns", "start_ns")
    return (
        trace.events.lazy()
        .filter(steady if trace.events.select(steady.any()).item() else kept)
        .select(
            *("event", "kind", "op", "name", "group", "call", "peer", "size_bytes", "asynchronous", "step"),
            pl.col("rank").fill_null(0),
            pl.col("stream").fill_null(_NO_STREAM),
            start_s=(pl.col("start_ns") - launch_ns.min()) / 1e9,
            launch_s=pl.when(pl.col("launch_ns").is_not_null()).then(launch_ns - launch_ns.min()) / 1e9,
            duration_s=pl.col("duration_ns").clip(0) / 1e9,
        )
        .sort("rank", "start_s", "event", maintain_order=True)
        .join(groups.lazy(), on="group", how="left", maintain_order="left")
        .collect(engine="in-memory")
    )


def _with_transfers(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Members of a call share a transfer, unless one left before another came, as a buffered send may."""
    start, duration, is_comm = pl.col("start_s"), pl.col("duration_s"), pl.col("kind") == Kind.COMM
    comm = events.with_row_index("row").filter(is_comm)
    meet = ((start + 1.1 * duration).min() + 1e-4 >= start.max()).over("call")
    meet = meet.fill_null(~pl.col("op").is_in(POINT_TO_POINT))
    leader = pl.when(pl.col("call").is_not_null() & meet).then(pl.col("row").min().over("call")).otherwise("row")
    comm = comm.with_columns(transfer=leader.rank("dense").cast(pl.Int32) - 1)
    calls = (
        comm.group_by("transfer")
        .agg(
            pl.col("rank", "peer", "group", "op", "stream").first(),
            pl.col("size_bytes").max(),
            pl.col("asynchronous").fill_null(False).all(),
            senders=pl.col("rank").unique().sort(),
            all_seen=(pl.len() >= members_needed().first()).fill_null(False),
            met_s=start.max(),
            time_s=duration.min(),
        )
        .sort("transfer")
    )
    transfer = pl.repeat(None, events.height, dtype=pl.Int32, eager=True).scatter(comm["row"], comm["transfer"])
    return events.with_columns(transfer=transfer), calls


def _dependencies(trace: Trace, events: pl.DataFrame) -> tuple[Indices, Indices]:
    ops = events.select("rank", "event", op=pl.int_range(pl.len(), dtype=pl.Int32)).drop_nulls()
    edges = trace.dependencies.join(ops, on=["rank", "event"]).join(
        ops.rename({"event": "after", "op": "needed"}), on=["rank", "after"]
    )
    ends = events.select("call", "transfer", side="op", op=pl.int_range(pl.len(), dtype=pl.Int32))
    sends = ends.filter(pl.col("side") == Op.SEND).select("call", needed="op", sent="transfer")
    buffered = (
        ends.filter(pl.col("side") == Op.RECV).join(sends, on="call").filter(pl.col("sent") != pl.col("transfer"))
    )
    if events["start_s"].has_nulls():
        edges = pl.concat(table.select("needed", "op") for table in (edges, buffered))
    edges = edges.filter(pl.col("needed") != pl.col("op")).sort("op", "needed")
    return edges["needed"].to_numpy(writable=True), edges["op"].to_numpy(writable=True)


def _activities(events: pl.DataFrame) -> tuple[Indices, list[Activity]]:
    key = ["name", "kind", "group_name", "op"]
    distinct = events.select(key).unique(maintain_order=True)
    numbered = events.select(key).join(distinct.with_row_index(), on=key, nulls_equal=True, maintain_order="left")
    activities = [
        Activity(name or op or kind, Work(kind), group, op and Op(op)) for name, kind, group, op in distinct.iter_rows()
    ]
    return numbered["index"].to_numpy().astype(np.int32), activities
