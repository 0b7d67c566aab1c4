"""What the stragglers cost a job without a pipeline: with its ranks all alike, the mean rank's waiting would go.

It has the measures of `recovery`, and needs no replay.
"""

import statistics
from collections.abc import Collection, Mapping

from commtrace.analysis.results import Parts


class Waits:
    free_speedup = None

    def __init__(self, step_s: float, parts_by_rank: Mapping[int, Parts]) -> None:
        self._step_s = step_s
        self._waiting_s = {rank: parts.waiting_s or 0.0 for rank, parts in parts_by_rank.items()}
        # Compute is shared out evenly, but a pause on one host is not work that the others must take on.
        idle_s = [parts.idle_s or 0.0 for parts in parts_by_rank.values()]
        paused_s = max(0.0, statistics.fmean(idle_s) - statistics.median_low(idle_s))
        self._ideal_s = step_s - statistics.fmean(self._waiting_s.values()) - paused_s

    @property
    def slowdown(self) -> float | None:
        return self._step_s / self._ideal_s if self._ideal_s > 0 else None

    def slowdown_from(self, ranks: Collection[int]) -> float | None:
        """If the others never held these ranks up."""
        own_s = self._step_s - min(self._waiting_s.get(rank, self._step_s) for rank in ranks)
        return max(1.0, own_s / self._ideal_s) if self._ideal_s > 0 else None

    @property
    def passing_slowdown(self) -> float:
        """What even the slowest rank waits is due to ranks' differing from one step to the next."""
        own_s = self._step_s - min(self._waiting_s.values())
        return self._step_s / own_s if own_s > 0 else 1.0
