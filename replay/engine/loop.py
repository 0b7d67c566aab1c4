"""The event loop without a scheduler: every transfer starts as recorded, and those on one link share it fairly."""

from typing import NamedTuple

import numpy as np

from commtrace.replay.engine.board import Records
from commtrace.replay.engine.compiling import bare_kernel, int64
from commtrace.replay.engine.heap import ENTRY, pop, push
from commtrace.replay.engine.links import Links
from commtrace.replay.engine.order import Order
from commtrace.replay.engine.sharing import CAPACITY, FLOW, share_all
from commtrace.replay.engine.streams import Costs, Progress, begin, finish, run_ahead
from commtrace.replay.workload import Indices


class Traffic(NamedTuple):
    arrivals: Records  # A heap of transfers, by when they reach the wire.
    flows: Records
    rising: Indices
    capacity: Records


def blank_traffic(room: int, links: int) -> Traffic:
    return Traffic(np.empty(room, ENTRY), np.empty(room, FLOW), np.empty(room, np.int32), np.zeros(links, CAPACITY))


@bare_kernel
def simulate(order: Order, costs: Costs, links: Links, progress: Progress, traffic: Traffic) -> None:
    """Fills `progress`. An operation that is stuck ends at NaN."""
    arrivals, flows, rising, capacity = traffic
    count, waiting, now_s = int64(0), int64(0), 0.0
    depth = begin(order, progress, (count, len(costs.transfer)), (count, len(costs.route)), now_s)
    while True:
        for met in progress.met[: run_ahead(order, costs, progress, depth)]:
            waiting = push(arrivals, waiting, progress.met_s[met] + costs.latency_s[met], int64(met))
        while waiting and arrivals[0]["key"] <= now_s:
            flow, transfer = flows[count], arrivals[0]["item"]
            flow["transfer"], flow["route"], flow["left_s"] = transfer, costs.route[transfer], costs.wire_s[transfer]
            count, waiting = count + 1, pop(arrivals, waiting)

        share_all(links, flows[:count], rising, capacity)
        next_s = arrivals[0]["key"] if waiting else np.inf
        for index in range(count):
            next_s = min(next_s, now_s + flows[index]["left_s"] / flows[index]["speed"])
        if next_s == np.inf:
            return

        depth = int64(0)
        for index in range(count - 1, -1, -1):
            flow = flows[index]
            if now_s + flow["left_s"] / flow["speed"] <= next_s:
                depth, count = finish(order, progress, flow["transfer"], next_s, depth), count - 1
                flows[index] = flows[count]
            else:
                flow["left_s"] = max(0.0, flow["left_s"] - (next_s - now_s) * flow["speed"])
        now_s = next_s
