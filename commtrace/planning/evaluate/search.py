"""Deciding which candidates get a trial: all of them if the limit allows, or else those that an optimiser asks for."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from commtrace.planning.cost.bill import Biller
from commtrace.planning.evaluate.runner import Runner
from commtrace.planning.prune import rules
from commtrace.planning.prune.pruner import Pruner
from commtrace.planning.rank.goal import Goal
from commtrace.planning.space.candidate import SCHEDULER, Candidate, Key, key_of, label_of
from commtrace.planning.space.dimensions import Space
from commtrace.search import space as search
from commtrace.search.run import StopSearch, minimise

_UNORDERED = ("gpu", "fabric", "scale_up", "backend", "framework", "precision", SCHEDULER)
# After the goal, the rest of the trials go to the ends and the knee of the frontier.
_GOAL_SHARE = 0.7
_FRONTIER_GOALS = (Goal("time"), Goal("cost"), Goal("cost-time"))
_MAX_CANDIDATES_WALKED = 300_000
_RECOMPUTE_ORDER = {"none": 0, "selective": 1, "full": 2}
# For each dimension, a figure that is lower for the value that is usually faster.
_USUALLY_FASTER: dict[tuple[str, ...], Callable[[Candidate], Any]] = {
    ("micro_batch",): lambda values: -values.get("micro_batch", 0),
    ("zero",): lambda values: values.get("zero", 0),
    ("recompute", "recompute_layers"): lambda values: (
        _RECOMPUTE_ORDER.get(values.get("recompute", ""), 0),
        values.get("recompute_layers", math.inf),
    ),
}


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


def enumerate_within(pruner: Pruner, familiar: Sequence[Candidate], limit: int) -> list[Candidate] | None:
    """Every candidate worth a trial, or None if there are more than `limit` or too many to walk through."""
    walk = (candidate for _, candidate in pruner.walk())
    walked = itertools.chain(familiar, itertools.islice(walk, max(_MAX_CANDIDATES_WALKED, 100 * limit)))
    candidates = list(itertools.islice(distinct(walked), limit + 1))
    return candidates if len(candidates) <= limit and not list(itertools.islice(walk, 1)) else None


def run_unless_slower(
    candidates: Sequence[Candidate], succeed: Callable[[list[Candidate]], list[Candidate]], pruner: Pruner
) -> None:
    """Tries the likely fastest first, and skips a candidate once one that differs only in being faster has run.

    `succeed` runs trials and gives back the candidates that worked.
    """
    pending, succeeded = list(candidates), list[Candidate]()
    while pending:
        waiting = _outdone(pending, pending)
        succeeded += succeed([candidate for candidate in pending if key_of(candidate) not in waiting])
        pending = [candidate for candidate in pending if key_of(candidate) in waiting]
        skipped = _outdone(pending, succeeded)
        while skipped:  # A skipped candidate passes the verdict on.
            for key, change in skipped.items():
                pruner.prune(dict(sorted(key)), rules.SLOWER, f"the same with {change} ran, and is usually faster")
            succeeded += [candidate for candidate in pending if key_of(candidate) in skipped]
            pending = [candidate for candidate in pending if key_of(candidate) not in skipped]
            skipped = _outdone(pending, succeeded)


def _outdone(candidates: Sequence[Candidate], rivals: Sequence[Candidate]) -> dict[Key, str]:
    """The candidates for which a rival differs in one dimension only, and for the better, with that difference."""
    outdone = {}
    for names, rank in _USUALLY_FASTER.items():
        best = {_without(rival, names): rival for rival in sorted(rivals, key=rank, reverse=True)}
        for candidate in candidates:
            if (rival := best.get(_without(candidate, names))) and rank(rival) < rank(candidate):
                outdone[key_of(candidate)] = label_of({name: rival[name] for name in names if name in rival})
    return outdone


def _without(candidate: Candidate, names: Sequence[str]) -> Key:
    return frozenset(item for item in candidate.items() if item[0] not in names)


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
