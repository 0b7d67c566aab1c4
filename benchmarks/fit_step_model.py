"""Fits the step model's constants to the published runs in measurements/.

A prediction is anchored to a measured step, so what matters most is how runs of one model differ. The loss is
therefore each run's log error about its family's mean, with a lighter term for the mean itself and a pull towards the
priors. It is robust, since a few published runs were disturbed.
"""

import functools
import math
import tomllib
from collections.abc import Sequence

import numpy as np
from measured_runs import MEASUREMENTS, Run, measured_runs, measured_what_ifs
from scipy.optimize import least_squares

from commtrace.hardware.catalog import load_catalog
from commtrace.replay.builders.contract import Setup
from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.compute.constants import Constants, fitted_constants
from commtrace.replay.engine import run as replay
from commtrace.runtime.executor import Executor
from commtrace.training.build import job_of

# How far runs differ from the model, in log step time: within a dense family, within an MoE's, and as a family.
DENSE_NOISE, MOE_NOISE, MEAN_ERROR = 0.03, 0.07, 0.15
ROUNDS, NUDGE = 4, 0.25
CARRIED = (0.85, 0.05)  # Its prior, and the prior's deviation.

_PRIORS = tomllib.loads((MEASUREMENTS / "step_priors.toml").read_text(encoding="utf-8"))
# Each constant's path, prior value, and prior deviation in log.
PARAMETERS = [
    (path, *prior)
    for name, entry in _PRIORS.items()
    for path, prior in ([((name,), entry)] if isinstance(entry, list) else [((name, k), v) for k, v in entry.items()])
]


def constants_at(deviations: Sequence[float], carried: float = 1.0) -> Constants:
    """`deviations` are from the priors, in their own standard deviations."""
    document = {"shapes": fitted_constants().shapes, "spreads": fitted_constants().spreads, "carried": carried}
    for (path, value, width), deviation in zip(PARAMETERS, deviations, strict=True):
        table = document.setdefault(path[0], {}) if len(path) == 2 else document
        table[path[-1]] = value * math.exp(width * deviation)
    return Constants(**document)


@functools.cache
def timed_runs() -> list[Run]:
    return [run for run in measured_runs().values() if run.facts.step_s]


@functools.cache
def _setups() -> list[tuple]:
    return [(job_of(run.facts), Setup.of(run.facts, load_catalog()).cluster, run.facts.step_s) for run in timed_runs()]


def log_errors(deviations: np.ndarray) -> np.ndarray:
    constants = constants_at(deviations)
    return np.log([replay(Step.of(job, on, constants).workload(Scaling())).step_s / s for job, on, s in _setups()])


def _softened(misses: np.ndarray) -> np.ndarray:
    """Their squares grow only in proportion once they are past 1."""
    return np.sign(misses) * np.sqrt(2 * np.sqrt(1 + misses**2) - 2)


class Linearised:
    """The runs' errors near some constants. A refit on it takes no replay, so each source can be left out in turn."""

    def __init__(self, at: np.ndarray, executor: Executor) -> None:
        self._at = at
        self.errors, *nudged = executor.map(log_errors, [at, *(at + NUDGE * unit for unit in np.eye(len(at)))])
        self.slopes = (np.array(nudged) - self.errors).T / NUDGE

    def fit(self, without: str | None = None) -> np.ndarray:
        kept = np.array([run.source != without for run in timed_runs()])
        runs = [run for run in timed_runs() if run.source != without]
        family, source = (
            np.unique(names, return_inverse=True)[1]
            for names in ([f"{run.family} {run.facts.hidden}" for run in runs], [run.source for run in runs])
        )
        # A source with many runs is still one team and one kind of cluster.
        weight = (12 / np.maximum(12, np.bincount(source)))[source] ** 0.25
        noise = np.array([MOE_NOISE if run.facts.experts else DENSE_NOISE for run in runs])
        sizes = np.bincount(family)[family]

        def residuals(deviations: np.ndarray) -> np.ndarray:
            errors = (self.errors + self.slopes @ (deviations - self._at))[kept]
            means = np.bincount(family, errors)[family] / sizes
            return np.concatenate([weight * (errors - means) / noise, weight * means / MEAN_ERROR / sizes**0.25])

        def robust(deviations: np.ndarray) -> np.ndarray:
            return np.concatenate([_softened(residuals(deviations)), deviations])

        return least_squares(robust, self._at).x

    def constants(self, without: str | None = None) -> Constants:
        """`carried` is the slope of a target's error over its recorded run's, where the GPU's generation changes."""
        deviations, gpu = self.fit(without), load_catalog().gpu
        errors = dict(
            zip((run.name for run in timed_runs()), self.errors + self.slopes @ (deviations - self._at), strict=True)
        )
        pairs = [
            pair
            for pair in measured_what_ifs()
            if pair.kind in ("dense gpu", "moe gpu") and pair.recorded.source != without
            if gpu(pair.recorded.facts.gpu).generation != gpu(pair.target.facts.gpu).generation
        ]
        recorded, target = np.array([(errors[pair.recorded.name], errors[pair.target.name]) for pair in pairs]).T
        # A family's pairs share their runs, so together they count as one.
        _, family, sizes = np.unique([pair.recorded.family for pair in pairs], return_inverse=True, return_counts=True)

        def residuals(slope: np.ndarray) -> np.ndarray:
            misses = _softened((target - slope * recorded) / MOE_NOISE) / sizes[family] ** 0.5
            return np.append(misses, (slope - CARRIED[0]) / CARRIED[1])

        return constants_at(deviations, float(least_squares(residuals, [CARRIED[0]]).x[0]))

    def sources_behind(self) -> list[int]:
        """For each constant, the sources that have a run which it moves by 0.5% for one prior deviation."""
        sources = np.array([run.source for run in timed_runs()])
        return [len(set(sources[np.abs(column) > 0.005])) for column in self.slopes.T]


def converged(executor: Executor) -> Linearised:
    model = Linearised(np.zeros(len(PARAMETERS)), executor)
    for _ in range(ROUNDS - 1):
        model = Linearised(model.fit(), executor)
    return model
