"""What a scheduler tells the engine to do."""

import dataclasses
from collections.abc import Callable
from typing import Any

from commtrace.replay.engine.board import Board

# Long enough on the wire (0.7 ms at 400 Gb/s) to outweigh the latency of a collective across nodes.
USUAL_CHUNK_BYTES = 32 * 2**20


@dataclasses.dataclass(frozen=True)
class Policy:
    """Ordering, chunks, admission and compression touch only asynchronous transfers. Priority covers all of a job's."""

    summary: str
    # A kernel that sets each active job's `priority`, lowest first. It runs at every arrival and every chunk's end.
    rank: Callable[[Board], None] | None = None
    prioritised: bool = False  # Whether links are granted in that order too. Otherwise it only orders admission.
    weightings: tuple[str, ...] = ()  # Those that `rank` knows. The board gives the chosen one's index.
    weighting: str | None = None
    ordering: str = "recorded"  # Within a job: as "recorded" on its streams, or one at a time by "ready" or "need".
    chunk_bytes: int | None = None
    admission: str = "open"  # Under "exclusive", a chunk waits until no other job's is on its links.
    head_blocks: bool = False  # Whether a job that must wait holds up those behind it.
    rounds: bool = False  # Whether chunks start only while none is in flight.
    compression: bool = False  # Lossy, of every chunk that starts below the top priority.

    def settings(self) -> dict[str, Any]:
        """What a user can choose."""
        names = "ordering", "chunk_bytes", "admission", "weighting", "compression"
        return {name: getattr(self, name) for name in names}

    @property
    def within_job(self) -> str:
        """The order, in words."""
        return {
            "recorded": "as recorded",
            "ready": "in the order in which they become ready",
            "need": "by when their results are next needed, and in reverse issue order where that ties, "
            "as it does for gradient buckets",
        }[self.ordering]
