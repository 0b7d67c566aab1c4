"""The steps that optimisers share: starting, mutating, getting out of infeasible ground and climbing."""

import math
from collections.abc import Iterator
from typing import Literal

from commtrace.search.evaluator import Evaluator, Scored
from commtrace.search.space import Move, Neighbours, Point, moved

Improvement = Literal["first", "best"]

# Repair ends with this many random tries at each distance. At 2% feasible, 60 blind tries succeed 7 times in 10.
_REPAIR_DISTANCES = (2, 3, 4)
_REPAIR_TRIES = 20


def valid_start(search: Evaluator) -> Scored:
    """Failed points lie in plateaus, where a new draw is a better bet than a neighbour."""
    while (start := search.fresh()).fitness == math.inf:
        pass
    return start


def mutated(search: Evaluator, point: Point, times: int, keep_axis: int | None = None) -> Point:
    """Each mutation gives one random dimension another value."""
    axes = [axis for axis in search.space.free_axes if axis != keep_axis]
    positions = list(point)
    for axis in search.rng.choices(axes, k=times) if axes else ():
        length = search.space.shape[axis]
        positions[axis] = (positions[axis] + search.rng.randrange(1, length)) % length
    return tuple(positions)


def mutation_count(search: Evaluator, strength: float) -> int:
    return max(1, math.floor(strength * search.space.choices))


def visit(search: Evaluator, point: Point, keep_axis: int | None = None) -> Scored:
    """Scores `point` or, if it is infeasible, a feasible one close by that agrees with it on `keep_axis`.

    Constraints tie dimensions together: often one can change only if another gives way.
    """
    scored = search.score(point)
    if point in search.infeasible:
        for other in _surroundings(search, point, keep_axis):
            if other not in search.infeasible:
                repaired = search.score(other)
                if other not in search.infeasible:
                    return repaired
    return scored


def _surroundings(search: Evaluator, point: Point, keep_axis: int | None) -> Iterator[Point]:
    moves = [move for move in _shuffled_moves(search, point, "hamming") if move[0] != keep_axis]
    for move in sorted(moves, key=lambda move: search.space.distance(point, move)):
        yield moved(point, move)
    for distance in _REPAIR_DISTANCES:
        for _ in range(_REPAIR_TRIES):
            yield mutated(search, point, distance, keep_axis)


def _shuffled_moves(search: Evaluator, point: Point, neighbours: Neighbours) -> list[Move]:
    moves = search.space.moves(point, neighbours)
    search.rng.shuffle(moves)
    return moves


def neighbourhood(search: Evaluator, point: Point, neighbours: Neighbours) -> Iterator[Scored]:
    """Scores the neighbours one by one, and then repairs those that were infeasible.

    Short moves go first, and then those made least often: what did not help a step ago seldom helps now.
    """

    def priority(move: Move) -> tuple[bool, int]:
        return search.space.distance(point, move) > 1, search.moves_made[move]

    blocked = []
    for move in sorted(_shuffled_moves(search, point, neighbours), key=priority):
        search.moves_made[move] += 1
        scored = search.score(moved(point, move))
        if scored.point in search.infeasible:
            blocked.append((scored.point, move[0]))
        else:
            yield scored
    for neighbour, axis in blocked:
        yield visit(search, neighbour, keep_axis=axis)


def choose(candidates: Iterator[Scored], to_beat: float, improvement: Improvement) -> Scored | None:
    """The best of the candidates or, with `first`, the first that beats `to_beat` if one does."""
    best = None
    for candidate in candidates:
        if best is None or candidate.fitness < best.fitness:
            best = candidate
        if improvement == "first" and best.fitness < to_beat:
            break
    return best


def climb(search: Evaluator, here: Scored, neighbours: Neighbours, improvement: Improvement) -> Scored:
    """Moves to better neighbours until there is none."""
    while True:
        step = choose(neighbourhood(search, here.point, neighbours), here.fitness, improvement)
        if step is None or step.fitness >= here.fitness:
            return here
        here = step
