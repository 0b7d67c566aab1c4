"""Optimisers that hold one point at a time."""

import collections
import math

from commtrace.search.evaluator import Evaluator, Scored
from commtrace.search.moves import (
    Improvement,
    choose,
    climb,
    mutated,
    mutation_count,
    neighbourhood,
    valid_start,
    visit,
)
from commtrace.search.space import Neighbours

# Annealing cools geometrically to this share of its first temperature as the budget runs out.
_FINAL_TEMPERATURE_SHARE = 0.01


def random_sampling(search: Evaluator) -> None:
    while True:
        search.fresh()


def multi_start(search: Evaluator, neighbours: Neighbours, improvement: Improvement) -> None:
    while True:
        climb(search, valid_start(search), neighbours, improvement)


def iterated(
    search: Evaluator, neighbours: Neighbours, improvement: Improvement, mutation: float, patience: int
) -> None:
    """Kicks the best local minimum and climbs again; starts afresh after `patience` rounds without gain."""
    while True:
        best = climb(search, valid_start(search), neighbours, improvement)
        rounds_left = patience
        while rounds_left:
            found = climb(search, _kicked(search, best, mutation), neighbours, improvement)
            best, rounds_left = (found, patience) if found.fitness < best.fitness else (best, rounds_left - 1)


def tabu(search: Evaluator, neighbours: Neighbours, improvement: Improvement, tenure: int) -> None:
    """Always moves, even uphill, but never to one of the last `tenure` points."""
    here = valid_start(search)
    recent = collections.deque([here.point], maxlen=tenure)
    while True:
        allowed = (one for one in neighbourhood(search, here.point, neighbours) if one.point not in recent)
        step = choose(allowed, here.fitness, improvement)
        here = step if step and step.fitness < math.inf else valid_start(search)
        recent.append(here.point)


def annealing(search: Evaluator, neighbours: Neighbours, mutation: float, temperature: float) -> None:
    """Kicks and climbs, and takes a worse minimum with probability exp(-loss / T). The loss is relative."""
    here = climb(search, valid_start(search), neighbours, "first")
    while True:
        found = climb(search, _kicked(search, here, mutation), neighbours, "first")
        cooled = temperature * _FINAL_TEMPERATURE_SHARE ** (search.spent / search.budget)
        if found.fitness - here.fitness <= abs(here.fitness) * cooled * search.rng.expovariate(1.0):
            here = found


def _kicked(search: Evaluator, here: Scored, mutation: float) -> Scored:
    # One mutation would land on a neighbour, from which the climb leads straight back.
    times = max(2, mutation_count(search, mutation))
    while (kicked := visit(search, mutated(search, here.point, times))).fitness == math.inf:
        pass
    return kicked
