from collections.abc import Callable, Iterator, Sequence

from commtrace.analysis.results import BandwidthRow, Diagnosis
from commtrace.analysis.wording import call_text
from commtrace.report.document import LOWER_BOUND, Document, Figure, Notes, Section, section
from commtrace.report.sections.assumptions import facts_fields
from commtrace.report.sections.bandwidth import bandwidth_section
from commtrace.report.sections.breakdown import breakdown_section
from commtrace.report.sections.findings import findings_section
from commtrace.report.sections.operations import operations_section
from commtrace.report.sections.phases import phases_section
from commtrace.report.sections.ranks import ranks_section
from commtrace.report.sections.run import run_text, step_figure
from commtrace.runtime.units import format_bandwidth, format_percent, format_seconds
from commtrace.runtime.words import joined
from commtrace.trace.facts import Origin

SECTIONS: dict[str, Callable[[Diagnosis], Section]] = {
    "Findings": findings_section,
    "Phases": phases_section,
    "The breakdown": breakdown_section,
    "Time by operation": operations_section,
    "Ranks": ranks_section,
    "Bandwidth": lambda diagnosis: bandwidth_section(diagnosis.bandwidth),
}


def lay_out(diagnosis: Diagnosis) -> Document:
    limits = section(
        "Limits", *limits_of(diagnosis), facts_fields("The recorded run", diagnosis.run, diagnosis.origins)
    )
    return Document(
        command="analyze",
        title="Where the step goes, and what is wrong",
        subtitle=run_text(diagnosis.run),
        answer=diagnosis.verdict,
        figures=list(figures_of(diagnosis)),
        sections=[*(each(diagnosis) for each in SECTIONS.values()), limits],
        warnings=diagnosis.warnings,
    )


def limits_of(diagnosis: Diagnosis) -> list[Notes]:
    gaps = [f"{gap.topic.capitalize()}. {gap.reason} {gap.remedy}" for gap in diagnosis.not_measurable]
    return [Notes(gaps, "Not measurable from this log"), Notes(diagnosis.hints, "To learn more", folded=bool(gaps))]


def figures_of(diagnosis: Diagnosis) -> Iterator[Figure]:
    if step := step_figure(diagnosis.steps, diagnosis.origins):
        yield step
    if (breakdown := diagnosis.breakdown) and breakdown.step_s and breakdown.parts.transfer_s is not None:
        share = format_percent(breakdown.parts.transfer_s / breakdown.step_s)
        yield Figure(
            "exposed transfer",
            share,
            joined(("of the step", breakdown.may_hide_waiting and "with waiting")),
            breakdown.basis,
        )
    if diagnosis.stragglers and diagnosis.straggler_slowdown:
        worst = f"worst is rank {diagnosis.stragglers[0].rank}"
        yield Figure("straggler slowdown", f"{diagnosis.straggler_slowdown:.2f}x", worst, "modelled")
    if rows := diagnosis.bandwidth.rows:
        yield from _bandwidth_figures(rows, is_training=bool(breakdown))
    if diagnosis.overlap is not None:
        detail = f"of communication; {diagnosis.overlap_basis}"
        yield Figure("overlap", format_percent(diagnosis.overlap), detail)


def _bandwidth_figures(rows: Sequence[BandwidthRow], is_training: bool) -> Iterator[Figure]:
    """Of training, the call that costs most matters; of a benchmark, the two ends of its curve."""
    row = max(rows, key=lambda row: row.calls * row.median_s if is_training else row.busbw_bytes_per_s)
    what = joined((f"{row.group} {call_text(row.op, row.size_bytes)}", is_training and "the costliest"))
    tag = LOWER_BOUND if row.lower_bound else Origin.MEASURED
    yield Figure("busbw" if is_training else "peak busbw", format_bandwidth(row.busbw_bytes_per_s), what, tag)
    if is_training:
        return
    if expected := row.expected_busbw_bytes_per_s:
        origin = Origin.ASSUMED if row.reference == "default" else Origin.DERIVED
        yield Figure("expected there", format_bandwidth(expected), f"on {row.reference} hardware", origin)
    quickest = min(rows, key=lambda row: row.median_s)
    yield Figure(
        "quickest call", format_seconds(quickest.median_s), call_text(quickest.op, quickest.size_bytes), Origin.MEASURED
    )
