"""The host as a stream of its own on each rank, so that a faster GPU can run dry and a blocked host go on sooner."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from commtrace.replay.workload import NO_TRANSFER, Floats, Graph, Indices
from commtrace.trace.schema import Kind

Array = NDArray[np.integer[Any]]

# CUDA blocks a launch while about this many are pending, so the host's time then is the GPU's and not its own.
_LAUNCH_QUEUE_DEPTH = 900
# A pause that ends just as the GPU runs dry was a wait for the GPU, even if the trace shows none.
_LONG_PAUSE_S = 1e-3
_JUST_AS = 0.15
# After these the host reads a result, and spins on it without any call that a trace would show.
_AWAITED = "notify_dispatch|DtoH .Device -> Pageable"


class Host(NamedTuple):
    graph: (
        Graph  # With the host's operations after the events', each ending with a launch. Its last activity is theirs.
    )
    duration_s: Floats  # Per operation of the host.
    launch_s: Floats  # Per event; 0 if nothing launched it.

    def then_idle(self, last_event: int, idle_s: float) -> "Host":
        """With the part of the steps before the first launch and after the last event, which the host spent alone."""
        last, tail = np.array([last_event]), np.array([len(self.graph.stream)])
        graph = _extended(self.graph, self.graph.rank[last], np.zeros(1, np.int32), [last], [tail])
        return Host(graph, np.append(self.duration_s, idle_s), self.launch_s)


def host_of(graph: Graph, events: pl.DataFrame) -> Host:
    """`events` are the graph's operations, with `rank`, `name`, `kind`, `launch_s`, `start_s` and `end_s`."""
    # On a CPU, compute is not launched: its stream is the host.
    if events.filter(pl.col("kind") != Kind.COMM, pl.col("launch_s") < pl.col("start_s")).is_empty():
        return Host(graph, np.zeros(0), np.zeros(events.height))
    is_awaited = pl.col("name").cast(pl.String).str.contains(_AWAITED).fill_null(False)
    rows = events.select("rank", "launch_s", "start_s", "end_s", is_awaited=is_awaited).with_row_index("row")
    launches = rows.drop_nulls("launch_s").sort("rank", "launch_s", "row")
    launches = launches.with_row_index("launch").with_columns(
        since_s=pl.col("launch_s").shift().over("rank").fill_null(0.0),
        dry_s=pl.col("end_s").cum_max().shift().over("rank"),
        pending=(pl.int_range(pl.len()) - pl.col("start_s").sort().search_sorted(pl.col("launch_s"))).over("rank"),
    )
    waits = _waits(graph, rows, launches)
    since_s = launches["since_s"].to_numpy(writable=True)
    np.maximum.at(since_s, waits["launch"].to_numpy(), waits["ended_s"].to_numpy())
    duration_s = launches["launch_s"].to_numpy() - since_s
    held_back = launches["pending"].to_numpy() >= _LAUNCH_QUEUE_DEPTH
    duration_s[held_back] = np.minimum(duration_s[held_back], np.median(duration_s))

    ranks, stream = np.unique(launches["rank"].to_numpy(), return_inverse=True)
    op = events.height + np.arange(launches.height)
    before, after = [op, waits["awaited"].to_numpy()], [launches["row"].to_numpy(), op[waits["launch"].to_numpy()]]
    return Host(_extended(graph, ranks, stream, before, after), duration_s, events["launch_s"].fill_null(0).to_numpy())


def _waits(graph: Graph, rows: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    """Each `launch` for which the host was blocked, with the row of the `awaited` event and when that `ended_s`."""
    ends = rows.select("rank", awaited="row", ended_s="end_s")
    edges = pl.DataFrame({"awaited": graph.before, "row": graph.after}).cast(pl.UInt32)
    shown = launches.join(edges, on="row").join(ends, on="awaited")
    pause_s = pl.col("launch_s") - pl.col("since_s")
    paused = launches.filter(pause_s > _LONG_PAUSE_S, (pl.col("launch_s") - pl.col("dry_s")).abs() < _JUST_AS * pause_s)
    evident = paused.sort("launch_s").join_asof(
        ends.sort("ended_s"), left_on="launch_s", right_on="ended_s", by="rank", check_sortedness=False
    )
    last_awaited = pl.when("is_awaited").then("row").shift().forward_fill().over("rank")
    spun = launches.with_columns(awaited=last_awaited).join(ends, on="awaited")
    while_paused = pl.col("ended_s").is_between("since_s", "launch_s", closed="right") & (
        pl.col("awaited") != pl.col("row")
    )
    waits = (table.filter(while_paused).select("launch", "awaited", "ended_s") for table in (shown, evident, spun))
    return pl.concat(waits).sort("launch", "awaited")


def _extended(graph: Graph, ranks: Array, stream: Array, before: list[Array], after: list[Array]) -> Graph:
    """With a new stream for each of `ranks`, and on them one operation of the host per entry of `stream`."""

    def joined(*parts: Array) -> Indices:
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")

    return Graph(
        stream=joined(graph.stream, len(graph.stream_rank) + stream),
        transfer=joined(graph.transfer, np.full(len(stream), NO_TRANSFER)),
        activity=joined(graph.activity, np.full(len(stream), len(graph.activities) - 1)),
        before=joined(graph.before, *before),
        after=joined(graph.after, *after),
        stream_rank=joined(graph.stream_rank, ranks),
        activities=graph.activities,
    )
