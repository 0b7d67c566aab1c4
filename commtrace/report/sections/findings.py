"""What is wrong and what to change, the costliest first."""

from collections.abc import Sequence

from commtrace.analysis.results import Diagnosis, Finding, StuckGroup
from commtrace.analysis.wording import plain_group, time_and_share
from commtrace.report.document import Card, Section, Table, Tone, section, whole
from commtrace.runtime.words import joined, runs_of
from commtrace.trace.facts import describe

# Shares of the step.
_SERIOUS, _NOTABLE = 0.15, 0.03
_MOST_STUCK_GROUPS, _SHORT_STUCK_GROUPS = 200, 6


def findings_section(diagnosis: Diagnosis) -> Section:
    step_s = diagnosis.breakdown.step_s if diagnosis.breakdown else diagnosis.steps.median_s
    cards = (_card(finding, step_s) for finding in diagnosis.findings)
    return section("Findings", *cards, _stuck_groups(diagnosis.hang))


def _card(finding: Finding, step_s: float | None) -> Card:
    share = finding.lost_s / step_s if finding.lost_s and step_s else None
    badge, tone = finding.kind.replace("_", " "), _tone(finding, share)
    if finding.lost_s:
        badge += f": {time_and_share(finding.lost_s, step_s)}"
    gains = [f"{describe(gain.what_if)} saves {time_and_share(gain.saved_s, step_s)}" for gain in finding.gains]
    remedy = finding.remedy + (f" By a replay, each alone: {'; '.join(gains)}." if gains else "")
    return Card(finding.message, badge, tone, finding.evidence, remedy)


def _tone(finding: Finding, share: float | None) -> Tone:
    if share is None:
        return "bad" if finding.kind in ("hang", "crash", "wrong_results") else "warn"
    return "bad" if share >= _SERIOUS else "warn" if share >= _NOTABLE else "plain"


def _stuck_groups(groups: Sequence[StuckGroup]) -> Table:
    return Table(
        [
            "<group",
            "ranks",
            "<last call of all?",
            "<stuck at",
            "<waiting",
            "<never came",
            "<issued another",
            "<finished?",
            "<silent",
        ],
        [
            [
                plain_group(group.group),
                whole(group.size),
                _call(group.last_common, group.last_common_call),
                _call(group.stuck_at, group.stuck_call),
                runs_of(group.waiting),
                runs_of(group.missing),
                joined((f"{runs_of(other.ranks)}: {other.call}" for other in group.mismatched), "; "),
                runs_of(group.finished),
                runs_of(group.unrecorded),
            ]
            for group in groups[:_MOST_STUCK_GROUPS]
        ],
        "Groups that are stuck",
        "Nothing is known of a silent rank: it is not a missing one." if any(one.unrecorded for one in groups) else "",
        short=_SHORT_STUCK_GROUPS,
    )


def _call(sequence: int | None, words: str | None) -> str:
    return joined((sequence is not None and f"#{sequence}", words), " ")
