"""Advice, and what schedulers would change."""

from commtrace.analysis.wording import time_and_share
from commtrace.replay.scheduling import ScheduledPrediction
from commtrace.report.document import (
    PREDICTED,
    Card,
    Cell,
    Notes,
    Row,
    Section,
    Table,
    Text,
    change,
    number,
    section,
)
from commtrace.runtime.units import format_bytes, format_percent, format_seconds
from commtrace.runtime.words import joined

_VISIBLE_SHARE = 0.001


def schedulers_section(prediction: ScheduledPrediction | None) -> Section:
    if not prediction:
        return section("Advice")
    advice = (
        Card(
            one.change + ".",
            f"saves {time_and_share(one.saved_s, one.step_s + one.saved_s)}",
            "good",
            remedy=joined((f"in {framework}, `{setting}`" for framework, setting in one.settings.items()), "; "),
        )
        for one in prediction.advice
    )
    differ = any(abs(row.saved_s) >= _VISIBLE_SHARE * prediction.comparison[0].step_s for row in prediction.comparison)
    rows: list[Row] = [
        [
            ", ".join(row.schedulers),
            row.ordering,
            Cell(format_bytes(row.chunk_bytes) if row.chunk_bytes else "whole", row.chunk_bytes),
            number(row.step_s, format_seconds),
            number(row.exposed_comm_s, format_seconds),
            change(row.step_s / prediction.comparison[0].step_s - 1),
        ]
        for row in (prediction.comparison if differ else ())
    ]
    notes = prediction.scheduler_notes if differ or len(prediction.comparison) == 1 else []
    if len(prediction.comparison) > 1 and not differ:
        notes = [f"None changes the step by {format_percent(_VISIBLE_SHARE)}."]
    elif len(prediction.comparison) == 1 and len(names := prediction.comparison[0].schedulers) > 1:
        notes = [f"These cannot differ here: {', '.join(names)}.", *notes]
    table = Table(["<schedulers", "<order", "chunks", "step", "exposed", "change"], rows, "Schedulers")
    order = Text("Each saving comes on top of those above it." if prediction.advice[1:] else "", muted=True)
    return section("Advice", *advice, order, table, Notes(notes, "" if rows else "Schedulers"), tag=PREDICTED)
