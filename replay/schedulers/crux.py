"""GPU intensity, after Cao et al., SIGCOMM 2024: a step's work over the time that it needs on its busiest link.

Work is counted in GPU seconds of compute, since many logs give no FLOPs. Crux's path selection, its per-job
correction and its merging of priorities into a few hardware classes are not modelled.
"""

from commtrace.replay.engine.board import Board
from commtrace.replay.engine.compiling import bare_kernel
from commtrace.replay.engine.policy import Policy


@bare_kernel
def most_intense_first(board: Board) -> None:
    for job in board.active:
        state = board.jobs[job]
        state["priority"] = -state["compute_gpu_s"] / state["bottleneck_s"] if state["bottleneck_s"] else 0.0


POLICY = Policy(
    "Links go first to the job that computes most for each second of network that it needs.",
    rank=most_intense_first,
    prioritised=True,
)
