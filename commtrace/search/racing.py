"""Iterated racing: repeat measurements only for the candidates that noise cannot yet tell from the leader."""

import math
from statistics import variance

from scipy.special import stdtrit

from commtrace.search.evaluator import Evaluator
from commtrace.search.moves import mutated, valid_start, visit
from commtrace.search.space import Point


def racing(search: Evaluator, population: int, elites: int, max_draws: int, confidence: float) -> None:
    """Each race is between the survivors of the last one and mutations of them."""
    field = [valid_start(search).point for _ in range(population)]
    while True:
        ranked = _race(search, field, max_draws, confidence)[:elites] or [valid_start(search).point]
        search.recommended = ranked[0]
        parents = search.rng.choices(ranked, weights=range(len(ranked), 0, -1), k=population)
        children = [mutated(search, parent, search.rng.choice((1, 1, 2, 3))) for parent in parents]
        field = ranked + [visit(search, child).point for child in children]


def _race(search: Evaluator, field: list[Point], max_draws: int, confidence: float) -> list[Point]:
    """The field, best first."""
    running = _ranked(search, field)
    for draws in range(2, max_draws + 1) if search.noisy else ():
        running = _contenders(search, running, confidence)
        if len(running) < 2:
            break
        for point in running:
            if len(search.draws[point]) < draws:
                search.score(point)
        running = _ranked(search, running)
    return _ranked(search, field)


def _ranked(search: Evaluator, points: list[Point]) -> list[Point]:
    valid = [point for point in dict.fromkeys(points) if point in search.draws and search.mean(point) < math.inf]
    return sorted(valid, key=search.mean)


def _contenders(search: Evaluator, ranked: list[Point], confidence: float) -> list[Point]:
    """Those that a one-sided t-test does not put behind the leader, with one relative noise pooled over all points."""
    squares, freedom = 0.0, 0
    for point, draws in search.draws.items():
        if len(draws) > 1 and 0 < abs(mean := search.mean(point)) < math.inf:
            squares += (len(draws) - 1) * variance(draws) / mean**2
            freedom += len(draws) - 1
    if not freedom or not ranked:
        return ranked[: max(2, len(ranked) // 2)]  # The noise is not known yet; the better half will show it.
    leader = ranked[0]
    margin = float(stdtrit(freedom, confidence)) * math.sqrt(squares / freedom) * abs(search.mean(leader))

    def close(point: Point) -> bool:
        error = math.sqrt(1 / len(search.draws[point]) + 1 / len(search.draws[leader]))
        return search.mean(point) - search.mean(leader) <= margin * error

    return [point for point in ranked if close(point)]
