"""Sincronia, after Agarwal et al., SIGCOMM 2018: the BSSI order across jobs, remade at each arrival and chunk end."""

import numpy as np

from commtrace.replay.engine.board import TIE, Board
from commtrace.replay.engine.compiling import bare_kernel
from commtrace.replay.engine.policy import USUAL_CHUNK_BYTES, Policy
from commtrace.replay.schedulers._options import WEIGHTINGS

_MORE, _LESS, _LAYER, _IDLE = map(WEIGHTINGS.index, ("remaining-more", "remaining-less", "layer", "idle"))


@bare_kernel
def bssi(board: Board) -> None:
    """Bottleneck, select, scale, iterate: fills the order from its end. A job's `note` is its weight, and is used up.

    Ties go to the lowest port, and put the latest job last. Jobs with nothing left to send share the first place.
    """
    jobs, total_s, demand_s = board.jobs, board.port_scratch, board.demand_s
    total_s[:] = 0.0
    for job in board.active:
        jobs[job]["priority"] = 0.0
        for i in range(board.first_port[job], board.first_port[job + 1]):
            total_s[board.port[i]] += demand_s[job, board.port[i]]
    place = len(board.active)
    while place:
        bottleneck, most_s = -1, 0.0
        for port in range(len(total_s)):
            if total_s[port] > most_s:
                bottleneck, most_s = port, total_s[port] * (1 + TIE)
        if bottleneck < 0:
            return
        users = board.user[board.first_user[bottleneck] : board.first_user[bottleneck + 1]]

        last, least = -1, np.inf
        for job in users:
            if demand_s[job, bottleneck] > 0 and jobs[job]["note"] <= least * demand_s[job, bottleneck] * (1 + TIE):
                last, least = job, jobs[job]["note"] / demand_s[job, bottleneck]
        if last < 0:
            total_s[bottleneck] = 0.0  # Only rounding was left on it.
            continue

        for job in users:
            scaled = jobs[job]["note"] - least * demand_s[job, bottleneck]
            jobs[job]["note"] = scaled if scaled > TIE * jobs[job]["note"] else 0.0
        jobs[last]["priority"], place = place, place - 1
        for i in range(board.first_port[last], board.first_port[last + 1]):
            total_s[board.port[i]] -= demand_s[last, board.port[i]]
            demand_s[last, board.port[i]] = 0.0


@bare_kernel
def weighted_bssi(board: Board) -> None:
    for job in board.active:
        state, weight = board.jobs[job], 1.0
        if board.weighting == _MORE:
            weight = state["left_s"] / state["whole_s"]
        elif board.weighting == _LESS:
            weight = 1 - state["left_s"] / state["whole_s"]
        elif board.weighting == _LAYER:
            weight = 1 - state["depth"]
        elif board.weighting == _IDLE:
            weight = state["idle_gpu_s"]
        state["note"] = weight if weight > TIE else 0.0
    bssi(board)


POLICY = Policy(
    "Links go to jobs in BSSI order. Each sends what it needs earliest first, one chunk at a time.",
    rank=weighted_bssi,
    prioritised=True,
    ordering="need",
    chunk_bytes=USUAL_CHUNK_BYTES,
    weightings=WEIGHTINGS,
    weighting="none",
)
