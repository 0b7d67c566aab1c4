import json
import math

import pytest
from scipy import stats

from commtrace import api
from commtrace.search.competition import welch_p_value, win_matrix


@pytest.mark.parametrize("free_infeasible", [False, True])
def test_random_sampling_matches_its_exact_expectation(kernel_cache, free_infeasible):
    entries = json.loads(kernel_cache.read_text())["cache"].values()
    times = sorted(entry["time"] for entry in entries if entry["time"] < 1e20)
    points, runs = len(entries) if free_infeasible else 6 * 4 * 3 * 2, 1000
    benchmark = api.search_bench(
        kernel_cache, algorithms=["random"], budgets=[2, 20], runs=runs, free_infeasible=free_infeasible
    )
    for row in benchmark.results:
        # The i-th best point wins when it is drawn and the other draws all come from those behind it.
        chances = [
            math.comb(points - i, row.budget - 1) / math.comb(points, row.budget) for i in range(1, len(times) + 1)
        ]
        exact = sum(chance * times[0] / time for chance, time in zip(chances, times, strict=True))
        assert row.mean_fraction == pytest.approx(exact, abs=3.5 * row.std_fraction / math.sqrt(runs))
        assert row.success_rate == pytest.approx(row.budget / points, abs=0.04)


def test_a_run_stops_at_the_optimum(cache_of):
    path = cache_of({"1": 1, "2": 2, "3": 3}, x=[1, 2, 3])
    (row,) = api.search_bench(path, algorithms=["random"], budgets=[50], runs=400).results
    assert row.success_rate == 1
    assert row.mean_evaluations == pytest.approx((1 + 2 + 3) / 3, abs=0.15)


def test_a_lucky_draw_is_scored_by_its_mean(cache_of):
    path = cache_of({"1": {"time": 2, "times": [2]}, "2": {"time": 4, "times": [1, 7]}}, x=[1, 2])
    (row,) = api.search_bench(path, algorithms=["random"], budgets=[2], runs=1000, stochastic=True).results
    assert row.mean_fraction == pytest.approx((1 + 2 / 4) / 2, abs=0.03)


def test_welch_uses_each_side_s_own_variance_and_count():
    first, second = [0.9, 0.95, 1.0, 0.97], [0.5, 0.99, 0.7, 0.8, 0.95, 0.6, 0.85]
    assert welch_p_value(first, second) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_a_win_needs_enough_runs():
    better, worse = [0.8, 1.0], [0.7, 0.9]
    assert win_matrix([[better, worse]], 2) == [[0, 0], [0, 0]]
    assert win_matrix([[better * 20, worse * 20]] * 3, 2) == [[0, 3], [0, 0]]
    assert win_matrix([[[1.0] * 3, [1.0] * 3, [0.9] * 3]], 3) == [[0, 0, 1], [0, 0, 1], [0, 0, 0]]


def test_figures_do_not_depend_on_the_other_entrants(cli, kernel_cache):
    alone = cli.json("search", "bench", kernel_cache, "--algorithm", "ils", "--budget", 20)
    both = cli.json("search", "bench", kernel_cache, "--algorithm", "random", "--algorithm", "ils", "--budget", 20)
    assert [row["algorithm"] for row in both["results"]] == ["random", "ils"]
    assert both["results"][1] == alone["results"][0]


def test_the_sweep_enters_its_best_settings_and_measures_them_again(kernel_cache):
    benchmark = api.search_bench(kernel_cache, algorithms=["mls"], budgets=[10, 20], runs=30, sweep=True)
    for result in benchmark.results:
        tried = [row for row in benchmark.sweep if row.budget == result.budget]
        (best,) = (row for row in tried if row.best)
        assert len(tried) == 4
        assert best.mean_fraction == max(row.mean_fraction for row in tried) != result.mean_fraction
        assert best.variant == "mls:neighbours={neighbours},improvement={improvement}".format(**result.settings)


def test_the_terminal_shows_curves_wins_and_settings(cli, kernel_cache):
    args = ["search", "bench", kernel_cache, "--algorithm", "mls", "--algorithm", "random", "--budget", 15, "--sweep"]
    text, document = cli.text(*args), cli.json(*args)
    assert f"{document['results'][0]['mean_fraction']:.3f}" in text
    assert "Welch" in text
    assert next(row["variant"] for row in document["sweep"] if row["best"]) in text


def test_stochastic_fitness_needs_samples(cli, cache_of):
    assert "leave out --stochastic" in cli.error("search", "bench", cache_of({"1": 1}, x=[1]), "--stochastic")


def test_algorithms_and_budgets_may_be_listed_with_commas(cli, kernel_cache):
    flags = ("--algorithm", "ils,random", "--algorithm", "mls:improvement=best,neighbours=hamming", "--budget", "10,20")
    benchmark = cli.json("search", "bench", kernel_cache, *flags, "--runs", 1)
    assert (len(benchmark["algorithms"]), benchmark["budgets"]) == (3, [10, 20])
