"""The page of `report`."""

from collections.abc import Callable

import msgspec

from commtrace.report.contents import Report, optional
from commtrace.report.gather import Gathered
from commtrace.report.layout import Page, Section
from commtrace.report.sections import summary
from commtrace.report.sections.assumptions import assumptions_section
from commtrace.report.sections.bandwidth import bandwidth_section
from commtrace.report.sections.breakdown import breakdown_section
from commtrace.report.sections.findings import findings_section
from commtrace.report.sections.frontier import frontier_section
from commtrace.report.sections.operations import collectives_section, operations_section
from commtrace.report.sections.ranks import ranks_section
from commtrace.report.sections.steps import steps_section
from commtrace.report.sections.timeline import timeline_section
from commtrace.report.sections.what_ifs import schedulers_section, what_ifs_section


def report_page(gathered: Gathered) -> tuple[Page, Report]:
    """The page, and its report with any section that could not be drawn added to `left_out`."""
    report, diagnosis = gathered.report, gathered.report.diagnosis
    parts: dict[str, Callable[[], Section]] = {
        "Bandwidth": lambda: bandwidth_section(diagnosis.bandwidth),
        "Time by operation": lambda: operations_section(diagnosis.breakdown, report.collectives),
        "The breakdown": lambda: breakdown_section(diagnosis),
        "Findings": lambda: findings_section(diagnosis),
        "Steps over time": lambda: steps_section(gathered.trace, diagnosis.steps),
        "Ranks": lambda: ranks_section(diagnosis),
        "The timeline": lambda: timeline_section(gathered),
        "What-ifs": lambda: what_ifs_section(report),
        "Schedulers": lambda: schedulers_section(report.what_if or report.baseline),
        "The cost frontier": lambda: frontier_section(report.frontier),
        "Collectives": lambda: collectives_section(report.collectives),
    }
    sections, left_out = [], list(report.left_out)
    for name, lay_out in parts.items():
        with optional(name, left_out):
            sections.append(lay_out())
    report = msgspec.structs.replace(report, left_out=left_out)
    page = Page(
        command="report",
        title=summary.title(report),
        subtitle=summary.subtitle(diagnosis.run),
        verdict=summary.verdict(report),
        tiles=summary.tiles(report),
        sections=[*sections, assumptions_section(report)],
        warnings=report.warnings,
    )
    return page, report
