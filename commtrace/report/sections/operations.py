"""Time by operation."""

from collections.abc import Sequence

from commtrace.analysis.results import Breakdown, Diagnosis
from commtrace.analysis.wording import call_text, plain_group, plain_kernel
from commtrace.report import charts
from commtrace.report.document import Chart, Row, Section, Table, number, section
from commtrace.runtime.units import format_bytes, format_calls, format_seconds

_MOST_BARS, _SHORT_ROWS = 12, 5

# A legend's entry and its colour, with the seconds of each bar.
_Series = tuple[str, str, Sequence[float | None]]


def operations_section(diagnosis: Diagnosis) -> Section:
    if not ((breakdown := diagnosis.breakdown) and breakdown.collectives):
        return section("Operations")
    rows: list[Row] = [
        [
            *(plain_group(call.group), plain_kernel(call.op)),
            *(number(call.calls_per_step, format_calls), number(call.size_bytes, format_bytes)),
            *(number(time_s, format_seconds) for time_s in (call.transfer_s, call.waiting_s, call.hidden_s)),
        ]
        for call in breakdown.collectives
    ]
    title = "The costliest collectives" + ("" if breakdown.whole_recording else ", per step")
    columns = ["<group", "<op", "calls", "mean size", "exposed", "waiting", "hidden"]
    return section(
        "Operations",
        _per_step(breakdown),
        Table(columns, rows, title, folded=True, short=_SHORT_ROWS),
        tag=breakdown.basis,
    )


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
        [
            call.op if call.group in call.op.split() else f"{plain_group(call.group)} {plain_kernel(call.op)}"
            for call in calls
        ],
        details,
        series,
        span,
        "Times and calls are those of the mean rank.",
    )


def _calls(count: float, size_bytes: float | None = None) -> str:
    return call_text(f"{format_calls(count)} call{'s' * (format_calls(count) != '1')}", size_bytes)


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
