"""Refits the constants of the collective model to the published sweeps, and rewrites their data file.

python benchmarks/fit_collectives.py
"""

import copy
import functools
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import tomli_w
from collective_sweeps import KINDS, MEASUREMENTS, MULTI_NODE, ONE_NODE, SMALL, Sweep, error_cells, read_sweeps
from scipy.optimize import least_squares

from commtrace.replay.collectives.constants import PATH, Constants, Tuning, tuning_of

HEADER = """\
# Written by benchmarks/fit_collectives.py from benchmarks/measurements/collectives.csv and collective_priors.toml.
# replay/collectives/constants.py says what each constant means.

"""
# The scatter, in log time, between sources on the same nominal hardware. Errors far beyond it count as outliers.
SCATTER = {ONE_NODE: 0.04, MULTI_NODE: 0.07, SMALL: 0.25}
PRIOR_WEIGHT = 1.5  # Doubling a constant costs about as much as one point that is off by its scatter.

Document = dict[str, Any]


def _free(table: Document) -> Iterator[tuple[Document, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _free(value)
        elif isinstance(value, list):
            yield table, key


def _filled(priors: Document, values: Sequence[float]) -> Document:
    document = copy.deepcopy(priors)
    for (table, key), value in zip(list(_free(document)), values, strict=True):
        table[key] = float(value)
    return document


def fit(sweeps: Sequence[Sweep]) -> Document:
    """Robust least squares on log times, always from the priors, so that a source left out leaves no trace."""
    priors = tomllib.loads((MEASUREMENTS / "collective_priors.toml").read_text(encoding="utf-8"))
    start, least, most = np.log([table[key] for table, key in _free(priors)]).T
    # The sweeps of one source share its software and its faults, so many count for less than their number.
    per_source = Counter(sweep.source for sweep in sweeps)
    scatters = [np.array([SCATTER[kind] for kind in sweep.kinds()]) for sweep in sweeps]

    @functools.lru_cache(maxsize=8 * len(sweeps))  # Most constants bear on few sweeps.
    def misfit(index: int, tuning: Tuning) -> np.ndarray:
        errors = np.log(sweeps[index].ratios(tuning)) / scatters[index]
        return np.sign(errors) * np.sqrt(np.log1p(errors**2) * 2 / per_source[sweeps[index].source] ** 0.25)

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = msgspec.convert(_filled(priors, np.exp(logs)), Constants)
        misfits = (misfit(index, tuning_of(sweep.cluster, constants)) for index, sweep in enumerate(sweeps))
        return np.concatenate([*misfits, PRIOR_WEIGHT * (logs - start)])

    best = least_squares(residuals, start, bounds=(least, most), ftol=1e-3, max_nfev=30)
    return _filled(priors, [float(f"{value:.3g}") for value in np.exp(best.x)])


def main() -> None:
    sweeps = read_sweeps()
    document = fit(sweeps)
    constants = msgspec.convert(document, Constants)
    PATH.write_text(HEADER + tomli_w.dumps(document))
    cells = error_cells((sweep, sweep.ratios(tuning_of(sweep.cluster, constants))) for sweep in sweeps)
    for kind, cell in zip(KINDS, cells, strict=True):
        print(f"{kind}: {cell}")


if __name__ == "__main__":
    main()
