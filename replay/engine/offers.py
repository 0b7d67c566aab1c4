"""What each job offers to send next, summed up for the scheduler."""

import numpy as np

from commtrace.replay.engine.board import TIE, Board
from commtrace.replay.engine.compiling import inlined_kernel, int64
from commtrace.replay.engine.heap import pop, push
from commtrace.replay.engine.links import Links, Unsigned
from commtrace.replay.engine.order import END, Order
from commtrace.replay.engine.state import HELD, NONE, Rules, State
from commtrace.replay.engine.streams import Costs, Progress
from commtrace.replay.workload import NO_TRANSFER


@inlined_kernel
def enqueue(state: State, progress: Progress, rules: Rules, transfer: int) -> None:
    queue = state.queues[state.tasks[transfer]["queue"]]
    key = state.tasks[transfer]["need"] if rules.by_need else progress.met_s[transfer]
    queue["size"] = push(state.queued[queue["first"] :], queue["size"], key, transfer)


@inlined_kernel
def choose_offers(state: State, costs: Costs, progress: Progress, rules: Rules) -> None:
    """Gives each queue between chunks its most urgent transfer, and drops the flows that have nothing left."""
    clock, flows = state.clock[0], state.flows
    for index in range(clock["flows"] - 1, -1, -1):
        flow = flows[index]
        if flow["stage"] != HELD:
            continue
        if flow["queue"] != NONE:
            queue = state.queues[flow["queue"]]
            if queue["size"]:
                heap, offered = state.queued[queue["first"] :], flow["transfer"]
                if offered != NONE:
                    key = state.tasks[offered]["need"] if rules.by_need else progress.met_s[offered]
                    if key < heap[0]["key"]:
                        continue
                    enqueue(state, progress, rules, offered)
                flow["transfer"] = heap[0]["item"]
                queue["size"] = pop(heap, queue["size"])
            queue["offering"] = flow["transfer"] != NONE
        if flow["transfer"] == NONE:
            clock["flows"] -= 1
            flows[index] = flows[clock["flows"]]
        else:
            task = state.tasks[flow["transfer"]]
            flow["route"] = costs.route[flow["transfer"]]
            flow["rest_s"] = costs.wire_s[flow["transfer"]] * (1 - task["begun"] * task["chunk_share"])


@inlined_kernel
def tally(state: State, costs: Costs, progress: Progress, links: Links, board: Board, running: Unsigned) -> int:
    """Fills the board, chains each job's flows, and gives the number of active jobs."""
    board.total_s[:] = 0.0
    for i in range(len(board.port)):
        board.demand_s[board.port[i], board.user[i]] = 0.0
    for job in running:
        offer, state.runs[job]["first_flow"] = board.jobs[job], NONE
        offer["left_s"], offer["whole_s"], offer["depth"], offer["waiting_since_s"] = 0.0, 0.0, np.inf, np.inf
    for index in range(state.clock[0]["flows"]):
        flow = state.flows[index]
        job, transfer, route = flow["job"], flow["transfer"], flow["route"]
        flow["next"], state.runs[job]["first_flow"] = state.runs[job]["first_flow"], index
        gpus = state.ways[route]["gpus"]
        if gpus:
            offer, left_s = board.jobs[job], flow["left_s"] + flow["rest_s"]
            offer["left_s"] += gpus * left_s
            offer["whole_s"] += gpus * costs.wire_s[transfer]
            offer["depth"] = min(offer["depth"], state.tasks[transfer]["depth"])
            if flow["stage"] == HELD and flow["queue"] != NONE:
                offer["waiting_since_s"] = min(offer["waiting_since_s"], progress.met_s[transfer])
            for i in range(links.first[route], links.first[route + 1]):
                if links.link[i] < links.ports:
                    board.demand_s[links.link[i], job] += left_s * links.load[i]
                    board.total_s[links.link[i]] += left_s * links.load[i]
    count = 0
    for job in running:
        active = board.jobs[job]["depth"] < np.inf
        board.jobs[job]["joined"], state.runs[job]["active"] = not state.runs[job]["active"], active
        if active:
            board.active[count], count = job, count + 1
    return count


@inlined_kernel
def tally_idle(state: State, order: Order, costs: Costs, progress: Progress, board: Board) -> None:
    now_s = state.clock[0]["now_s"]
    for job in board.active:
        idle_gpu_s = 0.0
        for index in range(state.runs[job]["first_watch"], state.runs[job]["end_watch"]):
            watch = state.watches[index]
            op = watch["op"]
            while op != END and progress.end_s[op] <= now_s:
                if costs.transfer[op] == NO_TRANSFER and costs.duration_s[op] > 0:
                    watch["busy_until_s"] = progress.end_s[op]
                op = int64(order.next_in_stream[op])
            watch["op"] = op
            local = op != END and costs.transfer[op] == NO_TRANSFER
            if not (local and progress.start_s[op] <= now_s * (1 + TIE) and now_s < progress.end_s[op]):
                idle_gpu_s += watch["gpus"] * (now_s - watch["busy_until_s"])
        board.jobs[job]["idle_gpu_s"] = idle_gpu_s
