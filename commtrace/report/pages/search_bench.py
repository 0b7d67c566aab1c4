"""The page of `search bench`."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from commtrace.analysis.wording import counted
from commtrace.report import charts
from commtrace.report.layout import Cell, Chart, Page, Table, Text, Tile, joined, number, section, whole
from commtrace.runtime.units import format_number, format_percent
from commtrace.search.results import Benchmark, BenchSpace

_BASELINE = "random"


def bench_page(benchmark: Benchmark) -> Page:
    wins = benchmark.wins
    order = sorted(range(len(wins)), key=lambda at: sum(row[at] for row in wins) - sum(wins[at]))
    contested = len(order) > 1 and benchmark.runs > 1
    fitness = "one sample a call" if benchmark.stochastic else "deterministic fitness"
    absent = f"absent points {'are free' if benchmark.free_infeasible else 'cost budget'}"
    note = (
        "A run's fraction is the optimum over the best that it found, so 1 is perfect. Click a name to hide its line."
    )
    return Page(
        command="search bench",
        title=f"{counted(len(order), 'optimiser')} on {counted(len(benchmark.spaces), 'space')}",
        subtitle=f"{counted(benchmark.runs, 'run')} each, from seed {benchmark.seed} · {fitness} · {absent}",
        verdict=list(_verdict(benchmark, order, contested)),
        tiles=[_tile(benchmark, budget) for budget in benchmark.budgets[-6:]],
        sections=[
            section(
                "Curves", *(_curves(benchmark, space, order) for space in benchmark.spaces), Text(note, muted=True)
            ),
            section("Wins", _wins(benchmark, order) if contested else None),
            section("Settings", _sweep(benchmark)),
            section("Results", _results(benchmark)),
        ],
        warnings=benchmark.warnings,
    )


def _means(benchmark: Benchmark, budget: int) -> dict[str, float]:
    rows = [row for row in benchmark.results if row.budget == budget]
    return {
        name: statistics.fmean(row.mean_fraction for row in rows if row.algorithm == name)
        for name in benchmark.algorithms
    }


def _verdict(benchmark: Benchmark, order: Sequence[int], contested: bool) -> Iterator[str]:
    first, budget = order[0], benchmark.budgets[-1]
    won, lost = sum(benchmark.wins[first]), sum(row[first] for row in benchmark.wins)
    if contested and won:
        duels = counted(benchmark.contests * (len(order) - 1), "pairing")
        yield f"{benchmark.algorithms[first]} does best overall: of {duels}, it wins {won:,} and loses {lost:,}."
    elif contested:
        yield "No optimiser beats another by more than chance would give."
    means = _means(benchmark, budget)
    best = max(means, key=means.__getitem__)
    against = (
        f", against {means[_BASELINE]:.3f} for random sampling" if _BASELINE in means and best != _BASELINE else ""
    )
    yield f"With {counted(budget, 'evaluation')}, {best} reaches {means[best]:.3f} of the optimum on average{against}."


def _tile(benchmark: Benchmark, budget: int) -> Tile:
    means = _means(benchmark, budget)
    best = max(means, key=means.__getitem__)
    return Tile(f"Best mean at budget {budget:,}", f"{means[best]:.3f}", best)


def _curves(benchmark: Benchmark, space: BenchSpace, order: Sequence[int]) -> Chart:
    traces = []
    for place, name in enumerate(benchmark.algorithms[at] for at in order):
        rows = [row for row in benchmark.results if (row.cache, row.algorithm) == (space.cache, name)]
        hover = [f"{name} at {row.budget:,}: {row.mean_fraction:.3f}" for row in rows]
        shade, dash = charts.colour(place), charts.DASHES[place // len(charts.COLOURS) % len(charts.DASHES)]
        style = {
            "line": {"color": shade, "dash": dash, "width": 1.6},
            "marker": {"symbol": charts.symbol(place), "size": 7},
        }
        traces.append(
            charts.points(name, benchmark.budgets, [row.mean_fraction for row in rows], hover, "lines+markers", **style)
        )
    layout = {
        "xaxis": charts.axis("budget (evaluations)", type="log", tickvals=benchmark.budgets),
        "yaxis": charts.axis("mean fraction of the optimum"),
        "legend": {"orientation": "v", "x": 1.02, "y": 0.95, "yanchor": "top"},
        "height": 420,
        "showlegend": True,
    }
    note = f"{space.points:,} points, {space.valid:,} valid. The optimum is {space.optimum:.6g} ({space.objective})."
    return Chart(PurePath(space.cache).name, traces, layout, note)


def _wins(benchmark: Benchmark, order: Sequence[int]) -> Chart:
    names, wins, contests = benchmark.algorithms, benchmark.wins, benchmark.contests
    values = [[None if row == column else wins[row][column] for column in order] for row in order]
    hover = [
        [f"{names[row]} beats {names[column]} in {wins[row][column]} of {contests}" for column in order]
        for row in order
    ]
    cells = charts.heatmap(values, hover, "wins (contests)", charts.SEQUENTIAL, 0, contests) | {"texttemplate": "%{z}"}
    ranked = [names[at] for at in order]
    layout = {
        "xaxis": charts.columns_axis("loser", ranked),
        "yaxis": charts.rows_axis(ranked) | charts.axis("winner"),
        "height": charts.rows_height(len(order)) + 20,
    }
    note = (
        f"Out of {counted(contests, 'contest')}, one for each space and budget. A win is by Welch's test, at p < 0.05."
    )
    return Chart("Wins of the row over the column", [cells], layout, note)


def _fraction(value: float | None) -> Cell:
    return Cell("-" if value is None else f"{value:.3f}", value)


def _sweep(benchmark: Benchmark) -> Table:
    rows: list[list[Cell | str]] = [
        [row.variant, whole(row.budget), _fraction(row.mean_fraction)] for row in benchmark.sweep if row.best
    ]
    note = "The best of many is partly lucky, so the curves measure it again with other seeds."
    return Table(["<--algorithm", "budget", "mean fraction"], rows, "The best settings for each budget", note)


def _results(benchmark: Benchmark) -> Table:
    rows: list[list[Cell | str]] = [
        [
            PurePath(row.cache).name * (len(benchmark.spaces) > 1),
            row.algorithm,
            whole(row.budget),
            *map(_fraction, (row.mean_fraction, row.std_fraction, row.median_fraction)),
            number(row.success_rate, format_percent),
            number(row.mean_evaluations, format_number),
            joined(f"{name}={value}" for name, value in row.settings.items()),
        ]
        for row in benchmark.results
    ]
    columns = ["budget", "mean fraction", "standard deviation", "median", "found the optimum", "evaluations"]
    return Table(["<space", "<optimiser", *columns, "<settings"], rows)
