"""Predictions of the published runs in benchmarks/measurements/ get no worse than docs/figures.md says."""

import re
from pathlib import Path

import numpy as np
import pytest
from measured_runs import measured_what_ifs
from step_accuracy import cases_of, percentiles

from commtrace.replay.compute.constants import fitted_constants

PAGE = (Path(__file__).parents[2] / "docs" / "figures.md").read_text()
# The median and p90, in percent. A refit may move each a little, but a change that passes one has made things worse.
LIMITS = {
    "dense gpu": (4.5, 11),
    "dense layout": (5, 20.5),
    "moe gpu": (11, 30),
    "moe layout": (6.5, 18),
    "one gpu": (4, 10),
    "precision": (5, 12),
    "scale-out": (1.6, 11),
    "schedule": (3.3, 7),
    "vendor": (7, 16),
}


@pytest.fixture(scope="module")
def cases():
    return cases_of(measured_what_ifs(), [], fitted_constants())


@pytest.mark.parametrize("kind", LIMITS)
def test_errors_stay_within_their_limits_and_are_those_on_the_page(cases, kind):
    median, p90 = percentiles([case.error for case in cases if case.kind == kind])
    assert median <= LIMITS[kind][0] and p90 <= LIMITS[kind][1]
    stated = re.search(rf"^\| {kind} \|.*", PAGE, re.MULTILINE)[0].split("|")[5].split("/")
    assert [median, p90] == pytest.approx([float(each) for each in stated], abs=0.6)


def test_the_range_holds_and_is_narrow(cases):
    low_s, high_s = np.array([case.range_s(fitted_constants().spreads) for case in cases]).T
    truth_s = np.array([case.truth_s for case in cases])
    assert np.mean((low_s <= truth_s) & (truth_s <= high_s)) >= 0.8
    assert np.median((high_s - low_s) / truth_s) <= 0.3
