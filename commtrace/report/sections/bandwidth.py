"""Busbw against size, a chart for each group, beside what its hardware should deliver."""

import itertools
from collections.abc import Sequence

from commtrace.analysis.results import Bandwidth, BandwidthRow, Curve, Health
from commtrace.analysis.wording import plain_group
from commtrace.report import charts
from commtrace.report.document import (
    LOWER_BOUND,
    Cell,
    Chart,
    Notes,
    Row,
    Section,
    Table,
    Text,
    Tone,
    number,
    section,
    whole,
)
from commtrace.report.sections.collectives import group_label
from commtrace.runtime.units import format_bandwidth, format_bytes, format_percent, format_seconds
from commtrace.runtime.words import counted, joined
from commtrace.trace.operations import Op

_MOST_GROUPS, _MOST_ROWS, _MOST_ROWS_UNFOLDED, _MOST_NOTES = 6, 300, 8, 8
_SHORT_ROWS = 10
_STRAY_GAP, _STRAY_SHARE = 10_000, 0.01
_TONES: dict[Health, Tone] = {Health.HEALTHY: "good", Health.DEGRADED: "bad", Health.TOO_FAST: "warn"}


def bandwidth_section(bandwidth: Bandwidth) -> Section:
    groups: dict[tuple[str, int | None], list[BandwidthRow]] = {}
    for row in bandwidth.rows:
        if row.size_bytes > 0 and row.busbw_bytes_per_s > 0:
            groups.setdefault((row.group, row.group_size), []).append(row)
    costliest = sorted(groups.values(), key=lambda rows: -sum(map(_total_s, rows)))[:_MOST_GROUPS]
    ops = [op for op in Op if any(row.op == op for rows in costliest for row in rows)]
    notes = list(dict.fromkeys([*bandwidth.notes, *(row.note for row in bandwidth.rows if row.note)]))
    return section(
        "Bandwidth",
        *(_chart(rows, bandwidth.curves, ops) for rows in costliest),
        Text(_key(bandwidth, len(groups)) if groups else "", muted=True, short=False),
        _table(bandwidth.rows),
        Notes(notes[:_MOST_NOTES] if groups else []),
    )


def _total_s(row: BandwidthRow) -> float:
    return row.calls * row.median_s


def _key(bandwidth: Bandwidth, groups: int) -> str:
    return joined(
        (
            any(row.tail_busbw_bytes_per_s for row in bandwidth.rows)
            and "A point is the median call, and its whisker reaches down to the slowest 1%.",
            any(row.lower_bound for row in bandwidth.rows) and "Hollow points are lower bounds.",
            bandwidth.curves and "Dashed lines are what the hardware should deliver.",
            groups > _MOST_GROUPS and f"The {_MOST_GROUPS} costliest of {groups} groups are drawn.",
        ),
        " ",
    )


def _without_strays(rows: Sequence[BandwidthRow]) -> Sequence[BandwidthRow]:
    """A few scalars, far below all else and of no cost, would squeeze the calls that matter into a corner."""
    sizes = sorted({row.size_bytes for row in rows})
    least = max((above for below, above in itertools.pairwise(sizes) if above > _STRAY_GAP * below), default=0)
    stray_s = sum(_total_s(row) for row in rows if row.size_bytes < least)
    return (
        [row for row in rows if row.size_bytes >= least] if stray_s < _STRAY_SHARE * sum(map(_total_s, rows)) else rows
    )


def _chart(timed: Sequence[BandwidthRow], curves: Sequence[Curve], ops: Sequence[Op]) -> Chart:
    rows = _without_strays(timed)
    note = f"Tiny calls, under {_STRAY_SHARE:.0%} of the time, are only in the table." if len(rows) < len(timed) else ""
    group, size = rows[0].group, rows[0].group_size
    sizes, values, traces = [row.size_bytes for row in rows], list[float](), []
    for index, op in enumerate(ops):
        if not (own := [row for row in rows if row.op == op]):
            continue
        traces.append(_points(own, index))
        values += traces[-1]["y"]
        for curve in (curve for curve in curves if (curve.group, curve.group_size, curve.op) == (group, size, op)):
            expected = [value / 1e9 for value in curve.busbw_bytes_per_s]
            values += expected
            sizes += curve.size_bytes
            style = {"legendgroup": "expected", "showlegend": False}
            traces.insert(
                0, charts.line(f"{op}, expected", curve.size_bytes, expected, charts.colour(index), "dash", **style)
            )
    if any(trace["mode"] == "lines" for trace in traces):
        traces.append(charts.line("expected", [None], [None], "muted", "dash", legendgroup="expected"))
    layout = {
        "xaxis": charts.size_axis([size for size in sizes if size > 0]),
        "yaxis": charts.log_axis("busbw (GB/s)", values) | {"rangemode": "tozero"},
        "showlegend": True,
        "hovermode": "x",  # Operations lie on top of each other, so all of one size are described.
    }
    return Chart(f"Group {plain_group(group)}" + (f", {size:,} ranks" if size else ""), traces, layout, note, half=True)


def _points(rows: Sequence[BandwidthRow], index: int) -> charts.Spec:
    medians = [row.busbw_bytes_per_s / 1e9 for row in rows]
    tails = [(row.tail_busbw_bytes_per_s or row.busbw_bytes_per_s) / 1e9 for row in rows]
    symbols = [charts.symbol(index) + ("-open" if row.lower_bound else "") for row in rows]
    shade = charts.colour(index)
    return charts.points(
        rows[0].op.value,
        [row.size_bytes for row in rows],
        medians,
        list(map(_hover, rows)),
        marker={"color": shade, "symbol": symbols, "size": 9, "line": {"color": shade, "width": 1.5}},
        error_y=charts.error_bars(medians, tails, medians, shade) | {"width": 0, "thickness": 1},
    )


def _hover(row: BandwidthRow) -> str:
    expected = row.expected_busbw_bytes_per_s
    lines = (
        f"{row.op} of {format_bytes(row.size_bytes)}, {counted(row.calls, 'call')}",
        f"{'at least ' * row.lower_bound}{format_bandwidth(row.busbw_bytes_per_s)} in {format_seconds(row.median_s)}",
        expected and f"expected {format_bandwidth(expected)}: {row.verdict}",
    )
    return joined(lines, "\n")


def _table(rows: Sequence[BandwidthRow]) -> Table:
    def cells(row: BandwidthRow) -> Row:
        expected = row.expected_busbw_bytes_per_s
        return [
            group_label(row.group, row.group_size),
            row.op,
            number(row.size_bytes, format_bytes),
            whole(row.calls),
            number(row.median_s, format_seconds),
            number(row.busbw_bytes_per_s, format_bandwidth, LOWER_BOUND if row.lower_bound else None),
            number(row.tail_busbw_bytes_per_s, format_bandwidth),
            number(expected, format_bandwidth, "assumed" if row.reference == "default" else None),
            number(row.busbw_bytes_per_s / expected if expected else None, format_percent),
            "" if row.verdict == Health.UNKNOWN else Cell(row.verdict, tone=_TONES.get(row.verdict, "plain")),
        ]

    kept = set(map(id, sorted(rows, key=_total_s, reverse=True)[:_MOST_ROWS]))
    shown = [row for row in rows if id(row) in kept]
    return Table(
        [
            "<group",
            "<op",
            "size",
            "calls",
            "median time?",
            "busbw",
            "slowest 1%?",
            "expected",
            "of expected?",
            "<verdict",
        ],
        list(map(cells, shown)),
        "Bus bandwidth by size"
        + (f", the costliest {len(shown):,} of {len(rows):,}" if len(shown) < len(rows) else ""),
        folded=len(shown) > _MOST_ROWS_UNFOLDED and all(row.verdict != Health.DEGRADED for row in shown),
        short=_SHORT_ROWS,
        weights=list(map(_total_s, shown)),
    )
