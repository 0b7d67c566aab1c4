"""Where the step goes: by kind of time, by group, and by the framework's own timers."""

from commtrace.analysis.results import Breakdown, Diagnosis
from commtrace.report import charts
from commtrace.report.layout import Notes, Section, Table, number, section
from commtrace.runtime.units import format_percent, format_seconds

_MOST_GROUPS = 20


def breakdown_section(diagnosis: Diagnosis) -> Section:
    timers = Table(
        ["<timer", "<covers", "quickest rank", "slowest rank"],
        [
            [one.name, one.kind.replace("_", " "), number(one.min_s, format_seconds), number(one.max_s, format_seconds)]
            for one in diagnosis.timers
        ],
        "The framework's timers, in the median step",
        "A parent timer contains others, so the rows do not add up.",
        folded=True,
    )
    if not (breakdown := diagnosis.breakdown):
        return section("Breakdown", timers)
    what = "recording" if breakdown.whole_recording else "step"
    return section(
        "Breakdown",
        charts.stacked_steps(f"Where the {what} goes", [(format_seconds(breakdown.step_s), breakdown.parts.known())]),
        Notes(breakdown.notes),
        _groups(breakdown, what),
        timers,
        tag=breakdown.basis,
    )


def _groups(breakdown: Breakdown, what: str) -> Table:
    return Table(
        ["<group", "exposed transfer", "waiting or bubble", f"share of the {what}", "hidden behind other work"],
        [
            [
                group.group,
                number(group.transfer_s, format_seconds),
                number(group.waiting_s, format_seconds),
                number((group.transfer_s + (group.waiting_s or 0)) / (breakdown.step_s or 1), format_percent),
                number(group.hidden_s, format_seconds),
            ]
            for group in breakdown.groups[:_MOST_GROUPS]
        ],
        "Communication by group",
    )
