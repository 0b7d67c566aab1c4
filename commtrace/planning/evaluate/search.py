"""Deciding which candidates get a trial: all of them if the limit allows, or else those that an optimiser asks for."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from commtrace.planning.cost.bill import Biller
from commtrace.planning.evaluate.runner import Runner
from commtrace.planning.prune.pruner import Pruner
from commtrace.planning.rank.goal import Goal
from commtrace.planning.space.candidate import SCHEDULER, Candidate, Key, key_of
from commtrace.planning.space.dimensions import Space
from commtrace.search import space as search
from commtrace.search.run import StopSearch, minimise

_UNORDERED = ("gpu", "fabric", "scale_up", "backend", "framework", "precision", SCHEDULER)
# After the goal, the rest of the trials go to the ends and the knee of the frontier.
_GOAL_SHARE = 0.7
_FRONTIER_GOALS = (Goal("time"), Goal("cost"), Goal("cost-time"))


def search_space(space: Space) -> search.Space:
    return search.Space(
        [search.Dimension(name, values, name not in _UNORDERED) for name, values in space.dimensions.items()]
    )


def distinct(candidates: Iterable[Candidate | None]) -> Iterator[Candidate]:
    seen: set[Key] = set()
    for candidate in filter(None, candidates):
        if (key := key_of(candidate)) not in seen:
            seen.add(key)
            yield candidate


def points_of(pruner: Pruner, most: int) -> list[Candidate] | None:
    """Those that no rule objects to, with their memory unchecked. None if there are too many to walk through."""
    walked = list(itertools.islice(pruner.walk(), most + 1))
    return [point for point, is_open in walked if is_open] if len(walked) <= most else None


class Optimisation:
    """Searches for the goal, and then, from the best points so far, for the frontier."""

    def __init__(self, space: Space, pruner: Pruner, runner: Runner, biller: Biller) -> None:
        self._space, self._pruner, self._runner, self._biller = search_space(space), pruner, runner, biller
        self._tried: dict[Key, Candidate | None] = {}  # By point of the space.

    def run(self, goal: Goal, start: Candidate, algorithm: str | None, seed: int) -> str:
        """Gives the name of the optimiser that looked for the goal."""
        name = self._search(goal, math.ceil(self._runner.left * _GOAL_SHARE), [start], algorithm, seed)
        others = [other for other in _FRONTIER_GOALS if other != goal]
        for index, other in enumerate([*others, goal]):
            if (budget := math.ceil(self._runner.left / max(1, len(others) - index))) and not self._runner.out_of_time:
                fitness = {point: self._fitness(other, tried) for point, tried in self._tried.items() if tried}
                best = [dict(min(fitness, key=fitness.__getitem__))] if fitness else []
                self._search(other, budget, best, algorithm, seed + index + 1)
        return name

    def _search(self, goal: Goal, budget: int, starts: Sequence[Candidate], algorithm: str | None, seed: int) -> str:
        runner, left_after = self._runner, self._runner.left - budget

        def fitness(point: Candidate) -> float | None:
            if runner.left <= left_after or runner.out_of_time:
                raise StopSearch
            if (key := key_of(point)) not in self._tried:
                self._tried[key] = self._pruner.admit(point)
            candidate = self._tried[key]
            return self._fitness(goal, candidate) if candidate else None

        # The optimiser counts points that an earlier search has paid for, and the runner does not.
        return minimise(self._space, fitness, budget + len(runner.done), seed, algorithm, starts=starts).algorithm

    def _fitness(self, goal: Goal, candidate: Candidate) -> float:
        trial = self._runner.run_one(candidate)
        return math.inf if trial.refusal else goal.fitness(self._biller.plan(candidate, trial))
