"""A replayed Timeline as a Trace, so that each writer serves recorded and replayed runs alike."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from commtrace.replay.workload import NO_TRANSFER, Route, Timeline, Work, Workload
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op
from commtrace.trace.schema import Kind

_KINDS = {Work.COMM: Kind.COMM, Work.COMPUTE: Kind.COMPUTE, Work.COPY: Kind.COPY, Work.HOST: None}


@dataclasses.dataclass(frozen=True)
class Run:
    """A Trace to export. A replay's events with no `kind` are the host's, and last as long as all their `calls`."""

    trace: Trace
    replayed: bool = False
    stands_for: Mapping[int, Sequence[int]] = dataclasses.field(default_factory=dict)  # Folded ranks, by their proxy.
    routes: Sequence[Route] = ()  # By `group`.

    def sibling_groups(self) -> list[tuple[str | None, list[int]]]:
        """The name and members of every real group whose members are known."""
        known = self.trace.groups.drop_nulls("ranks").select("name", "ranks").rows()
        return known + [
            (str(route.group), [rank + sum(offsets) for rank in route.members])
            for route in {(route.group, tuple(route.members)): route for route in self.routes}.values()
            for offsets in itertools.product(*route.copies)
        ]


def replayed_run(timeline: Timeline, facts: Facts) -> Run:
    workload = timeline.workload
    stands_for = {ranks[0]: ranks for ranks in workload.stands_for.values()}
    events = _events(timeline)
    groups = [
        {"group": n, "name": str(route.group), "size": len(route.members), "ranks": list(route.members)}
        for n, route in enumerate(workload.routes)
    ]
    edges = pl.DataFrame({"after": workload.graph.before, "event": workload.graph.after}).cast(pl.Int64)
    edges = edges.with_columns(rank=events["rank"].gather(edges["event"]))
    local = edges["rank"] == events["rank"].gather(edges["after"])
    receives = _receives(events, edges.filter(~local))
    # A receive takes its send's place as what the next stage waits for.
    arrived = edges.filter(~local).join(receives.select("rank", after="sent", received="event"), on=["rank", "after"])
    trace = Trace.of(
        facts,
        events=pl.concat([events, receives.drop("sent")], how="diagonal_relaxed").with_columns(
            origin=pl.lit(Origin.DERIVED.value)
        ),
        groups=pl.DataFrame(groups),
        ranks=events.select(pl.col("rank").unique().sort(), recorded=True),
        dependencies=pl.concat([edges.filter(local), arrived.select(after="received", event="event", rank="rank")]),
    )
    return Run(trace, True, stands_for, workload.routes)


def _global_ranks(workload: Workload) -> pl.Series:
    proxies = {proxy: ranks[0] for proxy, ranks in workload.stands_for.items()}
    return pl.Series("rank", workload.graph.rank).replace(proxies)


def _events(timeline: Timeline) -> pl.DataFrame:
    workload = timeline.workload
    graph, transfers = workload.graph, workload.transfers
    activities = pl.DataFrame(
        [
            (one.name, _KINDS[one.work], one.op or (Op.OTHER if one.work == Work.COMM else None))
            for one in graph.activities
        ],
        schema={"name": pl.String, "kind": pl.String, "op": pl.String},
        orient="row",
    )
    calls = np.ones(len(transfers.route)) if transfers.calls is None else transfers.calls
    per_transfer = pl.DataFrame({"group": transfers.route, "bytes": transfers.size_bytes, "calls": calls})
    call = pl.Series("call", graph.transfer).replace(NO_TRANSFER, None)
    start_ns, end_ns = (np.rint(time_s * 1e9).astype(np.int64) for time_s in (timeline.start_s, timeline.end_s))
    events = activities[graph.activity].with_columns(
        call,
        _global_ranks(workload),
        *(column.gather(call) for column in per_transfer),
        event=pl.int_range(pl.len()),
        stream=graph.stream,
        start_ns=start_ns,
        duration_ns=end_ns - start_ns,
    )
    calls_so_far = pl.col("calls").fill_null(1).cum_sum().round()
    return (
        _with_peers(events, workload.routes)
        .with_columns(size_bytes=(pl.col("bytes") / pl.col("calls")).round().cast(pl.Int64, strict=False))
        # A transfer may hold part of a call, so the parts of equal calls are added up before they are rounded.
        .with_columns(calls=(calls_so_far - calls_so_far.shift(fill_value=0)).over("rank", "group", "op", "size_bytes"))
        .with_columns(pl.col("size_bytes").replace(0, None))
        .drop("bytes")
    )


def _with_peers(events: pl.DataFrame, routes: Sequence[Route]) -> pl.DataFrame:
    pairs = {n: sum(route.members) for n, route in enumerate(routes) if len(route.members) == 2}
    other = pl.col("group").replace_strict(pairs, default=None, return_dtype=pl.Int32) - pl.col("rank")
    return events.with_columns(peer=pl.when(pl.col("op").is_in([Op.SEND, Op.RECV]), other >= 0).then(other))


def _receives(events: pl.DataFrame, crossing: pl.DataFrame) -> pl.DataFrame:
    """The engine has no operation for the far end of a buffered send: another rank's work just waits for it."""
    ends = crossing.select(event="after", receiver="rank").unique(maintain_order=True)
    sends = events.filter(pl.col("op") == Op.SEND).join(ends, on="event", maintain_order="left")
    return sends.with_columns(
        sent="event",
        event=pl.int_range(pl.len()) + events.height,
        rank="receiver",
        peer="rank",
        op=pl.lit(Op.RECV.value),
        name=pl.col("name").str.replace("send", "receive"),
        stream=pl.col("stream") + events.select(pl.col("stream").max()).item() + 1,
    ).drop("receiver")
