"""The phases of a run, where it has more than a warm-up and one steady pace."""

from commtrace.analysis.results import Diagnosis
from commtrace.analysis.wording import change_text
from commtrace.report.document import Notes, Row, Section, Table, number, section, whole
from commtrace.runtime.units import UNKNOWN, format_seconds
from commtrace.trace.facts import Origin
from commtrace.trace.phases import Cause

_SHORT_ROWS, _CHANGES_TOLD = 8, 3


def phases_section(diagnosis: Diagnosis) -> Section:
    phases = diagnosis.phases
    if sum(phase.cause != Cause.WARM_UP for phase in phases) < 2:
        return section("Phases")
    rows: list[Row] = [
        [
            phase.cause,
            phase.range,
            phase.began or UNKNOWN,
            whole(phase.global_batch),
            number(phase.median_s, format_seconds),
        ]
        for phase in phases
    ]
    told = {finding.message for finding in diagnosis.findings}
    changes = [text for change in diagnosis.phase_changes[-_CHANGES_TOLD:] if (text := change_text(change)) not in told]
    columns, note = ["<phase", "<steps", "<began", "batch", "median step"], "All other figures are of the last phase."
    table = Table(columns, rows, note=note, short=_SHORT_ROWS, weights=range(len(rows)))
    return section("Phases", table, Notes(changes), tag=Origin.MEASURED)
