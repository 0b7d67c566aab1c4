"""Smallest effective bottleneck first, after Chowdhury et al., SIGCOMM 2014.

A collective moves on all its links at one rate, so its parts end together as Varys has them, and later jobs backfill.
"""

from commtrace.replay.engine.board import Board
from commtrace.replay.engine.compiling import bare_kernel
from commtrace.replay.engine.policy import Policy


@bare_kernel
def smallest_bottleneck_first(board: Board) -> None:
    for job in board.active:
        bottleneck_s = 0.0
        for i in range(board.first_port[job], board.first_port[job + 1]):
            bottleneck_s = max(bottleneck_s, board.demand_s[board.port[i], job])
        board.jobs[job]["priority"] = bottleneck_s


POLICY = Policy(
    "Links go first to the job with the least left to send on its busiest link.",
    rank=smallest_bottleneck_first,
    prioritised=True,
)
