"""How well replays predict one published run from another, and the ranges that fit those errors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from measured_runs import Run, WhatIf
from scipy.optimize import minimize

from commtrace.hardware.catalog import load_catalog
from commtrace.replay.compute.constants import Constants, Spread
from commtrace.replay.compute.roofline import peak_flops_per_s
from commtrace.replay.replayer import Replayer
from commtrace.replay.uncertainty import FITTED
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace

UNANCHORED_KIND = "no measured step"
# Each end of a range is passed this often in the fit, which is about 1 time in 10 on a new source. A spread that few
# sources bear on stays near the usual one.
TAIL, USUAL_SPREAD, PULL = 0.07, 0.08, 0.25


class Case(NamedTuple):
    """One prediction beside its measurement."""

    kind: str
    source: str
    truth_s: float
    step_s: float
    ends_s: tuple[float, float]  # Of the range, before the spreads.
    amounts: dict[str, float]

    @property
    def error(self) -> float:
        return self.step_s / self.truth_s - 1

    def range_s(self, spreads: dict[str, Spread]) -> tuple[float, float]:
        shorter, longer = (
            math.hypot(
                *(amount * (spreads[name][side] if name in spreads else 1) for name, amount in self.amounts.items())
            )
            for side in (0, 1)
        )
        return self.ends_s[0] / math.exp(shorter), self.ends_s[1] * math.exp(longer)


def _case(kind: str, replayer: Replayer, changes: Facts, truth: Run, source: str) -> Case:
    replay = replayer.replay(changes)
    step_s, forecast = replay.timeline.step_s, replay.forecast
    ends_s = step_s - forecast.shorter_s, step_s + forecast.longer_s
    return Case(kind, source, truth.facts.step_s, step_s, ends_s, replayer.amounts_of(replay))


def cases_of(pairs: Sequence[WhatIf], runs: Sequence[Run], constants: Constants) -> list[Case]:
    """Each pair's target from its recorded run, and each of `runs` from its description alone."""

    def replayer(facts: Facts) -> Replayer:
        return Replayer(Trace.of(facts), load_catalog(), constants=constants)

    return [
        *(_case(p.kind, replayer(p.recorded.facts), p.changes, p.target, p.recorded.source) for p in pairs),
        *(_case(UNANCHORED_KIND, replayer(run.facts.forget("step_s")), Facts(), run, run.source) for run in runs),
    ]


def fit_spreads(cases: Sequence[Case]) -> dict[str, Spread]:
    """Quantile regression on each side. A source with many cases is still one source."""
    fitted = np.array([[case.amounts.get(name, 0) for name in FITTED] for case in cases]) ** 2
    judged = np.array([sum(a**2 for name, a in case.amounts.items() if name not in FITTED) for case in cases])
    _, group, counts = np.unique([f"{c.kind} {c.source}" for c in cases], return_inverse=True, return_counts=True)
    weight = counts[group] ** -0.5

    def side(beyond: np.ndarray) -> np.ndarray:
        def loss(logs: np.ndarray) -> float:
            excess = beyond - np.sqrt(judged + fitted @ (USUAL_SPREAD * np.exp(logs)) ** 2)
            return weight @ np.maximum((1 - TAIL) * excess, -TAIL * excess) + PULL * USUAL_SPREAD * logs @ logs

        return USUAL_SPREAD * np.exp(minimize(loss, np.zeros(len(FITTED)), method="Powell").x)

    shorter = side(np.log([case.ends_s[0] / case.truth_s for case in cases]))
    longer = side(np.log([case.truth_s / case.ends_s[1] for case in cases]))
    return {name: Spread(float(low), float(high)) for name, low, high in zip(FITTED, shorter, longer, strict=True)}


def percentiles(errors: Sequence[float]) -> tuple[float, float]:
    """The median and p90 of their sizes, in percent."""
    return tuple(np.quantile(100 * np.abs(errors), [0.5, 0.9]))


def by_peak_flops(pair: WhatIf) -> float:
    """The error of the simple rule: the recorded step, scaled by tokens, GPU count and peak FLOP/s."""

    def load(facts: Facts) -> float:
        peak = peak_flops_per_s(load_catalog().gpu(facts.gpu), facts.precision or "bf16")
        return facts.global_batch * facts.seq / facts.gpus / peak / facts.step_s

    return load(pair.target.facts) / load(pair.recorded.facts) - 1
