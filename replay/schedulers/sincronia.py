"""Sincronia, after Agarwal et al., SIGCOMM 2018: the BSSI order across jobs, remade at each arrival and chunk end."""

import numpy as np

from commtrace.replay.engine.board import TIE, Board
from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel, int64
from commtrace.replay.engine.policy import USUAL_CHUNK_BYTES, Policy
from commtrace.replay.schedulers._options import WEIGHTINGS
from commtrace.replay.workload import Floats

_MORE, _LESS, _LAYER, _IDLE = map(WEIGHTINGS.index, ("remaining-more", "remaining-less", "layer", "idle"))
_INDEX_BITS = 2**23 - 1  # The low bits of a float64, below about TIE.


@inlined_kernel
def _largest(values: Floats, first: bool) -> int:
    """The first or the last index of the largest value, which must be positive.

    Such floats sort as their bits do. With the index in place of the low bits, one vectorised max finds it.
    """
    bits, flip, best = values.view(np.int64), _INDEX_BITS * first, 0
    for index in range(len(bits)):
        best = max(best, (bits[index] + _INDEX_BITS // 2) & ~_INDEX_BITS | index ^ flip)
    return best & _INDEX_BITS ^ flip


@inlined_kernel
def _select_and_scale(demand_s: Floats, weight: Floats, score: Floats) -> int:
    """The job with the least weight for its demand on one port. Jobs already placed weigh infinitely much.

    The loops are dense and free of branches, since mispredictions would cost more than the idle entries do.
    """
    for job in range(len(score)):
        score[job] = demand_s[job] / weight[job] if demand_s[job] > 0 else 0.0
    last = _largest(score, False)
    if not score[last]:
        return last
    ratio = weight[last] / demand_s[last]
    for job in range(len(score)):
        scaled = weight[job] - ratio * demand_s[job]
        weight[job] = scaled if scaled >= TIE * weight[job] else 0.0
    return last


@bare_kernel
def bssi(board: Board) -> None:
    """Bottleneck, select, scale, iterate: fills the order from its end. A job's `note` is its weight.

    Ties go to the lowest port, and put the latest job last. Jobs with nothing left to send share the first place.
    """
    total_s, low, high = board.total_s, len(board.jobs), 0
    for job in board.active:
        board.jobs[job]["priority"], board.job_scratch[0, job] = 0.0, board.jobs[job]["note"]
        low, high = min(low, int64(job)), max(high, int64(job) + 1)
    weight, score, place = board.job_scratch[0][low:high], board.job_scratch[1][low:high], len(board.active)
    while place and len(total_s):
        bottleneck = _largest(total_s, True)
        if bottleneck >= len(total_s) or total_s[bottleneck] <= 0:
            return
        last = int64(board.sole_user[bottleneck])
        if last < 0:
            last = low + _select_and_scale(board.demand_s[bottleneck][low:high], weight, score)
        if board.jobs[last]["priority"] or not board.demand_s[bottleneck, last]:
            total_s[bottleneck] = 0.0  # Only rounding was left on it.
            continue
        board.jobs[last]["priority"], place = place, place - 1
        weight[last - low] = np.inf
        for i in range(board.first_port[last], board.first_port[last + 1]):
            total_s[board.port[i]] -= board.demand_s[board.port[i], last]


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
    "The job that loads the busiest link most goes last. Each sends what it needs earliest first, a chunk at a time.",
    rank=weighted_bssi,
    prioritised=True,
    ordering="need",
    chunk_bytes=USUAL_CHUNK_BYTES,
    weightings=WEIGHTINGS,
    weighting="none",
)
