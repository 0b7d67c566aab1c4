"""One search, from a space and a fitness to the best configuration found."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from commtrace.runtime.errors import UsageError
from commtrace.search.evaluator import Evaluator, Finished, FitnessRaised, Stalled
from commtrace.search.optimisers import Optimiser, default_optimiser, find_optimiser
from commtrace.search.space import Point, Space


class StopSearch(Exception):
    """A fitness raises this, as when its time is up, to end the search with the best found so far."""


@dataclasses.dataclass(frozen=True)
class Found:
    """`best` and `fitness` are None if no valid point was found. `exact` says that every point was looked at."""

    best: dict[str, Any] | None
    fitness: float | None
    algorithm: str
    evaluations: int
    infeasible: int
    exact: bool


def minimise(
    space: Space,
    fitness: Callable[[dict[str, Any]], float | None],
    budget: int,
    seed: int = 0,
    algorithm: str | None = None,
    *,
    starts: Iterable[Mapping[str, Any]] = (),
    noisy: bool = False,
) -> Found:
    """Looks for the configuration of the lowest fitness, in at most `budget` evaluations.

    `fitness` takes a value for each dimension, by name. It gives None for an infeasible configuration, which costs no
    budget, and infinity for one that was tried and failed, which does. Unless it is `noisy`, it is asked about each
    configuration once. Whatever it raises, but for StopSearch, reaches the caller unchanged.
    `starts` are tried first; those that lie outside the space are left out.
    """
    if budget < 1:
        raise UsageError(f"a budget of {budget} allows no evaluation; give 1 or more")
    optimiser = find_optimiser(algorithm or default_optimiser(budget, noisy))
    search = Evaluator(space, lambda point: fitness(space.configuration(point)), budget, seed, noisy)
    run_search(search, optimiser, [point for point in map(space.locate, starts) if point is not None])
    best = search.best()
    return Found(
        best=space.configuration(best.point) if best else None,
        fitness=best.fitness if best else None,
        algorithm=str(optimiser),
        evaluations=search.spent,
        infeasible=len(search.infeasible),
        exact=search.exhausted and not noisy,
    )


def run_search(search: Evaluator, optimiser: Optimiser, starts: Iterable[Point] = ()) -> None:
    try:
        scored = map(search.score, dict.fromkeys(starts))
        search.starts = sorted((start for start in scored if start.fitness < math.inf), reverse=True)
        _restart_until_finished(search, optimiser)
    except Finished:
        return
    except FitnessRaised as raised:
        error = raised.error
    if not isinstance(error, StopSearch):
        raise error  # Outside the handler, so that the signal does not show up as its context.


def _restart_until_finished(search: Evaluator, optimiser: Optimiser) -> None:
    """Random draws separate the rounds, and double after each that found little new, so every search ends."""
    draws = 1
    while True:
        spent = search.spent
        with contextlib.suppress(Stalled):
            optimiser.run(search)
        draws = 1 if search.spent - spent > search.space.choices else 2 * draws
        for _ in range(draws):
            search.fresh()
