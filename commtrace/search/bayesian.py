"""Bayesian search with Optuna's tree-structured Parzen estimator."""

import math
import warnings

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from commtrace.search.evaluator import Evaluator, Scored
from commtrace.search.moves import visit


def bayesian(search: Evaluator, startup: int) -> None:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        _study(search, startup)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _study(search: Evaluator, startup: int) -> None:
    space = search.space
    distributions: dict[str, BaseDistribution] = {
        dimension.name: IntDistribution(0, length - 1) if dimension.ordered else CategoricalDistribution(range(length))
        for dimension, length in zip(space.dimensions, space.shape, strict=True)
    }
    with warnings.catch_warnings(action="ignore"):  # Optuna 4 calls the multivariate model experimental.
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=True, seed=search.rng.getrandbits(32))
    study = optuna.create_study(sampler=sampler)

    def learn(scored: Scored) -> None:
        params = dict(zip(space.names, scored.point, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=scored.fitness))

    for _ in range(startup):
        learn(search.fresh())
    while True:
        trial = study.ask(distributions)
        point = tuple(trial.params[name] for name in space.names)
        spent = search.spent
        scored = visit(search, point)
        study.tell(trial, scored.fitness if scored.point == point else math.inf)
        if search.spent == spent:
            learn(search.fresh())  # The model has settled on known ground, and asking it again is slow.
        elif scored.point != point:
            learn(scored)
