"""The pieces of plotly figures that the pages share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from commtrace.analysis.wording import PART_NAMES
from commtrace.report.document import Chart
from commtrace.runtime.units import format_bytes, format_percent, format_seconds
from commtrace.runtime.words import shortened

Spec = dict[str, Any]

# Okabe and Ito's colours, which stay apart under every kind of colour blindness. Shapes repeat what they say.
COLOURS = ("blue", "orange", "green", "purple", "sky", "red", "grey")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "star", "hexagram")
DASHES = ("solid", "dash", "dot")
SEQUENTIAL = [[0, "heat-low"], [0.5, "heat-middle"], [1, "heat-high"]]
DIVERGING = [[0, "blue"], [0.5, "heat-low"], [1, "red"]]

# The parts of a step, in the same words and colours on every page.
_PART_COLOURS = {
    "compute": "blue",
    "transfer": "orange",
    "waiting": "purple",
    "bubble": "sky",
    "idle": "grey",
    "unknown": "faint",
}
PARTS = {key: (PART_NAMES[key], shade) for key, shade in _PART_COLOURS.items()}
_TIME_UNITS = ((2 * 86400.0, 86400.0, "days"), (7200.0, 3600.0, "hours"), (600.0, 60.0, "minutes"), (1.0, 1.0, "s"))
_ROW_PX, _FRAME_PX = 31, 100


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def symbol(index: int) -> str:
    return SYMBOLS[index % len(SYMBOLS)]


def axis(title: str, **settings: Any) -> Spec:
    return {"title": {"text": title}, **settings}


def time_unit(longest_s: float) -> tuple[float, str]:
    """The seconds in the unit that suits an axis, and its name."""
    units = (*_TIME_UNITS, (1e-3, 1e-3, "ms"))
    return next(((unit_s, name) for least_s, unit_s, name in units if longest_s >= least_s), (1e-6, "µs"))


def log_axis(title: str, values: Iterable[float]) -> Spec:
    """With round, labelled ticks, as plotly's own are bare digits. Linear if the values lie close together."""
    positive = [value for value in values if value > 0] or [1.0]
    low, high = math.log10(min(positive)), math.log10(max(positive))
    if high - low < 0.7:
        return axis(title)
    steps = (1, 2, 5) if high - low < 3 else (1,)
    ticks = [step * 10.0**power for power in range(math.floor(low) - 1, math.ceil(high) + 1) for step in steps]
    labels = [f"{tick:,.{max(0, -math.floor(math.log10(tick) + 1e-9))}f}" for tick in ticks]
    above = next(tick for tick in ticks if tick >= 0.9 * max(positive))  # So that no point lies past the last label.
    return axis(title, type="log", tickvals=ticks, ticktext=labels, autorangeoptions={"include": 1.03 * above})


def size_axis(sizes_bytes: Sequence[int]) -> Spec:
    low, high = math.log2(min(sizes_bytes)) - 1, math.log2(max(sizes_bytes)) + 1
    stride = next(stride for stride in (1, 2, 4, 5, 10, 20) if (high - low) / stride <= 8)
    ticks = [2**power for power in range(0, math.ceil(high) + 1, stride)]
    span = [low * math.log10(2), high * math.log10(2)]
    return axis("message size", type="log", tickvals=ticks, ticktext=list(map(format_bytes, ticks)), range=span)


def rows_axis(labels: Sequence[str]) -> Spec:
    """Row `n` lies at `n`, from the top. Labels may then repeat, or look like numbers."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [shortened(label, 48) for label in labels]}
    return {**ticks, "range": [len(labels) - 0.5, -0.5], "showgrid": False, "fixedrange": True, "ticks": ""}


def rows_height(rows: int) -> int:
    return _FRAME_PX + _ROW_PX * rows + 12 * (rows == 1)


def points(
    name: str, x: Sequence[Any], y: Sequence[Any], hover: Sequence[str], mode: str = "markers", **style: Any
) -> Spec:
    return {"type": "scatter", "mode": mode, "name": name, "x": list(x), "y": list(y), **hovering(hover), **style}


def line(name: str, x: Sequence[Any], y: Sequence[Any], shade: str, dash: str = "solid", **style: Any) -> Spec:
    return points(name, x, y, (), "lines", line={"color": shade, "dash": dash, "width": 1.5}) | style


def bars(name: str, lengths: Sequence[float | None], shade: str, hover: Sequence[str], **style: Any) -> Spec:
    """One to a row of `rows_axis`."""
    place = {"type": "bar", "orientation": "h", "x": list(lengths), "y": list(range(len(lengths)))}
    return {**place, "name": name, "marker": fill(shade), **hovering(hover), **style}


def fill(shade: str) -> Spec:
    """What is faint is also hatched, so that it does not look like a measurement."""
    hatching = {"pattern": {"shape": "/", "fgcolor": "grey", "bgcolor": "faint", "size": 7, "solidity": 0.2}}
    return {"color": shade, "line": {"width": 0}} | (hatching if shade == "faint" else {})


def hovering(texts: Sequence[Any]) -> Spec:
    """Whole texts and no template, in which a log's `%{...}` would have a meaning."""
    return {"hovertext": list(texts), "hoverinfo": "text"} if texts else {"hoverinfo": "skip"}


def error_bars(values: Sequence[float], lows: Sequence[float], highs: Sequence[float], shade: str) -> Spec:
    above = [high - value for value, high in zip(values, highs, strict=True)]
    below = [value - low for value, low in zip(values, lows, strict=True)]
    return {"type": "data", "array": above, "arrayminus": below, "color": shade, "thickness": 1.3, "width": 4}


def rule(along: str, at: float, shade: str = "muted") -> Spec:
    """A dashed line across the plot at one value of the axis `along`."""
    across = "y" if along == "x" else "x"
    ends = {f"{along}0": at, f"{along}1": at, f"{across}ref": "paper", f"{across}0": 0, f"{across}1": 1}
    return {"type": "line", **ends, "line": {"color": shade, "width": 1.2, "dash": "dash"}}


def stacked_steps(title: str, steps: Sequence[tuple[str, Mapping[str, float]]], note: str = "") -> Chart:
    """A bar for each named step, split into its seconds by the keys of `PARTS`."""
    totals_s = [sum(parts.values()) or 1.0 for _, parts in steps]
    unit_s, unit = time_unit(max(totals_s, default=1.0))
    traces = []
    for key, (name, shade) in PARTS.items():
        times_s = [parts.get(key, 0.0) for _, parts in steps]
        shares = [time_s / total_s for time_s, total_s in zip(times_s, totals_s, strict=True)]
        hover = [
            f"{name}: {format_seconds(s)} ({format_percent(share)})" for s, share in zip(times_s, shares, strict=True)
        ]
        labels = [
            format_percent(share) * (time_s > 0.045 * max(totals_s))
            for time_s, share in zip(times_s, shares, strict=True)
        ]
        ink = "on-blue" if shade == "blue" else "ink" if shade == "faint" else "on-colour"
        inside = {"text": labels, "textposition": "inside", "insidetextanchor": "middle", "textfont": {"color": ink}}
        if any(times_s):
            traces.append(bars(name, [time_s / unit_s for time_s in times_s], shade, hover, textangle=0, **inside))
    layout = {
        "barmode": "stack",
        "xaxis": axis(f"time per step ({unit})", range=[0, max(totals_s, default=1.0) / unit_s]),
        "yaxis": rows_axis([name for name, _ in steps]),
        "height": rows_height(len(steps)) + 14,
        "showlegend": True,
    }
    return Chart(title, traces, layout, note)


def labels(ends: Sequence[float], texts: Sequence[str]) -> Spec:
    """A text to the right of each row's bar."""
    style = {"text": list(texts), "textposition": "middle right", "textfont": {"color": "muted"}, "showlegend": False}
    return points("", ends, range(len(ends)), (), "text", **style)


def columns_axis(title: str, names: Sequence[str]) -> Spec:
    """For the cells of a heatmap, of which up to 16 are named."""
    places = range(0, len(names), 2 ** max(0, math.ceil(math.log2(len(names) / 16))))
    return axis(
        title, tickvals=list(places), ticktext=[names[at] for at in places], showgrid=False, showline=False, ticks=""
    )


def heatmap(
    values: Sequence[Sequence[Any]], hover: Sequence[Any], legend: str, scale: Sequence[Any], low: float, high: float
) -> Spec:
    gap = 2 if max(map(len, values), default=0) <= 64 else 0
    bar = {"title": {"text": legend, "font": {"size": 11}}, "thickness": 10, "outlinewidth": 0, "ypad": 0, "nticks": 5}
    colours = {"colorscale": scale, "zmin": low, "zmax": high, "colorbar": bar}
    return {"type": "heatmap", "z": values, "xgap": gap, "ygap": 2, "hoverongaps": False, **colours, **hovering(hover)}


def step_axis(steps: Sequence[int]) -> Spec:
    """Never with a tick between two steps."""
    few = max(steps, default=0) - min(steps, default=0) < 10
    return axis("step (number)", showgrid=False, **({"dtick": 1} if few else {}))
