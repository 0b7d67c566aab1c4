"""The event loop under a scheduler, for one job or many."""

from collections.abc import Callable

import numpy as np

from commtrace.replay.engine.admission import admit, grant, sort_by_priority
from commtrace.replay.engine.board import Board, Records
from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel, int64
from commtrace.replay.engine.heap import pop, push
from commtrace.replay.engine.links import Links, Unsigned
from commtrace.replay.engine.offers import choose_offers, enqueue, tally, tally_idle
from commtrace.replay.engine.order import Order
from commtrace.replay.engine.state import HELD, LATENT, NONE, SENDING, Rules, State
from commtrace.replay.engine.streams import Costs, Progress, begin, finish, run_ahead

# Events this close, relative to the clock, are one. The scheduler then sees together what rounding would split.
_INSTANT = 1e-12
# Between returns to Python, which can then show progress and take Ctrl-C.
_TICKS = 200_000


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
    for _ in range(_TICKS):
        now_s = clock["now_s"]
        while clock["arrivals"] and state.arrivals[0]["key"] <= now_s * (1 + _INSTANT):
            item = state.arrivals[0]["item"]
            clock["arrivals"] = pop(state.arrivals, clock["arrivals"])
            if item >= 0:
                _arrive(state, progress, rules, item)
            elif _next_pass(state, order, costs, progress, ~item):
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
                if flows[index]["on_wire_s"] <= now_s * (1 + _INSTANT):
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
def _arrive(state: State, progress: Progress, rules: Rules, transfer: int) -> None:
    clock, task = state.clock[0], state.tasks[transfer]
    clock["changed"], task["begun"] = True, 0
    clock["events"] += 1
    if task["queue"] != NONE:
        enqueue(state, progress, rules, transfer)
        if state.queues[task["queue"]]["offering"]:
            return
        state.queues[task["queue"]]["offering"], transfer = True, NONE
    flow = state.flows[clock["flows"]]
    flow["transfer"], flow["job"], flow["queue"] = transfer, task["job"], task["queue"]
    flow["stage"], flow["left_s"] = HELD, 0.0
    clock["flows"] += 1


@bare_kernel
def _next_pass(state: State, order: Order, costs: Costs, progress: Progress, job: int) -> bool:
    """Starts the job's workload from its top, so that more steps need no more memory. True if it has had its last."""
    run, now_s = state.runs[job], state.clock[0]["now_s"]
    state.marks_s[run["mark"]] = now_s
    run["mark"] += 1
    if run["mark"] > run["last_mark"]:
        return True
    for index in range(run["first_watch"], run["end_watch"]):
        state.watches[index]["op"], state.watches[index]["busy_until_s"] = state.watches[index]["first_op"], now_s
    run["closing"] = False
    ops, transfers = (run["first_op"], run["closing_op"] + 1), (run["first_transfer"], run["end_transfer"])
    _follow(state, order, costs, progress, job, begin(order, progress, ops, transfers, now_s))
    return False


@bare_kernel
def _follow(state: State, order: Order, costs: Costs, progress: Progress, job: int, depth: int) -> None:
    """Runs a job ahead of the clock, and books what it reaches."""
    clock, run = state.clock[0], state.runs[job]
    for met in progress.met[: run_ahead(order, costs, progress, depth)]:
        clock["arrivals"] = push(state.arrivals, clock["arrivals"], progress.met_s[met], int64(met))
    if not (run["closing"] or np.isnan(progress.end_s[run["closing_op"]])):
        run["closing"] = True
        clock["arrivals"] = push(state.arrivals, clock["arrivals"], progress.end_s[run["closing_op"]], ~job)


@inlined_kernel
def _send(state: State, order: Order, costs: Costs, progress: Progress, elapsed_s: float) -> None:
    clock = state.clock[0]
    for index in range(clock["flows"]):
        flow = state.flows[index]
        if flow["stage"] != SENDING:
            continue
        ends = flow["left_s"] <= (elapsed_s + clock["now_s"] * _INSTANT) * flow["speed"] * (1 + _INSTANT)
        sent_s = flow["left_s"] if ends else elapsed_s * flow["speed"]
        flow["left_s"] -= sent_s
        state.ways[flow["route"]]["served_s"] += sent_s
        if ends:
            flow["stage"], clock["changed"], transfer = HELD, True, flow["transfer"]
            clock["events"] += 1
            if state.tasks[transfer]["begun"] == state.tasks[transfer]["chunks"]:
                flow["transfer"] = NONE
                depth = finish(order, progress, transfer, clock["now_s"], int64(0))
                _follow(state, order, costs, progress, int64(flow["job"]), depth)
