"""Checks a workload, runs it, and names the operation at fault if it cannot finish."""

import weakref

import numpy as np

from commtrace.replay.engine.links import Links, links_from, own_links
from commtrace.replay.engine.loop import blank_traffic, simulate
from commtrace.replay.engine.order import Order, order_of
from commtrace.replay.engine.streams import blank_progress, costs_of
from commtrace.replay.workload import NO_TRANSFER, Flags, Graph, Indices, Timeline, Workload
from commtrace.runtime.errors import InputError

_orders: weakref.WeakKeyDictionary[Graph, Order] = weakref.WeakKeyDictionary()
_NO_LINKS = links_from([], [])


class StuckError(InputError):
    """The workload's operations wait for each other in a circle."""


def run(workload: Workload, links: Links | None = None) -> Timeline:
    """Replays `workload`, by default alone on its own links."""
    _check_costs(workload)
    transfers, links = workload.transfers, links or own_links(workload.routes)
    return _run(workload, links, (links.first[:-1] < links.first[1:]).take(transfers.route) & (transfers.wire_s > 0))


def without_communication(timeline: Timeline) -> Timeline:
    """What has already run needs no checks, and instant transfers need no links."""
    workload = timeline.workload.without_communication()
    return _run(workload, _NO_LINKS, np.zeros(len(workload.transfers.route), np.bool_))


def _run(workload: Workload, links: Links, watched: Flags) -> Timeline:
    graph, transfers = workload.graph, workload.transfers
    order = ordered(graph, len(transfers.route))
    progress = blank_progress(len(graph.stream), len(transfers.route))
    # A stream has one operation under way at a time.
    simulate(order, costs_of(workload, watched), links, progress, blank_traffic(len(graph.stream_rank), links.links))
    if (stuck := np.isnan(progress.end_s)).any():
        raise StuckError(_why_stuck(graph, stuck, progress.needs))
    return Timeline(workload, progress.start_s, progress.end_s, progress.met_s)


def ordered(graph: Graph, transfers: int) -> Order:
    if graph not in _orders:
        _check_graph(graph, transfers)
        _orders[graph] = order_of(
            graph.stream, len(graph.stream_rank), graph.transfer, transfers, graph.before, graph.after
        )
    return _orders[graph]


def _check_range(name: str, indices: Indices, low: int, count: int) -> None:
    """The kernels do not check their indices."""
    if len(indices) and not (low <= indices.min() and indices.max() < count):
        raise ValueError(f"a workload's {name} is out of range")


def _check_graph(graph: Graph, transfers: int) -> None:
    if len(graph.transfer) != len(graph.stream) or len(graph.before) != len(graph.after):
        raise ValueError("a graph's arrays differ in length")
    _check_range("stream", graph.stream, 0, len(graph.stream_rank))
    _check_range("transfer", graph.transfer, NO_TRANSFER, transfers)
    _check_range("dependency", graph.before, 0, len(graph.stream))
    _check_range("dependent", graph.after, 0, len(graph.stream))


def _check_costs(workload: Workload) -> None:
    transfers = workload.transfers
    _check_range("route", transfers.route, 0, len(workload.routes))
    for times_s, count in (
        (workload.duration_s, len(workload.graph.stream)),
        (workload.delay_s, len(workload.graph.stream)),
        (transfers.latency_s, len(transfers.route)),
        (transfers.wire_s, len(transfers.route)),
    ):
        if len(times_s) != count or (count and not (times_s.min() >= 0 and times_s.max() < np.inf)):
            raise ValueError("a workload needs a finite time of zero or more for every operation and transfer")


def _why_stuck(graph: Graph, stuck: Flags, needs: Indices) -> str:
    def named(op: np.intp) -> str:
        return f"{graph.activities[graph.activity[op]].name} (operation {op}) on rank {graph.rank[op]}"

    arrived = np.flatnonzero(stuck & (needs == 0))
    if len(arrived):
        absent = np.flatnonzero((graph.transfer == graph.transfer[arrived[0]]) & (needs > 0))[0]
        cause = f"{named(arrived[0])} waits for rank {graph.rank[absent]}, which never reaches it"
    else:
        cause = f"{named(stuck.argmax())} is on or behind a circle of dependencies"
    return f"the replay cannot finish: {cause}; check that all inputs are of one run and cover the same steps"
