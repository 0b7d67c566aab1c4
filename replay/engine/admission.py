"""From a scheduler's order to the chunks that start, and to their speeds."""

import numpy as np

from commtrace.replay.engine.board import TIE, Board, Records
from commtrace.replay.engine.compiling import inlined_kernel, int64
from commtrace.replay.engine.links import Links, Unsigned
from commtrace.replay.engine.sharing import share, take_all
from commtrace.replay.engine.state import HELD, LATENT, NONE, SENDING, Rules, State
from commtrace.replay.engine.streams import Costs

# As in the SwitchML-omnetpp simulator: a chunk shrinks to a quarter, at 44.5 four-byte elements per nanosecond.
COMPRESSED_SHARE = 0.25
COMPRESSOR_BYTES_PER_S = 4 * 44.52552017e9


@inlined_kernel
def _tied(one: float, other: float) -> bool:
    return one == other or abs(one - other) <= TIE * min(abs(one), abs(other))


@inlined_kernel
def sort_by_priority(jobs: Records, running: Unsigned) -> None:
    """An insertion sort, since the order changes little from one event to the next. Ties keep the jobs' own order."""
    for place in range(1, len(running)):
        job, hole = running[place], place
        priority = jobs[job]["priority"]
        while hole:
            ahead = running[hole - 1]
            if ahead < job if _tied(jobs[ahead]["priority"], priority) else jobs[ahead]["priority"] < priority:
                break
            running[hole], hole = ahead, hole - 1
        running[hole] = job


@inlined_kernel
def _chunk_share(state: State, transfer: int) -> float:
    task = state.tasks[transfer]
    share: float = min(task["chunk_share"], 1 - task["begun"] * task["chunk_share"])
    return share


@inlined_kernel
def start_chunk(state: State, costs: Costs, index: int, compressed: bool) -> None:
    flow = state.flows[index]
    task, way, part = state.tasks[flow["transfer"]], state.ways[flow["route"]], _chunk_share(state, flow["transfer"])
    task["begun"] += 1
    flow["stage"], flow["left_s"] = LATENT, part * costs.wire_s[flow["transfer"]]
    flow["rest_s"] = flow["rest_s"] - flow["left_s"] if task["begun"] < task["chunks"] else 0.0
    flow["on_wire_s"] = state.clock[0]["now_s"] + task["chunk_latency_s"]
    if compressed:
        flow["left_s"] *= COMPRESSED_SHARE
        flow["on_wire_s"] += part * task["size_bytes"] / COMPRESSOR_BYTES_PER_S
        state.runs[flow["job"]]["compressed_bytes"] += part * task["size_bytes"] * way["groups"]
    elif way["gpus"]:
        state.runs[flow["job"]]["plain_bytes"] += part * task["size_bytes"] * way["groups"]


@inlined_kernel
def _hold(links: Links, board: Board, route: int, job: int) -> None:
    for i in range(links.first[route], links.first[route + 1]):
        if links.link[i] < links.ports:
            board.holder[links.link[i]] = job


@inlined_kernel
def admit(state: State, costs: Costs, links: Links, board: Board, rules: Rules, running: Unsigned) -> None:
    """Starts every chunk that may start. Jobs are visited in order, and one that is admitted starts all its offers.

    An exclusive job needs its ports free of other jobs' chunks, and a chunk no larger than the last one admitted.
    """
    flows, holder, closed = state.flows, board.holder, False
    if rules.exclusive:
        holder[:] = NONE
    for index in range(state.clock[0]["flows"]):
        flow = flows[index]
        if flow["queue"] == NONE or not state.ways[flow["route"]]["gpus"]:
            if flow["stage"] == HELD:
                start_chunk(state, costs, index, False)
        elif flow["stage"] != HELD:
            closed |= rules.rounds
            if rules.exclusive:
                _hold(links, board, flow["route"], int64(flow["job"]))

    top, limit_bytes = np.nan, np.inf
    for job in running:
        if np.isnan(top) and state.runs[job]["active"]:
            top = board.jobs[job]["priority"]
        if closed or board.jobs[job]["waiting_since_s"] == np.inf:
            continue
        if rules.exclusive:
            index, free, largest_bytes = state.runs[job]["first_flow"], True, 0.0
            while index != NONE:
                transfer, route = flows[index]["transfer"], flows[index]["route"]
                if flows[index]["stage"] == HELD:
                    size_bytes = _chunk_share(state, transfer) * state.tasks[transfer]["size_bytes"]
                    largest_bytes = max(largest_bytes, size_bytes)
                    for i in range(links.first[route], links.first[route + 1]):
                        if links.link[i] < links.ports:
                            free &= holder[links.link[i]] == NONE or holder[links.link[i]] == job
                index = flows[index]["next"]
            if not free or (largest_bytes > limit_bytes * (1 + TIE) and not rules.head_blocks):
                closed = rules.head_blocks
                continue
            limit_bytes = largest_bytes
        board.jobs[job]["turns"] += 1
        index = state.runs[job]["first_flow"]
        while index != NONE:
            if flows[index]["stage"] == HELD:
                start_chunk(state, costs, index, rules.compression and not _tied(board.jobs[job]["priority"], top))
                if rules.exclusive:
                    _hold(links, board, flows[index]["route"], int64(job))
            index = flows[index]["next"]


@inlined_kernel
def grant(state: State, links: Links, jobs: Records, rules: Rules, running: Unsigned, capacity: Records) -> None:
    """Capacity goes in priority order, and is shared max-min among equals."""
    flows, count, full = state.flows, 0, int64(0)
    for link in range(links.links):
        capacity[link]["spare"] = 1.0
    for place, job in enumerate(running):
        index = state.runs[job]["first_flow"]
        while index != NONE:
            if flows[index]["stage"] == SENDING:
                state.rising[count], count = index, count + 1
            index = flows[index]["next"]
        last = place + 1 == len(running)
        if count and (
            last or (rules.prioritised and not _tied(jobs[job]["priority"], jobs[running[place + 1]]["priority"]))
        ):
            if count == 1:
                flow = flows[state.rising[0]]
                flow["speed"], full = take_all(links, flow["route"], capacity, full)
            else:
                share(links, flows, state.rising[:count], capacity)
            count = 0
