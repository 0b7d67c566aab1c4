import collections
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from commtrace.report import charts
from commtrace.report.document import Cell, Chart, Document, Figure, Row, Table, number, section, whole
from commtrace.runtime.units import format_percent
from commtrace.runtime.words import joined
from commtrace.search.results import FlowGraph, Landscape

_CLOSE_PERCENT, _PERCENTS, _SHORT_ROWS = 5, (0, 1, 2, 5, 10, 15), 8
_CENTRALITY = "Centrality is the share of all minima's PageRank: roughly, how often one descent ends this close."
_MOST_MINIMA_DRAWN, _MOST_ROWS, _MOST_EDGES = 3000, 100, 6000


def lay_out(landscape: Landscape) -> Document:
    close = landscape.centrality[_CLOSE_PERCENT]
    minima = f"{landscape.minima:,} local minim{'um' if landscape.minima == 1 else 'a'}"
    best = landscape.local_minima[0]
    return Document(
        command="search landscape",
        title=PurePath(landscape.cache).name,
        subtitle=f"{landscape.nodes:,} nodes, {landscape.edges:,} edges between {landscape.neighbours} neighbours",
        answer=[
            f"The space has {minima}. "
            f"About {format_percent(close)} of descents end within {_CLOSE_PERCENT}% of the optimum.",
            f"The optimum is {landscape.optimum:.6g} ({landscape.objective}), at {_words(best.configuration)}.",
        ],
        figures=[
            Figure("valid points", f"{landscape.valid:,}", f"of {landscape.points:,}"),
            Figure(
                "local minima",
                f"{landscape.minima:,}",
                f"{landscape.minima_within[_CLOSE_PERCENT]:,} within {_CLOSE_PERCENT}%",
            ),
            Figure("centrality of the optimum", format_percent(landscape.centrality[0]), "of all minima's PageRank"),
            Figure(f"centrality within {_CLOSE_PERCENT}%", format_percent(close), "higher is easier to search"),
        ],
        sections=[
            section("Minima", _centrality(landscape), _minima(landscape), _close(landscape), _table(landscape)),
            section("Flow graph", _graph(landscape.graph, landscape.optimum) if landscape.graph else None),
        ],
        warnings=landscape.warnings,
    )


def _words(configuration: Mapping[str, Any], between: str = ", ") -> str:
    return joined((f"{name}={value}" for name, value in configuration.items()), between)


def _centrality(landscape: Landscape) -> Chart:
    shares = {
        "centrality": landscape.centrality,
        "of the minima": [count / landscape.minima for count in landscape.minima_within],
        "of valid points": [count / landscape.valid for count in landscape.points_within],
    }
    margins = [100 * margin for margin in landscape.margins]
    traces = [
        charts.points(
            name,
            margins,
            [100 * share for share in own],
            [
                f"within {margin:.0f}%: {format_percent(share)} {name}"
                for margin, share in zip(margins, own, strict=True)
            ],
            "lines+markers",
            line={"color": charts.colour(index), "width": 1.6},
            marker={"symbol": charts.symbol(index), "size": 6},
        )
        for index, (name, own) in enumerate(shares.items())
    ]
    layout = {
        "xaxis": charts.axis("margin above the optimum (%)"),
        "yaxis": charts.axis("share within it (%)", rangemode="tozero"),
    }
    return Chart("Proportion of centrality", traces, layout, _CENTRALITY, half=True)


def _minima(landscape: Landscape) -> Chart:
    minima = sorted(landscape.local_minima, key=lambda one: (one.fraction < 1, -one.share))[:_MOST_MINIMA_DRAWN]
    hover = [f"{one.fitness:.6g}\n" + _words(one.configuration, "\n") for one in minima]
    shares = [100 * one.share for one in minima]
    dots = charts.points(
        "minima", [one.fraction for one in minima], shares, hover, marker={"color": "blue", "size": 7, "opacity": 0.7}
    )
    layout = {"xaxis": charts.axis("fraction of the optimum"), "yaxis": charts.log_axis("centrality (%)", shares)}
    note = "A minimum that is high up and to the left is a trap: poor, and often reached."
    some = f" The {len(minima):,} most central are drawn." if len(minima) < landscape.minima else ""
    return Chart("Local minima", [dots], layout, note + some, half=True)


def _close(landscape: Landscape) -> Table:
    rows: list[Row] = [
        [
            f"{at}%",
            whole(landscape.points_within[at]),
            whole(landscape.minima_within[at]),
            number(landscape.centrality[at], format_percent),
        ]
        for at in _PERCENTS
    ]
    return Table(["within", "points", "minima", "centrality"], rows, "Close to the optimum", _CENTRALITY, folded=True)


def _table(landscape: Landscape) -> Table:
    shown, best = landscape.local_minima[:_MOST_ROWS], landscape.local_minima[0].configuration
    rows: list[Row] = [
        [
            Cell(f"{one.fitness:.6g}", one.fitness),
            Cell(f"{one.fraction:.3f}", one.fraction),
            number(one.share, format_percent),
            _words({name: value for name, value in one.configuration.items() if value != best[name]}),
        ]
        for one in shown
    ]
    title = f"The best {len(shown)} local minima" if len(shown) < landscape.minima else "Every local minimum"
    return Table(
        [f"fitness ({landscape.objective})", "fraction", "centrality", "<how it differs from the optimum"],
        rows,
        title,
        short=_SHORT_ROWS,
    )


def _basins(graph: FlowGraph) -> dict[int, list[int]]:
    """The valid nodes by where the steepest descent from them ends, the best basin and its best nodes first."""
    fitness = {at: node.fitness for at, node in enumerate(graph.nodes) if node.fitness is not None}
    steepest = {at: at for at in fitness}
    for source, target in graph.edges:
        if source in fitness and target in fitness:
            steepest[source] = min(steepest[source], target, key=lambda at: (fitness[at], at))
    end, basins = dict[int, int](), collections.defaultdict(list)
    for at in sorted(fitness, key=lambda at: (fitness[at], at)):
        end[at] = end.get(steepest[at], at)
        basins[end[at]].append(at)
    return basins


def _graph(graph: FlowGraph, optimum: float) -> Chart:
    """Each basin is a funnel: its minimum in the middle, and worse points further out and higher up."""
    places: dict[int, tuple[float, float]] = {}
    for basin in _basins(graph).values():
        middle = len(places) + len(basin) / 2
        for order, at in enumerate(basin):
            places[at] = middle + math.ceil(order / 2) * (-1) ** order, optimum / (graph.nodes[at].fitness or optimum)
    edges = [
        (places[source], places[target]) for source, target in graph.edges if source in places and target in places
    ]
    ends = [end for edge in edges[:: math.ceil(len(edges) / _MOST_EDGES) or 1] for end in (*edge, (None, None))]
    lines: charts.Spec = {"line": {"color": "grey", "width": 0.5}, "opacity": 0.6}
    traces = [charts.line("step to a better neighbour", [x for x, _ in ends], [y for _, y in ends], "grey", **lines)]
    most = max(graph.nodes[at].pagerank for at in places)
    for name, is_minimum, shade, symbol in (
        ("point", False, "blue", "circle"),
        ("local minimum", True, "orange", "diamond"),
    ):
        own = {at: graph.nodes[at] for at in places if graph.nodes[at].is_minimum == is_minimum}
        hover = [f"{node.fitness:.6g}\n" + _words(node.configuration, "\n") for node in own.values()]
        sizes = [4 + 20 * math.sqrt(node.pagerank / most) for node in own.values()]
        marker = {"color": shade, "symbol": symbol, "size": sizes, "line": {"color": "panel", "width": 0.5}}
        traces.append(
            charts.points(name, [places[at][0] for at in own], [places[at][1] for at in own], hover, marker=marker)
        )
    layout = {
        "xaxis": charts.axis("basins of steepest descent, the best first", showticklabels=False, showgrid=False),
        "yaxis": charts.axis("fraction of the optimum", autorange="reversed"),
        "height": 520,
    }
    note = "Search flows downwards, and a point's size shows its PageRank. Failed and absent points are not drawn."
    return Chart("Fitness flow graph", traces, layout, note)
