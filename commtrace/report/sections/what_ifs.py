"""The what-if that was asked for and the usual ones, each with its range."""

from collections.abc import Sequence

from commtrace.replay.prediction import Prediction
from commtrace.report import charts
from commtrace.report.contents import Report, WhatIf
from commtrace.report.document import (
    PREDICTED,
    Cell,
    Chart,
    Notes,
    Row,
    Section,
    Table,
    change,
    factor,
    number,
    section,
)
from commtrace.report.sections.prediction import (
    change_of,
    is_tie,
    likely,
    parts_of,
    priced_steps,
    reference_s,
    trust,
    work_of,
)
from commtrace.runtime.units import format_count, format_percent, format_seconds, format_usd
from commtrace.runtime.words import joined

_FITS = {
    True: Cell("fits", tone="good"),
    False: Cell("does not fit", tone="bad"),
    None: Cell("unchecked", tone="plain"),
}


def what_ifs_section(report: Report) -> Section:
    asked, baseline = report.what_if, report.baseline
    what_ifs = [*([WhatIf(f"yours: {change_of(asked)}", asked)] if asked else []), *report.usual_what_ifs]
    if not what_ifs:
        return section("What-ifs")
    rows = [*([WhatIf("as recorded", baseline)] if baseline else []), *what_ifs]
    steps = [(name, parts_of(one)) for name, one in (("as recorded", baseline), ("what-if", asked)) if one]
    return section(
        "What-ifs",
        _ranges(rows, asked),
        _table(rows, baseline),
        charts.stacked_steps("Where the replayed step goes", steps) if asked else None,
        Notes(trust(what_ifs[0].prediction, bool(asked))),
        tag=PREDICTED,
    )


def _ranges(rows: Sequence[WhatIf], asked: Prediction | None) -> Chart:
    predictions = [row.prediction for row in rows]
    longest_s = max(one.step_high_s for one in predictions)
    unit_s, unit = charts.time_unit(longest_s)
    steps, lows, highs = zip(
        *((one.step_s / unit_s, one.step_low_s / unit_s, one.step_high_s / unit_s) for one in predictions), strict=True
    )
    shades = ["red" if one is asked else "blue" if one.changed else "grey" for one in predictions]
    hover = [joined((row.name, format_seconds(row.prediction.step_s), likely(row.prediction)), "\n") for row in rows]
    texts = [f"    {format_seconds(one.step_s)}{', does not fit' * (one.fits is False)}" for one in predictions]
    marker = {"color": shades, "size": 11, "symbol": ["diamond" if one is asked else "circle" for one in predictions]}
    whiskers = charts.error_bars(steps, lows, highs, "muted")
    traces = [
        charts.points("step", steps, range(len(rows)), hover, marker=marker, error_x=whiskers),
        charts.labels(highs, texts),
    ]
    layout = {
        "xaxis": charts.axis(f"step time ({unit})", range=[0, 1.2 * longest_s / unit_s]),
        "yaxis": charts.rows_axis([row.name for row in rows]) | {"showgrid": True},
        "shapes": [charts.rule("x", reference_s(predictions[0]) / unit_s) | {"layer": "below"}],
        "height": charts.rows_height(len(rows)) - 40,
        "showlegend": False,
    }
    note = "Whiskers are meant to hold the truth 8 times in 10. Another GPU comes with its usual node and network."
    return Chart("Step time", traces, layout, note)


def _table(rows: Sequence[WhatIf], baseline: Prediction | None) -> Table:
    count, per = priced_steps(rows[0].prediction)

    def cells(name: str, one: Prediction) -> Row:
        work, usd = work_of(one), baseline and baseline.usd_per_step
        cost = one.usd_per_step / work / usd - 1 if one.usd_per_step and usd and work and one.changed else None
        speed = work * one.baseline_step_s / one.step_s if work and one.step_s and one.changed else None
        return [
            name,
            number(one.step_s, format_seconds),
            Cell(likely(one).removeprefix("likely ") or "-", one.step_high_s - one.step_low_s),
            factor(speed),
            number(one.tokens_per_s, format_count),
            number(one.mfu, format_percent),
            number(one.usd_per_step and count * one.usd_per_step, format_usd),
            number(one.usd_per_billion_tokens, format_usd),
            Cell("a tie", 0)
            if cost is not None and is_tie(one, (1 + cost) * one.baseline_step_s / one.step_s)
            else change(cost),
            _FITS[one.fits] if one.changed else "",
        ]

    columns = ["step", "likely", "throughput", "tokens/s", "MFU", f"cost {per}", "per billion tokens"]
    return Table(
        ["<what if", *columns, "cost of equal work", "<memory"], [cells(row.name, row.prediction) for row in rows]
    )
