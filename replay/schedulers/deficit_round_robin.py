"""Turns by credit. A turn costs one credit whatever its chunk's size, and a job that joins gets the most there is."""

import numpy as np

from commtrace.replay.engine.board import Board
from commtrace.replay.engine.compiling import bare_kernel
from commtrace.replay.engine.policy import USUAL_CHUNK_BYTES, Policy


@bare_kernel
def most_credit_first(board: Board) -> None:
    """A job's `note` is the credit that it has been granted."""
    most = -np.inf
    for job in board.active:
        if not board.jobs[job]["joined"]:
            most = max(most, board.jobs[job]["note"] - board.jobs[job]["turns"])
    for job in board.active:
        state = board.jobs[job]
        if state["joined"]:
            state["note"] = state["turns"] + (most if most > -np.inf else 0.0)
        # Credits are whole numbers, so the fraction only breaks ties, for the later job.
        state["priority"] = state["turns"] - state["note"] - job / len(board.jobs)


POLICY = Policy(
    "Jobs take turns by credit, in rounds of one chunk each, and have their links to themselves.",
    rank=most_credit_first,
    ordering="need",
    chunk_bytes=USUAL_CHUNK_BYTES,
    admission="exclusive",
    rounds=True,
)
