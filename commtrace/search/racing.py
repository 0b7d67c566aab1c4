"""Iterated racing: repeat measurements only for the candidates that noise cannot yet tell from the leader."""

import math

from scipy.special import stdtrit

from commtrace.search.evaluator import Evaluator
from commtrace.search.moves import mutated, valid_start, visit
from commtrace.search.space import Point


def racing(search: Evaluator, population: int, elites: int, rounds: int, confidence: float) -> None:
    """Each race is between the survivors of the last one, their mutations, the best on record and a newcomer."""
    field = [valid_start(search).point for _ in range(population)]
    while True:
        survivors = _race(search, field, rounds, confidence)[:elites] or [valid_start(search).point]
        search.recommended = survivors[0] if search.noisy else None
        parents = search.rng.choices(survivors, weights=range(len(survivors), 0, -1), k=population)
        children = [mutated(search, parent, search.rng.choice((1, 1, 2, 3))) for parent in parents]
        field = survivors + _ranked(search, list(search.draws))[:elites]
        field += [visit(search, child).point for child in children if child not in search.draws]
        field.append(search.fresh().point)


def _race(search: Evaluator, field: list[Point], rounds: int, confidence: float) -> list[Point]:
    """Those still running at the end, best first. A round measures each of them once more."""
    running = _ranked(search, field)
    for _ in range(rounds if search.noisy else 0):
        contenders = _contenders(search, running, confidence)
        if len(contenders) < 2 and all(len(search.draws[point]) > 1 for point in contenders):
            break
        running = _ranked(search, [search.score(point).point for point in contenders])
    return running


def _ranked(search: Evaluator, points: list[Point]) -> list[Point]:
    valid = [point for point in dict.fromkeys(points) if point in search.draws and search.mean(point) < math.inf]
    return sorted(valid, key=search.mean)


def _contenders(search: Evaluator, ranked: list[Point], confidence: float) -> list[Point]:
    """Those that a one-sided t-test does not put behind the leader, with one relative noise pooled over all points."""
    squares, freedom = 0.0, 0
    for point, draws in search.draws.items():
        if len(draws) > 1 and 0 < abs(mean := search.mean(point)) < math.inf:
            squares += sum((draw / mean - 1) ** 2 for draw in draws)
            freedom += len(draws) - 1
    if not freedom or not ranked:
        return ranked[: max(2, len(ranked) // 2)]  # The noise is not known yet; the better half will show it.
    leader = ranked[0]
    margin = float(stdtrit(freedom, confidence)) * math.sqrt(squares / freedom) * abs(search.mean(leader))

    def close(point: Point) -> bool:
        error = math.sqrt(1 / len(search.draws[point]) + 1 / len(search.draws[leader]))
        return search.mean(point) - search.mean(leader) <= margin * error

    return [point for point in ranked if close(point)]
