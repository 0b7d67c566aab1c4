"""What both loops over several jobs do alike: starting each pass of a job, and a transfer's arrival and end."""

import numpy as np

from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel, int64
from commtrace.replay.engine.heap import pop, push
from commtrace.replay.engine.offers import enqueue
from commtrace.replay.engine.order import Order
from commtrace.replay.engine.state import HELD, NONE, Rules, State
from commtrace.replay.engine.streams import Costs, Progress, begin, finish, run_ahead

# Events this close, relative to the clock, are one. The scheduler then sees together what rounding would split.
INSTANT = 1e-12
# Between returns to Python, which can then show progress and take Ctrl-C.
TICKS = 200_000


@inlined_kernel
def take_arrivals(state: State, order: Order, costs: Costs, progress: Progress, rules: Rules) -> bool:
    """Those that are due. True, and early, if a job has ended."""
    clock = state.clock[0]
    while clock["arrivals"] and state.arrivals[0]["key"] <= clock["now_s"] * (1 + INSTANT):
        item = state.arrivals[0]["item"]
        clock["arrivals"] = pop(state.arrivals, clock["arrivals"])
        if item >= 0:
            _arrive(state, progress, rules, item)
        elif _next_pass(state, order, costs, progress, ~item):
            return True
    return False


@inlined_kernel
def end_chunk(state: State, order: Order, costs: Costs, progress: Progress, index: int) -> None:
    clock, flow = state.clock[0], state.flows[index]
    flow["stage"], clock["changed"], transfer = HELD, True, flow["transfer"]
    clock["events"] += 1
    if state.tasks[transfer]["begun"] == state.tasks[transfer]["chunks"]:
        flow["transfer"] = NONE
        depth = finish(order, progress, transfer, clock["now_s"], int64(0))
        _follow(state, order, costs, progress, int64(flow["job"]), depth)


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
