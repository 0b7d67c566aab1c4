"""Refits replay/data/step_model.toml to the published runs in measurements/.

    python benchmarks/fit_step_model.py

A prediction is anchored to a measured step, so what matters most is how runs of one model differ. The loss is
therefore each run's log error about its model's mean, with a lighter term for the mean itself and a pull towards the
priors. It is robust, since a few published runs were disturbed.
"""

import math
import tomllib
from collections.abc import Sequence

import msgspec
import numpy as np
import tomli_w
from measured_runs import MEASUREMENTS, Run, WhatIf, measured_runs, measured_what_ifs
from scipy.optimize import least_squares

from commtrace.hardware.catalog import load_catalog
from commtrace.replay.builders.contract import Setup
from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.compute import constants as shipped
from commtrace.replay.compute.constants import Constants, Spread
from commtrace.replay.engine import run as replay
from commtrace.replay.prediction import Prediction
from commtrace.replay.replayer import Replayer
from commtrace.trace.model import Trace
from commtrace.training.build import job_of

RUN_NOISE = 0.03
MEAN_ERROR = 0.08
COVERAGE = 0.8
# The fitted runs flatter the model, so no width goes below what step_accuracy.py shows with their source left out.
LEAST_SPREAD = {"scale": 0.02, "layout": 0.08, "gpu": 0.10}
HEADER = "# Written by benchmarks/fit_step_model.py. replay/compute/constants.py says what each value is.\n"

_PRIORS = tomllib.loads((MEASUREMENTS / "step_priors.toml").read_text(encoding="utf-8"))
# Each constant's path, prior value, and prior deviation in log.
PARAMETERS = [
    (path, *prior)
    for name, entry in _PRIORS.items()
    for path, prior in ([((name,), entry)] if isinstance(entry, list) else [((name, k), v) for k, v in entry.items()])
]


def constants_at(deviations: Sequence[float]) -> Constants:
    document = {"spread": Spread(0.0, 0.0, 0.0)}
    for (path, value, width), deviation in zip(PARAMETERS, deviations, strict=True):
        table = document.setdefault(path[0], {}) if len(path) == 2 else document
        table[path[-1]] = value * math.exp(width * deviation)
    return Constants(**document)


def fit(runs: Sequence[Run]) -> Constants:
    catalog = load_catalog()
    runs = [run for run in runs if run.facts.pp == 1 or run.facts.vpp]  # Without vpp, the bubble is unknown.
    setups = [(job_of(run.facts), Setup.of(run.facts, catalog).cluster, run.facts.step_s) for run in runs]
    models = [(run.family, job.model, job.recipe.seq) for run, (job, _, _) in zip(runs, setups, strict=True)]
    model = np.array([models.index(key) for key in models])
    family = np.unique([run.family for run in runs], return_inverse=True)[1]
    # A source with many runs is still one cluster and one software release.
    weight = (12 / np.maximum(12, np.bincount(family)))[family] ** 0.25

    def residuals(deviations: np.ndarray) -> np.ndarray:
        constants = constants_at(deviations)
        steps_s = [
            replay(Step.of(job, cluster, constants).workload(Scaling())).step_s / s for job, cluster, s in setups
        ]
        errors = np.log(steps_s)
        means = np.bincount(model, errors)[model] / np.bincount(model)[model]
        return np.concatenate([weight * (errors - means) / RUN_NOISE, weight * means / MEAN_ERROR / 2, deviations])

    start = np.zeros(len(PARAMETERS))
    solution = least_squares(residuals, start, loss="soft_l1", bounds=(-3, 3), ftol=2e-3, max_nfev=12)
    return constants_at(solution.x)


def predict(pairs: Sequence[WhatIf], constants: Constants) -> list[Prediction]:
    catalog = load_catalog()
    return [
        Replayer(Trace.of(pair.recorded.facts), catalog, constants=constants).predict(pair.changes) for pair in pairs
    ]


def with_spread(constants: Constants, pairs: Sequence[WhatIf]) -> Constants:
    """The smallest half-widths that hold COVERAGE of each kind. Later kinds often include the earlier changes too."""
    unit = msgspec.structs.replace(constants, spread=Spread(1.0, 1.0, 1.0))
    sources = {"scale": "a new GPU count", "layout": "a new layout", "gpu": "a new GPU or precision"}
    predictions, widths = predict(pairs, unit), {}
    for kind, source in sources.items():
        scale = {sources[done]: width for done, width in widths.items()} | {source: 0.0}
        needed = []
        for pair, prediction in zip(pairs, predictions, strict=True):
            if pair.kind == kind and source in prediction.errors:
                others = sum((error * scale.get(name, 1)) ** 2 for name, error in prediction.errors.items())
                miss = math.log(prediction.step_s / pair.target.facts.step_s)
                needed.append(math.sqrt(max(0, miss**2 - others)) / prediction.errors[source])
        widths[kind] = max(float(np.quantile(needed or [0], COVERAGE)), LEAST_SPREAD[kind])
    return msgspec.structs.replace(constants, spread=Spread(**widths))


def _rounded(value: object) -> object:
    return {key: _rounded(item) for key, item in value.items()} if isinstance(value, dict) else float(f"{value:.3g}")


if __name__ == "__main__":
    fitted = with_spread(fit(list(measured_runs().values())), measured_what_ifs())
    text = HEADER + tomli_w.dumps(_rounded(msgspec.to_builtins(fitted)))
    shipped.PATH.write_text(text, encoding="utf-8")
    print(text)
