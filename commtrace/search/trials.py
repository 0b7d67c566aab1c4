"""Repeated runs of one optimiser against a cache, which answers in place of a real fitness."""

import dataclasses
import math
import random
import statistics

from commtrace.search.cache import Cache
from commtrace.search.evaluator import Evaluator
from commtrace.search.optimisers import Optimiser
from commtrace.search.run import run_search
from commtrace.search.space import Point


@dataclasses.dataclass(frozen=True)
class Rules:
    """With `stochastic`, each call draws one of a point's samples. With `free_infeasible`, absent points are free."""

    runs: int
    seed: int
    stochastic: bool
    free_infeasible: bool


@dataclasses.dataclass(frozen=True)
class Trial:
    """Trials with different `purpose` share no random numbers."""

    cache: Cache
    optimiser: Optimiser
    budget: int
    rules: Rules
    purpose: str = "measure"


@dataclasses.dataclass(frozen=True)
class Outcome:
    """For each run, the optimum over the mean of the point that it returned (0 if none), and the budget it used."""

    fractions: list[float]
    evaluations: list[int]

    @property
    def mean_fraction(self) -> float:
        return statistics.fmean(self.fractions)


def run_trial(trial: Trial) -> Outcome:
    # Welch's test needs independent samples, so each optimiser and budget has its own seeds.
    seeds = random.Random(f"{trial.rules.seed} {trial.purpose} {trial.optimiser} {trial.budget}")
    runs = [_run(trial, seeds.getrandbits(64), seeds.getrandbits(64)) for _ in range(trial.rules.runs)]
    return Outcome([fraction for fraction, _ in runs], [spent for _, spent in runs])


def _run(trial: Trial, search_seed: int, noise_seed: int) -> tuple[float, int]:
    cache, rules = trial.cache, trial.rules
    noise = random.Random(noise_seed)
    absent = None if rules.free_infeasible else math.inf

    def fitness(point: Point) -> float | None:
        if rules.stochastic and point in cache.samples:
            return noise.choice(cache.samples[point])
        return cache.fitness.get(point, absent)

    # Stopping at the optimum cannot change a deterministic result. Under noise the search may still lose it again.
    target = -math.inf if rules.stochastic else cache.optimum
    search = Evaluator(cache.space, fitness, trial.budget, search_seed, rules.stochastic, target)
    run_search(search, trial.optimiser)
    best = search.best()
    return cache.optimum / cache.fitness[best.point] if best else 0.0, search.spent
