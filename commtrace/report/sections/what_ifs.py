"""The what-if that was asked for and the usual ones, each with its range; and what schedulers would change."""

import math
from collections.abc import Sequence

from commtrace.analysis.wording import time_and_share
from commtrace.replay.prediction import Prediction
from commtrace.replay.scheduling import ScheduledPrediction
from commtrace.replay.uncertainty import half_width
from commtrace.report import charts
from commtrace.report.contents import Report, WhatIf
from commtrace.report.layout import (
    PREDICTED,
    Card,
    Cell,
    Chart,
    Notes,
    Section,
    Table,
    change,
    factor,
    joined,
    number,
    section,
)
from commtrace.runtime.units import format_bytes, format_count, format_percent, format_seconds, format_usd
from commtrace.trace.facts import describe

_FITS = {
    True: Cell("fits", tone="good"),
    False: Cell("does not fit", tone="bad"),
    None: Cell("unchecked", tone="plain"),
}


def change_of(prediction: Prediction) -> str:
    return describe({name: prediction.target[name] for name in prediction.changed}) or "nothing changed"


def likely(prediction: Prediction) -> str:
    low, high = format_seconds(prediction.step_low_s), format_seconds(prediction.step_high_s)
    return f"likely {low} to {high}" if low != high else ""


def reference_s(prediction: Prediction) -> float:
    return prediction.measured_step_s or prediction.baseline_step_s


def priced_steps(prediction: Prediction) -> tuple[int, str]:
    """Enough steps to cost at least a cent, and that in words."""
    count = next((count for count in (1, 1000) if count * (prediction.usd_per_step or 1) >= 0.01), 10**6)
    return count, f"per {count:,} steps" if count > 1 else "per step"


def what_ifs_section(report: Report) -> Section:
    asked, baseline = report.what_if, report.baseline
    what_ifs = [*([WhatIf(f"yours: {change_of(asked)}", asked)] if asked else []), *report.usual_what_ifs]
    if not what_ifs:
        return section("What-ifs")
    rows = [*([WhatIf("as recorded", baseline)] if baseline else []), *what_ifs]
    steps = [(name, _parts(one)) for name, one in (("as recorded", baseline), ("what-if", asked)) if one]
    return section(
        "What-ifs",
        _ranges(rows, asked),
        _table(rows, baseline),
        charts.stacked_steps("Where the replayed step goes", steps) if asked else None,
        Notes(_trust(what_ifs[0].prediction, bool(asked))),
        tag=PREDICTED,
    )


def _parts(prediction: Prediction) -> dict[str, float]:
    waits = "bubble" if prediction.target.get("pp", 1) > 1 else "waiting"
    return {
        "compute": prediction.compute_s,
        "transfer": prediction.exposed_comm_s,
        waits: prediction.bubble_s,
        "unknown": prediction.unexplained_s,
    }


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

    def cells(name: str, one: Prediction) -> list[Cell | str]:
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
            change(cost),
            _FITS[one.fits] if one.changed else "",
        ]

    columns = ["step", "likely", "throughput", "tokens/s", "MFU", f"cost {per}", "per billion tokens"]
    return Table(
        ["<what if", *columns, "cost of equal work", "<memory"], [cells(row.name, row.prediction) for row in rows]
    )


def work_of(prediction: Prediction) -> float | None:
    """The tokens of its step over those of the recorded one. None if the batch is new and the old one unknown."""
    run, target = prediction.run, prediction.target
    if any(name in prediction.changed and name not in run for name in ("global_batch", "seq")):
        return None
    batch = next((name for name in ("global_batch", "gpus") if name in run and name in target), None)
    return float((target[batch] / run[batch] if batch else 1) * (target["seq"] / run["seq"] if "seq" in run else 1))


def _trust(prediction: Prediction, asked: bool) -> list[str]:
    measured_s, unfitted_s, lines = prediction.measured_step_s, prediction.unfitted_step_s, []
    if measured_s:
        lines.append(
            f"The unchanged run replays in {format_seconds(prediction.baseline_step_s)}, and was measured at "
            f"{format_seconds(measured_s)}."
        )
    if measured_s and unfitted_s:
        error = format_percent(unfitted_s / measured_s - 1, signed=True)
        lines[0] += f" Before they were fitted to it, the models gave {format_seconds(unfitted_s)} ({error})."
    if measured_s:
        lines[0] += " Matching the recording does not test a change to it."
    if asked and prediction.errors:
        errors = sorted(prediction.errors.items(), key=lambda pair: -pair[1])
        lines.append(f"The range allows for {joined(f'{name} ({format_percent(error)})' for name, error in errors)}.")
    errors_alone = 1.02 * math.exp(half_width(prediction.errors))
    if asked and not prediction.step_high_s / errors_alone <= prediction.step_s <= prediction.step_low_s * errors_alone:
        lines.append("It is wider on one side because some of the recorded time could have more than one cause.")
    if prediction.stall_s:
        lines.append(
            f"Step times are medians. Costs also include {format_seconds(prediction.stall_s)} a step of stalls."
        )
    if asked and prediction.logger_off_step_s:
        unlogged = format_seconds(prediction.logger_off_step_s)
        lines.append(f"With DeepSpeed's logger off, the what-if would take {unlogged}.")
    return lines


def schedulers_section(prediction: ScheduledPrediction | None) -> Section:
    if not prediction or not (len(prediction.comparison) > 1 or prediction.advice):
        return section("Scheduling")
    advice = (
        Card(
            one.change + ".",
            f"saves {time_and_share(one.saved_s, one.step_s + one.saved_s)}",
            "good",
            remedy=joined((f"in {framework}, `{setting}`" for framework, setting in one.settings.items()), "; "),
        )
        for one in prediction.advice
    )
    rows: list[list[Cell | str]] = [
        [
            ", ".join(row.schedulers),
            row.ordering,
            Cell(format_bytes(row.chunk_bytes) if row.chunk_bytes else "whole", row.chunk_bytes),
            number(row.step_s, format_seconds),
            number(row.exposed_comm_s, format_seconds),
            change(row.step_s / prediction.comparison[0].step_s - 1),
        ]
        for row in prediction.comparison * (len(prediction.comparison) > 1)
    ]
    scope = [f"These figures are for the what-if, {change_of(prediction)}."] * bool(prediction.changed)
    order = ["Each saving comes on top of those above it."] * (len(prediction.advice) > 1)
    return section(
        "Scheduling",
        *advice,
        Table(["<schedulers", "<order", "chunks", "step", "exposed communication", "change"], rows),
        Notes([*scope, *order, *prediction.scheduler_notes]),
        tag=PREDICTED,
    )
