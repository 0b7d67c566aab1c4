import math
import random
import statistics
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace.runtime.errors import UsageError
from commtrace.search import evaluator
from commtrace.search.optimisers import default_optimiser, find_optimiser, optimiser_names, usual_optimisers
from commtrace.search.run import StopSearch, minimise
from commtrace.search.space import Dimension, Space

every_optimiser = pytest.mark.parametrize("algorithm", optimiser_names())
SPACE = Space([Dimension("x", range(20)), Dimension("y", range(20)), Dimension("kind", "abc", ordered=False)])


def bowl(c):
    return 1 + (c["x"] - 13) ** 2 + (c["y"] - 5) ** 2 + 3 * "bac".index(c["kind"])


def grid(*shape):
    return Space([Dimension(f"d{axis}", range(length)) for axis, length in enumerate(shape)])


class Recorded:
    def __init__(self, fitness):
        self.fitness, self.calls, self.values = fitness, [], []

    def __call__(self, configuration):
        self.calls.append(tuple(configuration.values()))
        self.values.append(self.fitness(configuration))
        return self.values[-1]


def test_unordered_dimensions_have_hamming_neighbours():
    assert SPACE.moves((0, 7, 0), "adjacent") == [(0, 1), (1, 6), (1, 8), (2, 1), (2, 2)]
    assert len(SPACE.moves((0, 7, 0), "hamming")) == 19 + 19 + 2


@every_optimiser
def test_only_new_feasible_points_use_the_budget_and_a_seed_repeats(algorithm):
    first, again, other = (Recorded(lambda c: None if (c["x"] + c["y"]) % 3 else bowl(c)) for _ in range(3))
    found = minimise(SPACE, first, 30, 1, algorithm)
    paid = [value for value in first.values if value is not None]
    assert len(set(first.calls)) == len(first.calls)
    assert (found.evaluations, len(paid), found.infeasible) == (30, 30, len(first.calls) - 30)
    assert found.fitness == min(paid) == bowl(found.best)
    assert not found.exact
    minimise(SPACE, again, 30, 1, algorithm)
    minimise(SPACE, other, 30, 2, algorithm)
    assert first.calls == again.calls != other.calls


@pytest.mark.parametrize("algorithm", [name for name in optimiser_names() if name != "random"])
def test_each_optimiser_beats_random_sampling_on_a_bowl(algorithm):
    seeds, budget = (3, 60) if algorithm == "bayesian" else (9, 120)

    def mean_best(name):
        return statistics.mean(minimise(SPACE, bowl, budget, seed, name).fitness for seed in range(seeds))

    assert mean_best(algorithm) < mean_best("random")


@pytest.mark.parametrize("algorithm", usual_optimisers(noisy=True))
def test_every_swept_setting_runs(algorithm):
    for variant in find_optimiser(algorithm).variants():
        assert minimise(SPACE, bowl, 25, 0, str(variant)).evaluations == 25


@given(
    st.sampled_from(usual_optimisers(noisy=True)),
    st.lists(st.integers(1, 3), max_size=3),
    st.lists(st.sampled_from([None, math.inf, math.nan, -1.0, 0.0, 2.0, 2.5]), min_size=1, max_size=9),
)
def test_a_budget_beyond_the_space_ends_with_the_exact_answer(algorithm, shape, values):
    def fitness(c):
        return values[sum(3**axis * at for axis, at in enumerate(c.values())) % len(values)]

    space = grid(*shape)
    valid = [value for value in map(fitness, space.configurations()) if value is not None and math.isfinite(value)]
    found = minimise(space, fitness, 1000, 0, algorithm)
    assert found.exact
    assert found.fitness == min(valid, default=None)
    assert minimise(space, fitness, 40, 0, algorithm, noisy=True).evaluations <= 40


@every_optimiser
def test_a_huge_space_with_nothing_feasible_ends(algorithm, monkeypatch):
    monkeypatch.setattr(evaluator, "_MAX_INFEASIBLE_IN_A_ROW", 500)
    found = minimise(grid(*[100] * 12), lambda c: None, 10, 0, algorithm)
    assert (found.best, found.evaluations, found.infeasible, found.exact) == (None, 0, 500, False)


@every_optimiser
@pytest.mark.parametrize("error", [ValueError("mine"), StopIteration(), KeyboardInterrupt()])
def test_an_error_in_the_fitness_passes_through_unchanged(algorithm, error):
    def fail_late(c):
        if len(fitness.calls) == 14:
            raise error
        return bowl(c)

    fitness = Recorded(fail_late)
    with pytest.raises(type(error)) as caught:
        minimise(SPACE, fitness, 50, 0, algorithm)
    assert caught.value is error
    assert len(fitness.calls) == 14


def test_stopping_keeps_the_best_so_far():
    def hurried(c):
        if len(fitness.calls) > 7:
            raise StopSearch
        return bowl(c)

    fitness = Recorded(hurried)
    found = minimise(SPACE, fitness, 50)
    assert (found.evaluations, found.fitness) == (7, min(fitness.values))


def test_the_search_sets_out_from_the_best_start_inside_the_space():
    fitness = Recorded(bowl)
    starts = [{"x": 0, "y": 0, "kind": "a"}, {"x": 99, "y": 0, "kind": "a"}, {"x": 13, "y": 5, "kind": "b"}]
    assert minimise(SPACE, fitness, 3, 0, "ils", starts=starts).fitness == 1
    assert fitness.calls[:2] == [(0, 0, "a"), (13, 5, "b")]
    assert sum(a != b for a, b in zip(fitness.calls[2], (13, 5, "b"), strict=True)) == 1


def test_the_default_finds_the_best_where_no_single_change_is_feasible():
    def fitness(c):
        a, b, x, y = c.values()
        if a + b != 11 or x + y != 11:  # 144 of 20,736 points.
            return None
        return 10 + (a - 3) ** 2 + (x - 8) ** 2

    found = [minimise(grid(12, 12, 12, 12), fitness, 40, seed).fitness for seed in range(9)]
    assert statistics.median(found) == 10


def test_racing_is_not_fooled_by_a_lucky_draw():
    def true_fitness(algorithm, seed):
        noise = random.Random(seed)
        found = minimise(
            grid(40), lambda c: (1 + c["d0"] / 40) * noise.gauss(1, 0.15), 300, seed, algorithm, noisy=True
        )
        assert found.evaluations == 300
        return found.best["d0"]

    racing, sampling = (
        statistics.mean(true_fitness(name, seed) for seed in range(20)) for name in ("racing", "random")
    )
    assert racing < sampling


def test_the_default_and_the_settings_follow_the_budget():
    assert [default_optimiser(49), default_optimiser(50), default_optimiser(50, noisy=True)] == [
        "dual-annealing",
        "ils",
        "genetic",
    ]
    assert [find_optimiser("genetic").settings(budget)["population"] for budget in (25, 199, 200)] == [8, 20, 40]
    assert find_optimiser("genetic:population=5").settings(200)["population"] == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("anealing", "did you mean annealing"),
        ("ils:patients=3", "did you mean patience"),
        ("ils:patience=0.5", "whole number from 1"),
        ("ils:mutation=nan", "number from 0"),
        ("ils:neighbours=near", "known: hamming, adjacent"),
        ("random:x=1", "has no settings"),
    ],
)
def test_a_wrong_algorithm_is_explained(text, message):
    with pytest.raises(UsageError, match=message):
        find_optimiser(text)


def test_bayesian_search_names_its_extra_when_optuna_is_absent(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(UsageError, match=r"commtrace\[bayesian\]"):
        minimise(SPACE, bowl, 10, 0, "bayesian")


def test_naming_the_optimisers_does_not_import_numpy():
    code = "import sys, commtrace.search.run, commtrace.cli.commands.search; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
