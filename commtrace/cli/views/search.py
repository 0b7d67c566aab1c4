from typing import TYPE_CHECKING, Any

from commtrace.cli.terminal import print_fields, print_heading, print_table, print_text
from commtrace.runtime.units import UNKNOWN, format_percent

if TYPE_CHECKING:
    from commtrace.search.results import Benchmark, BenchResult, BenchSpace, Landscape

_MINIMA_SHOWN = 8
_PERCENTS_SHOWN = (0, 1, 2, 5, 10, 15)
# More columns than this leave no room for the deviations at a width of 100.
_MOST_BUDGETS_WITH_STD = 5


def show_benchmark(benchmark: "Benchmark") -> None:
    fitness = "one sample a call" if benchmark.stochastic else "deterministic"
    absent = "are free" if benchmark.free_infeasible else "cost budget"
    print_fields(
        [
            ("runs", f"{benchmark.runs:,} for each algorithm and budget, from seed {benchmark.seed}"),
            ("fitness", f"{fitness}; absent points {absent}"),
        ]
    )
    for space in benchmark.spaces:
        _show_curves(benchmark, space)
    if len(benchmark.algorithms) > 1 and benchmark.runs > 1:
        _show_wins(benchmark)
    if benchmark.sweep:
        _show_sweep(benchmark)


def _show_curves(benchmark: "Benchmark", space: "BenchSpace") -> None:
    with_std = benchmark.runs > 1 and len(benchmark.budgets) <= _MOST_BUDGETS_WITH_STD

    def cell(row: "BenchResult") -> str:
        return f"{row.mean_fraction:.3f}" + (f" ({row.std_fraction:.3f})" if with_std else "")

    print_heading(space.cache)
    print_text(
        f"{space.points:,} points, {space.valid:,} valid; the optimum is {space.optimum:.6g} ({space.objective})."
    )
    print_text(f"Mean fraction of the optimum{' (and standard deviation)' * with_std}, by budget:")
    rows = [row for row in benchmark.results if row.cache == space.cache]
    print_table(
        ["<algorithm", *(f"{budget:,}" for budget in benchmark.budgets)],
        ([name, *(cell(row) for row in rows if row.algorithm == name)] for name in benchmark.algorithms),
    )


def _show_wins(benchmark: "Benchmark") -> None:
    wins = benchmark.wins
    won, lost = [sum(row) for row in wins], [sum(column) for column in zip(*wins, strict=True)]
    order = sorted(range(len(wins)), key=lambda at: lost[at] - won[at])
    print_heading(f"Wins of the row over the column, out of {benchmark.contests} (Welch's test, p < 0.05)")
    print_table(
        ["#", "<algorithm", *(str(place) for place in range(1, len(order) + 1)), "won", "lost"],
        (
            [
                str(place),
                benchmark.algorithms[row],
                *(UNKNOWN if column == row else str(wins[row][column]) for column in order),
                str(won[row]),
                str(lost[row]),
            ]
            for place, row in enumerate(order, start=1)
        ),
    )


def _show_sweep(benchmark: "Benchmark") -> None:
    rows = []
    for best in (row for row in benchmark.sweep if row.best):
        scores = [
            row.mean_fraction for row in benchmark.sweep if (row.algorithm, row.budget) == (best.algorithm, best.budget)
        ]
        rows.append([best.variant, f"{best.budget:,}", str(len(scores)), f"{min(scores):.3f}", f"{max(scores):.3f}"])
    print_heading("The best settings for each budget")
    print_table(["<--algorithm", "budget", "tried", "worst", "best"], rows)
    print_text("The best of many is partly lucky, so the figures further up measure it again with other seeds.")


def show_landscape(landscape: "Landscape") -> None:
    best = landscape.local_minima[0]
    nodes = f"{landscape.nodes:,} {'valid points' if landscape.valid_only else 'nodes'}"
    print_fields(
        [
            ("cache", landscape.cache),
            ("points", f"{landscape.points:,}, of which {landscape.valid:,} are valid"),
            ("graph", f"{nodes}, {landscape.edges:,} edges between {landscape.neighbours} neighbours"),
            ("optimum", f"{landscape.optimum:.6g} ({landscape.objective}) at {_describe(best.configuration)}"),
            ("minima", f"{landscape.minima:,}"),
        ]
    )
    print_heading("Close to the optimum")
    print_table(
        ["within", "points", "minima", "centrality"],
        (
            [
                f"{percent}%",
                f"{landscape.points_within[percent]:,}",
                f"{landscape.minima_within[percent]:,}",
                format_percent(landscape.centrality[percent]),
            ]
            for percent in _PERCENTS_SHOWN
        ),
    )
    print_text("Centrality is the share of all minima's PageRank: roughly, how often one descent ends this close.")
    _show_minima(landscape)


def _describe(configuration: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in configuration.items())


def _show_minima(landscape: "Landscape") -> None:
    shown = landscape.local_minima[:_MINIMA_SHOWN]
    best = shown[0].configuration

    def differences(configuration: dict[str, Any]) -> str:
        return _describe({name: value for name, value in configuration.items() if value != best[name]}) or UNKNOWN

    print_heading("The best local minima" if len(shown) < landscape.minima else "Local minima")
    print_table(
        [landscape.objective, "fraction", "centrality", "<how it differs from the optimum"],
        (
            [f"{one.fitness:.6g}", f"{one.fraction:.3f}", format_percent(one.share), differences(one.configuration)]
            for one in shown
        ),
    )
