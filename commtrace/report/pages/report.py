import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from commtrace.planning.wording import hardware_of
from commtrace.report.contents import Frontier, LeftOut, Report, optional
from commtrace.report.document import PREDICTED, Document, Figure, Notes, Section, section
from commtrace.report.explorer import explorer_section, locked_section
from commtrace.report.gather import Gathered
from commtrace.report.outlook import check_quick
from commtrace.report.pages import analyze
from commtrace.report.sections.assumptions import facts_fields, inputs_table
from commtrace.report.sections.collectives import collectives_section
from commtrace.report.sections.frontier import frontier_section
from commtrace.report.sections.prediction import cost_figure, likely, sentence_of
from commtrace.report.sections.run import run_text, title_of
from commtrace.report.sections.scheduling import schedulers_section
from commtrace.report.sections.steps import steps_section
from commtrace.report.sections.timeline import timeline_section
from commtrace.report.sections.what_ifs import what_ifs_section
from commtrace.runtime.units import format_count, format_percent, format_seconds
from commtrace.trace.facts import Origin


def lay_out(report: Report) -> Document:
    """Its page has the rest."""
    diagnosis = report.diagnosis
    return Document(
        command="report",
        title=title_of(report.inputs),
        subtitle=run_text(diagnosis.run),
        answer=[
            *diagnosis.verdict,
            *([sentence_of(report.what_if, report.baseline)] if report.what_if else []),
            *_choice(report.frontier),
        ],
        figures=[*analyze.figures_of(diagnosis), *_figures(report)],
        warnings=report.warnings,
    )


def whole_page(gathered: Gathered, command: Sequence[str]) -> tuple[Document, list[LeftOut]]:
    """With the parts that are left out, among them any section that could not be drawn.

    `command` replays the recorded run.
    """
    report, diagnosis, prediction = (
        gathered.report,
        gathered.report.diagnosis,
        gathered.report.what_if or gathered.report.baseline,
    )
    diagnosed = [(name, partial(each, diagnosis)) for name, each in analyze.SECTIONS.items()]
    parts: dict[str, Callable[[], Section]] = {
        **dict(diagnosed[:1]),
        "The explorer": lambda: _explorer(gathered, command),
        **dict(diagnosed[1:]),
        "Steps over time": lambda: steps_section(gathered.trace, diagnosis.steps),
        "The timeline": lambda: timeline_section(gathered),
        "What-ifs": lambda: what_ifs_section(report),
        "Schedulers": lambda: schedulers_section(prediction),
        "The cost frontier": lambda: frontier_section(report.frontier),
        "Collectives": lambda: collectives_section(report.collectives),
    }
    sections, left_out = [], list(report.left_out)
    for name, part in parts.items():
        with optional(name, left_out):
            sections.append(part())
    assumptions = section(
        "Assumptions",
        facts_fields("The recorded run", diagnosis.run, diagnosis.origins),
        Notes(prediction.assumptions if prediction else [], "What the replay assumes"),
        *analyze.limits_of(diagnosis),
        Notes([f"{one.part}: {one.reason}." for one in left_out], "Left out of this page"),
        Notes(report.sources, "Sources", folded=True),
        inputs_table(report.inputs),
    )
    return dataclasses.replace(lay_out(report), sections=[*sections, assumptions]), left_out


def _explorer(gathered: Gathered, command: Sequence[str]) -> Section:
    if not gathered.baseline:
        return locked_section(*(one.reason for one in gathered.report.left_out[:1]))
    check_quick(gathered.baseline)
    return explorer_section(gathered.replayer, gathered.baseline, gathered.asked, command)


def _choice(frontier: Frontier | None) -> Iterator[str]:
    if frontier and frontier.best.usd and frontier.baseline.usd and frontier.best.usd < frontier.baseline.usd:
        best, usd = frontier.best, frontier.baseline.usd
        savings = (format_percent(1 - (each or usd) / usd) for each in (best.usd, best.usd_high, best.usd_low))
        saving, least, most = savings
        sure = "within the error, that is a tie" if (best.usd_high or usd) >= usd else f"likely {least} to {most}"
        yield f"The same work would cost {saving} less on {hardware_of(best)} ({sure})."


def _figures(report: Report) -> Iterator[Figure]:
    if baseline := report.baseline:
        if not report.diagnosis.steps.median_s:
            yield Figure("step", format_seconds(baseline.step_s), likely(baseline), "modelled")
        if baseline.measured_mfu:
            speed = f"{format_count(baseline.tokens_per_s)} tokens/s" if baseline.tokens_per_s else ""
            yield Figure("MFU", format_percent(baseline.measured_mfu), speed, Origin.DERIVED)
        if cost := cost_figure(baseline):
            yield cost
    if what_if := report.what_if:
        label = f"step on {what_if.target['gpu']}" if "gpu" in what_if.changed else "step in the what-if"
        yield Figure(label, format_seconds(what_if.step_s), likely(what_if), PREDICTED)
