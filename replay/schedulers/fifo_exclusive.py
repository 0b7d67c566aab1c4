from commtrace.replay.engine.board import Board
from commtrace.replay.engine.compiling import bare_kernel
from commtrace.replay.engine.policy import Policy


@bare_kernel
def longest_waiting_first(board: Board) -> None:
    for job in board.active:
        board.jobs[job]["priority"] = board.jobs[job]["waiting_since_s"]


POLICY = Policy(
    "One queue for the cluster. Its head starts once its links are idle, and blocks the rest.",
    rank=longest_waiting_first,
    ordering="ready",
    admission="exclusive",
    head_blocks=True,
)
