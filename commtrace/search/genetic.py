"""Optimisers that breed a population."""

from collections.abc import Callable
from typing import Literal

from commtrace.search.evaluator import Evaluator, Scored
from commtrace.search.moves import climb, mutated, mutation_count, valid_start, visit
from commtrace.search.space import Neighbours, Point

Crossover = Literal["one-point", "two-point", "uniform"]


def genetic(search: Evaluator, population: int, tournament: int, crossover: Crossover, mutation: float) -> None:
    _evolve(search, population, tournament, crossover, mutation, lambda child: child)


def genetic_local(
    search: Evaluator, population: int, tournament: int, crossover: Crossover, mutation: float, neighbours: Neighbours
) -> None:
    """Every member climbs to a local minimum before it joins the population."""
    _evolve(search, population, tournament, crossover, mutation, lambda one: climb(search, one, neighbours, "first"))


def _evolve(
    search: Evaluator,
    population: int,
    tournament: int,
    crossover: Crossover,
    mutation: float,
    improve: Callable[[Scored], Scored],
) -> None:
    members = [improve(valid_start(search)) for _ in range(population)]

    def parent() -> Point:
        return min(search.rng.choices(members, k=tournament)).point

    while True:
        children = []
        for _ in range(population):
            genes = _crossed(search, parent(), parent(), crossover)
            children.append(improve(visit(search, mutated(search, genes, mutation_count(search, mutation)))))
        # Ranking by the mean of all draws lets a later draw correct a lucky one.
        points = {one.point for one in members + children if one.point in search.draws}
        members = sorted(Scored(search.mean(point), point) for point in points)[:population] or [valid_start(search)]


def _crossed(search: Evaluator, mother: Point, father: Point, crossover: Crossover) -> Point:
    axes = search.space.free_axes
    if crossover == "uniform":
        from_father = [axis for axis in axes if search.rng.random() < 0.5]
    elif crossover == "one-point":
        from_father = list(axes[search.rng.randrange(len(axes)) :])
    else:
        first, last = sorted(search.rng.sample(range(len(axes) + 1), 2))
        from_father = list(axes[first:last])
    return tuple(father[axis] if axis in from_father else at for axis, at in enumerate(mother))
