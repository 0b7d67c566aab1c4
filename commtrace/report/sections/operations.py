"""Time by operation, and the table of every collective."""

from collections.abc import Sequence

from commtrace.analysis.results import Breakdown
from commtrace.analysis.wording import call_text
from commtrace.report import charts
from commtrace.report.layout import LOWER_BOUND, Cell, Chart, Section, Table, joined, number, section, shortened, whole
from commtrace.report.sections.bandwidth import group_label
from commtrace.runtime.units import format_bandwidth, format_bytes, format_number, format_seconds
from commtrace.trace.calls import Collective
from commtrace.trace.facts import Origin
from commtrace.trace.schema import Phase

_MOST_BARS, _MOST_ROWS = 12, 500

# A legend's entry and its colour, with the seconds of each bar.
_Series = tuple[str, str, Sequence[float | None]]


def operations_section(breakdown: Breakdown | None, collectives: Sequence[Collective]) -> Section:
    if breakdown and breakdown.collectives:
        return section("Operations", _per_step(breakdown), tag=breakdown.basis)
    return section("Operations", _in_total(collectives), tag=Origin.MEASURED)


def _per_step(breakdown: Breakdown) -> Chart:
    calls = breakdown.collectives[:_MOST_BARS]
    details = [_calls(call.calls_per_step, call.size_bytes) for call in calls]
    series: list[_Series] = [
        (*charts.PARTS["transfer"], [call.transfer_s for call in calls]),
        (*charts.PARTS["waiting"], [call.waiting_s for call in calls]),
        ("hidden behind other work", "green", [call.hidden_s for call in calls]),
    ]
    span = "in the recording" if breakdown.whole_recording else "per step"
    return _chart(
        [call.op if call.group in call.op.split() else f"{call.group} {call.op}" for call in calls],
        details,
        series,
        span,
        "Times and calls are those of the mean rank.",
    )


def _in_total(collectives: Sequence[Collective]) -> Chart | None:
    kinds: dict[str, list[Collective]] = {}
    for row in collectives:
        if row.total_s and row.phase == Phase.TRAINING:
            kinds.setdefault(f"{row.group} {row.name or row.op}", []).append(row)
    totals_s = {name: sum(row.total_s or 0 for row in rows) for name, rows in kinds.items()}
    names = sorted(kinds, key=lambda name: -totals_s[name])[:_MOST_BARS]
    details = [_calls(sum(row.calls for row in kinds[name])) for name in names]
    series: list[_Series] = [
        ("in the calls", "orange", [totals_s[name] for name in names]),
        (*charts.PARTS["waiting"], [sum(row.wait_s or 0 for row in kinds[name]) for name in names]),
    ]
    return _chart(names, details, series, "in the whole input", "Start-up is left out.") if len(names) > 1 else None


def _calls(count: float, size_bytes: float | None = None) -> str:
    return call_text(f"{format_number(count)} call{'s' * (format_number(count) != '1')}", size_bytes)


def _chart(names: Sequence[str], details: Sequence[str], series: Sequence[_Series], span: str, note: str) -> Chart:
    totals_s = [sum(times_s[at] or 0 for _, _, times_s in series) for at in range(len(names))]
    unit_s, unit = charts.time_unit(max(totals_s, default=1.0))
    traces = [
        charts.bars(
            label,
            [time_s and time_s / unit_s for time_s in times_s],
            shade,
            [f"{name}\n{label}: {format_seconds(time_s)}" for name, time_s in zip(names, times_s, strict=True)],
        )
        for label, shade, times_s in series
        if any(times_s)
    ]
    if traces:
        texts = [f"  {format_seconds(total_s)}, {detail}" for total_s, detail in zip(totals_s, details, strict=True)]
        traces.append(charts.labels([total_s / unit_s for total_s in totals_s], texts))
    layout = {
        "barmode": "stack",
        "xaxis": charts.axis(f"time {span} ({unit})", range=[0, 1.35 * max(totals_s, default=1.0) / unit_s]),
        "yaxis": charts.rows_axis(names),
        "height": charts.rows_height(len(names)),
        "showlegend": True,
    }
    return Chart("Time by operation", traces, layout, note)


def collectives_section(collectives: Sequence[Collective]) -> Section:
    def cost(row: Collective) -> tuple[bool, float, float]:
        return (
            row.phase == Phase.TRAINING,
            row.total_s or 0,
            (row.size_bytes or 0) * (row.calls or row.calls_per_step or 0),
        )

    shown = sorted(collectives, key=cost, reverse=True)[:_MOST_ROWS]
    columns = ["<group", "<operation", "size", "calls", "per step", "total", "mean", "p99", "waiting", "algbw", "busbw"]
    notes = (
        len(shown) < len(collectives) and f"The costliest {len(shown):,} of {len(collectives):,} rows.",
        "Sizes and bandwidths follow nccl-tests, and calls are counted as one rank sees them.",
        any(row.enqueue_only for row in shown) and "Where only a call's launch was timed, it has no bandwidth.",
    )
    return section("Collectives", Table([*columns, "<note"], list(map(_cells, shown)), note=joined(notes, " ")))


def _cells(row: Collective) -> list[Cell | str]:
    return [
        group_label(row.group, row.group_size),
        Cell(shortened(row.name or row.op, 48), tag=None if row.source == Origin.MEASURED else row.source),
        number(row.size_bytes, format_bytes),
        whole(row.calls),
        number(row.calls_per_step, format_number),
        *(number(time_s, format_seconds) for time_s in (row.total_s, row.mean_s, row.p99_s, row.wait_s)),
        number(row.algbw_bytes_per_s, format_bandwidth),
        number(row.busbw_bytes_per_s, format_bandwidth, LOWER_BOUND if row.lower_bound else None),
        joined((row.phase != Phase.TRAINING and row.phase, row.enqueue_only and "launch only", row.algorithm)),
    ]
