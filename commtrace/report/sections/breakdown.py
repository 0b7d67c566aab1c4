"""Where the step goes: by kind of time, by group, and by the framework's own timers."""

from collections.abc import Mapping

from commtrace.analysis.results import Basis, Breakdown, Diagnosis
from commtrace.analysis.wording import PART_NAMES, plain_group
from commtrace.report import charts
from commtrace.report.document import Notes, Row, Section, Table, number, section
from commtrace.runtime.units import format_percent, format_seconds

_MOST_GROUPS, _SHORT_GROUPS, _SHORT_TIMERS = 20, 5, 6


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
        short=0 if diagnosis.breakdown and diagnosis.breakdown.basis == Basis.LOGGED else _SHORT_TIMERS,
    )
    if not (breakdown := diagnosis.breakdown):
        return section("Breakdown", timers)
    what = "recording" if breakdown.whole_recording else "step"
    return section(
        "Breakdown",
        charts.stacked_steps(f"Where the {what} goes", [("", breakdown.parts.known())]),
        parts_table(breakdown.parts.known(), f"Where the {what} goes", folded=True),
        Notes(breakdown.notes),
        _groups(breakdown, what),
        timers,
        tag=breakdown.basis,
    )


def parts_table(parts: Mapping[str, float], title: str = "", folded: bool = False) -> Table:
    step_s = sum(parts.values()) or 1
    rows: list[Row] = [
        [PART_NAMES[name], number(time_s, format_seconds), number(time_s / step_s, format_percent)]
        for name, time_s in parts.items()
        if time_s
    ]
    return Table(["<part", "time", "share"], rows, title, folded=folded)


def _groups(breakdown: Breakdown, what: str) -> Table:
    return Table(
        ["<group", "exposed transfer", "waiting or bubble", f"share of the {what}", "hidden behind other work"],
        [
            [
                plain_group(group.group),
                number(group.transfer_s, format_seconds),
                number(group.waiting_s, format_seconds),
                number((group.transfer_s + (group.waiting_s or 0)) / (breakdown.step_s or 1), format_percent),
                number(group.hidden_s, format_seconds),
            ]
            for group in breakdown.groups[:_MOST_GROUPS]
        ],
        "Communication by group",
        short=_SHORT_GROUPS if len(breakdown.groups) > 1 else 0,
    )
