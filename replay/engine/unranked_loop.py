"""The event loop where no scheduler ranks the jobs. An event then costs only what it changes, however many jobs run.

Flows in flight are kept by route, and are brought up to date only when their route's speed changes. `State.flows`
holds just those between two chunks.
"""

from typing import NamedTuple

import numpy as np

from commtrace.replay.engine.admission import start_chunk
from commtrace.replay.engine.board import Records
from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel, int64
from commtrace.replay.engine.levels import Levels, disturb, relax
from commtrace.replay.engine.links import Links
from commtrace.replay.engine.offers import choose_offers
from commtrace.replay.engine.order import Order
from commtrace.replay.engine.passes import INSTANT, TICKS, end_chunk, take_arrivals
from commtrace.replay.engine.sharing import FLOW
from commtrace.replay.engine.state import LATENT, NONE, SENDING, Rules, State
from commtrace.replay.engine.streams import Costs, Progress
from commtrace.replay.workload import Floats

LANE = np.dtype([("first_flow", "i8"), ("speed", "f8"), ("since_s", "f8")])


class Flights(NamedTuple):
    flows: Records  # Per transfer, chained by `next`.
    lanes: Records  # Per route.
    sending: Floats  # Per route: its flows on the wire.
    due_s: Floats  # A tournament tree of each route's next event. The routes are its second half.


def no_flights(transfers: int, routes: int) -> Flights:
    lanes = np.zeros(routes, LANE)
    lanes["first_flow"] = NONE
    return Flights(np.zeros(transfers, FLOW), lanes, np.zeros(routes), np.full(2 * max(1, routes), np.inf))


@bare_kernel
def advance_unranked(
    order: Order,
    costs: Costs,
    progress: Progress,
    state: State,
    rules: Rules,
    links: Links,
    levels: Levels,
    flights: Flights,
    until_s: float,
) -> None:
    """As `scheduled_loop.advance`."""
    clock, due_s = state.clock[0], flights.due_s
    for _ in range(TICKS):
        if take_arrivals(state, order, costs, progress, rules):
            return
        choose_offers(state, costs, progress, rules)
        for index in range(clock["flows"]):
            start_chunk(state, costs, index, False)
            transfer, route = state.flows[index]["transfer"], int64(state.flows[index]["route"])
            _catch_up(state, flights, route)
            flights.flows[transfer] = state.flows[index]
            flights.flows[transfer]["next"] = flights.lanes[route]["first_flow"]
            flights.lanes[route]["first_flow"] = transfer
            _schedule(flights, route)
        clock["flows"] = 0
        for route in levels.moved[: relax(levels, links, flights.sending)]:
            _catch_up(state, flights, route)
            flights.lanes[route]["speed"] = levels.rate[route] / links.rate[route]
            _schedule(flights, route)

        now_s = min(until_s, due_s[1], state.arrivals[0]["key"] if clock["arrivals"] else np.inf)
        clock["now_s"] = now_s
        if now_s == np.inf:
            return
        while due_s[1] <= now_s * (1 + INSTANT):
            node = 1
            while 2 * node < len(due_s):
                node = 2 * node + (due_s[2 * node] > due_s[node])
            _reach(state, order, costs, progress, flights, node - len(flights.lanes))
            disturb(levels, links, node - len(flights.lanes))
        if now_s == until_s:
            return


@bare_kernel
def _catch_up(state: State, flights: Flights, route: int) -> None:
    lane, now_s = flights.lanes[route], state.clock[0]["now_s"]
    transfer = lane["first_flow"]
    while transfer != NONE:
        flow = flights.flows[transfer]
        if flow["stage"] == SENDING:
            sent_s = min(flow["left_s"], (now_s - lane["since_s"]) * lane["speed"])
            flow["left_s"] -= sent_s
            state.ways[route]["served_s"] += sent_s
        transfer = flow["next"]
    lane["since_s"] = now_s


@inlined_kernel
def _due_s(flights: Flights, route: int, transfer: int) -> float:
    flow, lane = flights.flows[transfer], flights.lanes[route]
    due_s: float = flow["on_wire_s"]
    if flow["stage"] == SENDING:
        due_s = lane["since_s"] + (flow["left_s"] / lane["speed"] if flow["left_s"] else 0.0)
    return due_s


@bare_kernel
def _schedule(flights: Flights, route: int) -> None:
    transfer, soonest_s = flights.lanes[route]["first_flow"], np.inf
    while transfer != NONE:
        soonest_s, transfer = min(soonest_s, _due_s(flights, route, transfer)), flights.flows[transfer]["next"]
    node, due_s = len(flights.lanes) + route, flights.due_s
    while node and due_s[node] != soonest_s:
        due_s[node] = soonest_s
        node, soonest_s = node // 2, min(soonest_s, due_s[node ^ 1])


@bare_kernel
def _reach(state: State, order: Order, costs: Costs, progress: Progress, flights: Flights, route: int) -> None:
    """Puts the route's flows that are due on the wire, or takes them off it."""
    clock, lane = state.clock[0], flights.lanes[route]
    transfer, previous = lane["first_flow"], int64(NONE)
    while transfer != NONE:
        flow = flights.flows[transfer]
        if flow["stage"] == SENDING and _due_s(flights, route, transfer) <= clock["now_s"] * (1 + INSTANT):
            state.ways[route]["served_s"] += flow["left_s"]
            flights.sending[route] -= 1
            if previous == NONE:
                lane["first_flow"] = flow["next"]
            else:
                flights.flows[previous]["next"] = flow["next"]
            state.flows[clock["flows"]] = flow
            clock["flows"] += 1
            end_chunk(state, order, costs, progress, clock["flows"] - 1)
        else:
            previous = transfer
        transfer = flow["next"]
    _catch_up(state, flights, route)
    transfer = lane["first_flow"]
    while transfer != NONE:
        flow = flights.flows[transfer]
        if flow["stage"] == LATENT and flow["on_wire_s"] <= clock["now_s"] * (1 + INSTANT):
            flow["stage"] = SENDING
            flights.sending[route] += 1
            clock["events"] += 1
        transfer = flow["next"]
    _schedule(flights, route)
