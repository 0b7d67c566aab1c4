"""The event loop under a scheduler that ranks the jobs or admits them in turn. It sees all of them at every event."""

from collections.abc import Callable

import numpy as np

from commtrace.replay.engine.admission import admit, grant, sort_by_priority
from commtrace.replay.engine.board import Board, Records
from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel
from commtrace.replay.engine.links import Links, Unsigned
from commtrace.replay.engine.offers import choose_offers, tally, tally_idle
from commtrace.replay.engine.order import Order
from commtrace.replay.engine.passes import INSTANT, TICKS, end_chunk, take_arrivals
from commtrace.replay.engine.state import LATENT, SENDING, Rules, State
from commtrace.replay.engine.streams import Costs, Progress


@bare_kernel
def unranked(board: Board) -> None:
    """Leaves all jobs equal."""


@bare_kernel
def advance(
    rank: Callable[[Board], None],
    order: Order,
    costs: Costs,
    progress: Progress,
    state: State,
    rules: Rules,
    links: Links,
    capacity: Records,
    board: Board,
    running: Unsigned,
    until_s: float,
) -> None:
    """Runs until `until_s`, until a job ends, or for a while. If nothing can happen, the clock goes to infinity."""
    clock, flows = state.clock[0], state.flows
    for _ in range(TICKS):
        now_s = clock["now_s"]
        if take_arrivals(state, order, costs, progress, rules):
            return
        if clock["changed"]:
            clock["changed"] = False
            choose_offers(state, costs, progress, rules)
            active = board.active[: tally(state, costs, progress, links, board, running)]
            offers = Board(board.jobs, active, *board[2:])
            if rules.watches_idle:
                tally_idle(state, order, costs, progress, offers)
            rank(offers)
            sort_by_priority(board.jobs, running)
            admit(state, costs, links, board, rules, running)

        next_s = min(until_s, state.arrivals[0]["key"]) if clock["arrivals"] else until_s
        for index in range(clock["flows"]):
            if flows[index]["stage"] == LATENT:
                if flows[index]["on_wire_s"] <= now_s * (1 + INSTANT):
                    flows[index]["stage"] = SENDING
                    clock["events"] += 1
                else:
                    next_s = min(next_s, flows[index]["on_wire_s"])
        grant(state, links, board.jobs, rules, running, capacity)
        for index in range(clock["flows"]):
            flow = flows[index]
            end_s = now_s + flow["left_s"] / flow["speed"] if flow["left_s"] else now_s
            next_s = min(next_s, end_s if flow["stage"] == SENDING else np.inf)

        clock["now_s"] = next_s
        if next_s == np.inf:
            return
        _send(state, order, costs, progress, next_s - now_s)
        if next_s == until_s:
            return


@inlined_kernel
def _send(state: State, order: Order, costs: Costs, progress: Progress, elapsed_s: float) -> None:
    clock = state.clock[0]
    for index in range(clock["flows"]):
        flow = state.flows[index]
        if flow["stage"] != SENDING:
            continue
        ends = flow["left_s"] <= (elapsed_s + clock["now_s"] * INSTANT) * flow["speed"] * (1 + INSTANT)
        sent_s = flow["left_s"] if ends else elapsed_s * flow["speed"]
        flow["left_s"] -= sent_s
        state.ways[flow["route"]]["served_s"] += sent_s
        if ends:
            end_chunk(state, order, costs, progress, index)
