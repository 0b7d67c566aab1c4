"""What the page rests on, and what it could not answer."""

from collections.abc import Mapping
from typing import Any

from commtrace.report.contents import Report
from commtrace.report.layout import Cell, Fields, Notes, Section, Table, section, whole
from commtrace.trace.facts import Origin, spell

_MOST_INPUTS = 64


def facts_fields(title: str, facts: Mapping[str, Any], origins: Mapping[str, Origin]) -> Fields:
    return Fields(title, [(name, Cell(_spelt(value), tag=origins.get(name))) for name, value in facts.items()])


def _spelt(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) and value >= 10**6 else spell(value)


def assumptions_section(report: Report) -> Section:
    diagnosis, prediction = report.diagnosis, report.what_if or report.baseline
    unanswered = [[one.topic, one.reason, one.remedy] for one in diagnosis.not_measurable]
    files: list[list[Cell | str]] = [
        [file.path, ", ".join(file.formats), whole(file.used), whole(file.skipped)]
        for file in report.inputs[:_MOST_INPUTS]
    ]
    some = f"the first {len(files)} of " * (len(files) < len(report.inputs))
    return section(
        "Assumptions",
        facts_fields("The recorded run", diagnosis.run, diagnosis.origins),
        Notes(prediction.assumptions if prediction else [], "What the replay assumes"),
        Table(["<question", "<why not", "<what would answer it"], unanswered, "Not measurable from this log"),
        Notes([f"{one.part}: {one.reason}." for one in report.left_out], "Left out of this page"),
        Notes(diagnosis.hints, "To learn more", folded=bool(unanswered)),
        Notes(report.sources, "Sources", folded=True),
        Table(
            ["<file", "<format", "lines or records used", "skipped"],
            files,
            f"Input files ({some}{len(report.inputs):,})",
            folded=len(files) > 1,
        ),
    )
