"""The one way in which an optimiser reaches the fitness: with a memory, a budget and a seed.

Optimisers are endless loops. The evaluator ends them by raising one of the signals below, which derive from
BaseException so that no library between the two can catch or rewrap them.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from commtrace.search.space import Move, Point, Space

# Infeasible points are free, so only this ends a search of a huge space that holds nothing else. It gives up on
# a space with one feasible point in 10,000 less than once in 20,000 draws (e^-10).
_MAX_INFEASIBLE_IN_A_ROW = 100_000
# An optimiser is stuck when it has asked only for known points for this many whole neighbourhoods.
_STALL_NEIGHBOURHOODS = 30


class Finished(BaseException):
    """The budget is spent, the target is reached, or there is nothing left to try."""


class Stalled(BaseException):
    """The optimiser keeps asking for points that are already known."""


class FitnessRaised(BaseException):
    def __init__(self, error: Exception) -> None:
        self.error = error


class Scored(NamedTuple):
    """Ordered by fitness. A failed or infeasible point scores infinity."""

    fitness: float
    point: Point


class Evaluator:
    """`fitness` gives None for an infeasible point, which is free, and infinity or NaN for a failed one, which is not.

    A known point is free too, unless the fitness is `noisy`: then every call draws again and counts.
    """

    def __init__(
        self,
        space: Space,
        fitness: Callable[[Point], float | None],
        budget: int,
        seed: int,
        noisy: bool = False,
        target: float = -math.inf,
    ) -> None:
        self.space, self.budget, self.noisy = space, budget, noisy
        self.rng = random.Random(seed)
        self.spent = 0
        self.draws: dict[Point, list[float]] = {}
        self.infeasible: set[Point] = set()
        self.moves_made: Counter[Move] = Counter()
        self.starts: list[Scored] = []  # Already scored; `fresh` hands them out first, from the end.
        self.recommended: Point | None = None  # Set by an optimiser that knows better than the lowest mean.
        self._fitness, self._target = fitness, target
        self._order = self._shuffled_points()
        self._repeats = self._infeasible_in_a_row = 0

    @property
    def exhausted(self) -> bool:
        return len(self.draws) + len(self.infeasible) == self.space.size

    def mean(self, point: Point) -> float:
        return fmean(self.draws[point])

    def best(self) -> Scored | None:
        points = self.draws if self.recommended is None else [self.recommended]
        best = min((Scored(self.mean(point), point) for point in points), key=lambda one: one.fitness, default=None)
        return best if best and best.fitness < math.inf else None

    def score(self, point: Point) -> Scored:
        if point in self.infeasible:
            return self._repeat(Scored(math.inf, point))
        if not self.noisy and point in self.draws:
            return self._repeat(Scored(self.draws[point][0], point))
        try:
            value = self._fitness(point)
        except Exception as error:
            raise FitnessRaised(error) from None
        return self._reject(point) if value is None else self._record(point, value)

    def fresh(self) -> Scored:
        """A feasible point to start from: one that the caller gave, or else a random one that is not yet known."""
        if self.starts:
            return self.starts.pop()
        while True:
            for point in self._order:
                if point not in self.infeasible and (point not in self.draws or (self.noisy and self.exhausted)):
                    scored = self.score(point)
                    if point in self.draws:
                        return scored
            self._order = self._shuffled_points()  # Only a noisy search outlasts its space.

    def _repeat(self, scored: Scored) -> Scored:
        self._repeats += 1
        if self._repeats > _STALL_NEIGHBOURHOODS * self.space.choices:
            self._repeats = 0
            raise Stalled
        return scored

    def _reject(self, point: Point) -> Scored:
        if self.draws.pop(point, None) and point == self.recommended:  # A noisy fitness may change its mind.
            self.recommended = None
        self.infeasible.add(point)
        self._infeasible_in_a_row += 1
        if self._infeasible_in_a_row >= _MAX_INFEASIBLE_IN_A_ROW or self._nothing_left():
            raise Finished
        return Scored(math.inf, point)

    def _record(self, point: Point, value: float) -> Scored:
        value = math.inf if math.isnan(value) else float(value)
        self.draws.setdefault(point, []).append(value)
        self.spent += 1
        self._repeats = self._infeasible_in_a_row = 0
        if self.spent >= self.budget or value <= self._target or self._nothing_left():
            raise Finished
        return Scored(value, point)

    def _nothing_left(self) -> bool:
        return self.exhausted and not (self.noisy and len(self.draws) > 1)

    def _shuffled_points(self) -> Iterator[Point]:
        """A Fisher-Yates shuffle that stores only its swaps, so that a space of billions costs nothing up front."""
        swapped: dict[int, int] = {}
        for last in range(self.space.size - 1, -1, -1):
            pick = self.rng.randint(0, last)
            index = swapped.get(pick, pick)
            swapped[pick] = swapped.pop(last, last)
            yield self.space.point_at(index)
