import statistics
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from commtrace.report import charts
from commtrace.report.document import Cell, Chart, Document, Figure, Row, Table, Text, number, section, whole
from commtrace.runtime.units import format_number, format_percent
from commtrace.runtime.words import counted, joined, listed
from commtrace.search.results import Benchmark, BenchSpace

_BASELINE = "random"
_SHORT_NAMES = {"mls": "mls: multi-start local search", "ils": "ils: iterated local search"}


def lay_out(benchmark: Benchmark) -> Document:
    wins = benchmark.wins
    order = sorted(range(len(wins)), key=lambda at: sum(row[at] for row in wins) - sum(wins[at]))
    contested = len(order) > 1 and benchmark.runs > 1
    fitness = "one sample a call" if benchmark.stochastic else "deterministic fitness"
    absent = f"absent points {'are free' if benchmark.free_infeasible else 'cost budget'}"
    note = (
        "A run's fraction is the optimum over the best that it found, so 1 is perfect. Click a name to hide its line."
    )
    return Document(
        command="search bench",
        title=f"{counted(len(order), 'optimiser')} on {counted(len(benchmark.spaces), 'space')}",
        subtitle=f"{counted(benchmark.runs, 'run')} each, from seed {benchmark.seed} · {fitness} · {absent}",
        answer=list(_verdict(benchmark, order, contested)),
        figures=[_figure(benchmark, budget) for budget in benchmark.budgets[-6:]],
        sections=[
            section(
                "Curves",
                *(_curves(benchmark, space, order) for space in benchmark.spaces),
                *(_means_table(benchmark, space) for space in benchmark.spaces),
                Text(note, muted=True, short=False),
                Text(joined(text for name, text in _SHORT_NAMES.items() if name in benchmark.algorithms), muted=True),
            ),
            section("Wins", *((_wins(benchmark, order), _wins_table(benchmark, order)) if contested else ())),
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
    net = [sum(own) - sum(row[at] for row in benchmark.wins) for at, own in enumerate(benchmark.wins)]
    if contested and won and net.count(net[first]) > 1:
        yield f"{listed([benchmark.algorithms[at] for at in order if net[at] == net[first]])} tie for the most wins."
    elif contested and won:
        duels = counted(benchmark.contests * (len(order) - 1), "pairing")
        yield f"{benchmark.algorithms[first]} does best overall: of {duels}, it wins {won:,} and loses {lost:,}."
    elif contested:
        yield "No optimiser beats another by more than chance would give."
    means = _means(benchmark, budget)
    most, best = _best(means)
    against = f", against {means[_BASELINE]:.3f} for random sampling" if _BASELINE in means.keys() - best else ""
    reach = "reach" if best[1:] else "reaches"
    yield f"With {counted(budget, 'evaluation')}, {listed(best)} {reach} {most:.3f} of the optimum on average{against}."


def _figure(benchmark: Benchmark, budget: int) -> Figure:
    most, best = _best(_means(benchmark, budget))
    return Figure(f"best mean at budget {budget:,}", f"{most:.3f}", listed(best))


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
    return Chart(PurePath(space.cache).name, traces, layout, _about(space))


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


def _wins_table(benchmark: Benchmark, order: Sequence[int]) -> Table:
    wins = benchmark.wins
    rows: list[Row] = [
        [benchmark.algorithms[at], whole(sum(wins[at])), whole(sum(row[at] for row in wins))] for at in order
    ]
    return Table(["<algorithm", "won", "lost"], rows, "Wins and losses (Welch's test, p < 0.05)", folded=True)


def _means_table(benchmark: Benchmark, space: BenchSpace) -> Table:
    own = [row for row in benchmark.results if row.cache == space.cache]
    rows: list[Row] = [
        [name, *(_fraction(row.mean_fraction) for row in own if row.algorithm == name)] for name in benchmark.algorithms
    ]
    title = f"Mean fraction of the optimum of {PurePath(space.cache).name}, by budget"
    return Table(
        ["<algorithm", *(f"{budget:,}?" for budget in benchmark.budgets)], rows, title, _about(space), folded=True
    )


def _about(space: BenchSpace) -> str:
    return f"{space.points:,} points, {space.valid:,} valid. The optimum is {space.optimum:.6g} ({space.objective})."


def _best(means: dict[str, float]) -> tuple[float, list[str]]:
    """All that are equal in the digits shown."""
    most = max(means.values())
    return most, [name for name, mean in means.items() if round(mean, 3) == round(most, 3)]


def _fraction(value: float | None) -> Cell:
    return Cell("-" if value is None else f"{value:.3f}", value)


def _sweep(benchmark: Benchmark) -> Table:
    rows: list[Row] = [
        [row.variant, whole(row.budget), _fraction(row.mean_fraction)] for row in benchmark.sweep if row.best
    ]
    note = "The best of many is partly lucky, so the curves measure it again with other seeds."
    return Table(["<--algorithm", "budget", "mean fraction"], rows, "The best settings for each budget", note)


def _results(benchmark: Benchmark) -> Table:
    rows: list[Row] = [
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
    columns = ["budget", "mean fraction", "deviation", "median?", "found the optimum?", "evaluations?"]
    return Table(["<space", "<optimiser", *columns, "<settings?"], rows, short=False)
