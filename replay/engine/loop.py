"""The event loop.

Most operations know their end as soon as they can start, so they run off a plain stack, ahead of the clock. Only
transfers on contended links depend on what else is happening; those are flows, and advance in time order.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from commtrace.replay.engine.links import Links
from commtrace.replay.engine.order import END, Order
from commtrace.replay.engine.sharing import share
from commtrace.replay.workload import NO_TRANSFER, Floats, Indices
from commtrace.runtime.jit import kernel


class Costs(NamedTuple):
    transfer: Indices
    duration_s: Floats
    delay_s: Floats
    latency_s: Floats
    wire_s: Floats
    route: Indices


@kernel
def simulate(order: Order, costs: Costs, links: Links) -> tuple[Floats, Floats, Floats, Indices]:
    """Start and end per operation, start per transfer, and each operation's unmet needs. A stuck one ends at NaN."""
    ops, transfers = len(order.needs), len(costs.route)
    needs, absent = order.needs.copy(), order.first_member[1:] - order.first_member[:-1]
    start_s, end_s, met_s = np.zeros(ops), np.full(ops, np.nan), np.zeros(transfers)
    # A stack of operations that can start, and of those that have ended, as ~op.
    stack, depth = np.empty(ops, np.int32), 0
    for op in range(ops - 1, -1, -1):
        if needs[op] == 0:
            stack[depth], depth = op, depth + 1
    arrivals: list[tuple[float, Any]] = [(np.inf, 0)]
    flow_transfer, flow_route = np.empty(transfers, np.int32), np.empty(transfers, np.int32)
    left_s, speed = np.empty(transfers), np.empty(transfers)
    spare, demand = np.empty(links.links), np.empty(links.links)
    flows, now_s = 0, 0.0

    while True:
        while depth:
            depth -= 1
            op = stack[depth]
            if op < 0:
                op = ~op
            else:
                start_s[op] += costs.delay_s[op]
                transfer = costs.transfer[op]
                if transfer == NO_TRANSFER:
                    end_s[op] = start_s[op] + costs.duration_s[op]
                else:
                    met_s[transfer] = max(met_s[transfer], start_s[op])
                    absent[transfer] -= 1
                    if absent[transfer] == 0:
                        on_wire_s, route = met_s[transfer] + costs.latency_s[transfer], costs.route[transfer]
                        if costs.wire_s[transfer] > 0 and links.first[route] < links.first[route + 1]:
                            heapq.heappush(arrivals, (on_wire_s, np.int64(transfer)))
                        else:
                            depth = _finish(order, transfer, on_wire_s + costs.wire_s[transfer], end_s, stack, depth)
                    continue
            for i in range(order.first_dependent[op], order.first_dependent[op + 1] + 1):
                last = i == order.first_dependent[op + 1]
                follower = order.next_in_stream[op] if last else order.dependents[i]
                if follower != END:
                    start_s[follower] = max(start_s[follower], end_s[op])
                    needs[follower] -= 1
                    if needs[follower] == 0:
                        stack[depth], depth = follower, depth + 1

        share(links, flow_route[:flows], speed, spare, demand)
        next_s, ending = arrivals[0][0], -1
        for flow in range(flows):
            if now_s + left_s[flow] / speed[flow] <= next_s:
                next_s, ending = now_s + left_s[flow] / speed[flow], flow
        if next_s == np.inf:
            return start_s, end_s, met_s, needs
        for flow in range(flows):
            left_s[flow] = max(0.0, left_s[flow] - (next_s - now_s) * speed[flow])
        now_s = next_s
        if ending >= 0:
            depth = _finish(order, flow_transfer[ending], now_s, end_s, stack, depth)
            flows -= 1
            flow_transfer[ending], flow_route[ending] = flow_transfer[flows], flow_route[flows]
            left_s[ending] = left_s[flows]
        else:
            joining = heapq.heappop(arrivals)[1]
            flow_transfer[flows], flow_route[flows] = joining, costs.route[joining]
            left_s[flows] = costs.wire_s[joining]
            flows += 1


@kernel
def _finish(order: Order, transfer: int, at_s: float, end_s: Floats, stack: Indices, depth: int) -> int:
    for i in range(order.first_member[transfer], order.first_member[transfer + 1]):
        end_s[order.members[i]] = at_s
        stack[depth], depth = ~order.members[i], depth + 1
    return depth
