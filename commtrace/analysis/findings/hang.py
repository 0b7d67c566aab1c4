"""A job that stopped in a collective."""

from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding, StuckGroup
from commtrace.runtime.words import listed, ranks_text

_MOST_GROUPS = 5


def find(evidence: Evidence) -> Iterator[Finding]:
    if not (stuck := evidence.stuck):
        return
    certain = evidence.run.comm["finished"].count() > 0
    opening = "The job hung" if certain else "The ranks' last calls differ. Unless the log was cut short, the job hung"
    cause, remedy = _cause(stuck)
    lines = [_described(group) for group in stuck[:_MOST_GROUPS]]
    yield Finding(kind="hang", message=f"{opening}: {cause}.", evidence=lines, remedy=remedy)


def _cause(stuck: list[StuckGroup]) -> tuple[str, str]:
    if odd := next((group for group in stuck if group.mismatched), None):
        others = listed([f"{ranks_text(each.ranks)} issued {each.call}" for each in odd.mismatched])
        return (
            f"in group {odd.group}, {others} where the rest issued {odd.stuck_call}",
            "Make every rank issue the same calls in the same order; TORCH_DISTRIBUTED_DEBUG=DETAIL checks each one.",
        )
    missing = {rank for group in stuck for rank in group.missing}
    # A rank that waits in one group is missing from its others through no fault of its own.
    if first := missing - {rank for group in stuck for rank in group.waiting}:
        group = next(group for group in stuck if first & set(group.missing))
        return (
            f"{ranks_text(first)} never issued the {group.stuck_call} that group {group.group} waits in",
            f"See what {ranks_text(first)} did instead: its own log, and its stack (py-spy dump).",
        )
    if unrecorded := {rank for group in stuck if not group.missing for rank in group.unrecorded}:
        return (
            f"no recorded rank is at fault, and there is no file of {ranks_text(unrecorded)}",
            f"Fetch the file of {ranks_text(unrecorded)}; a missing file does not show that a rank was missing.",
        )
    if whole := next((group for group in stuck if not group.missing), None):
        return (
            f"every rank of group {whole.group} issued its {whole.stuck_call}, and it did not finish",
            "Unless the dump was taken while the job ran, check the links and GPUs of that group (dmesg, ibstat).",
        )
    return (
        f"{ranks_text(missing)} wait for each other in different groups",
        "Make every rank call its groups in the same order.",
    )


def _described(group: StuckGroup) -> str:
    number = "" if group.stuck_at is None else f"call {group.stuck_at}, "
    parts = [
        group.last_common is not None and f"all issued call {group.last_common} ({group.last_common_call})",
        group.waiting and f"{ranks_text(group.waiting)} in {number}{group.stuck_call}",
        group.missing and f"missing: {ranks_text(group.missing)}",
        *(f"{ranks_text(each.ranks)} in {each.call}" for each in group.mismatched),
        group.unrecorded and f"no file: {ranks_text(group.unrecorded)}",
    ]
    return f"Group {group.group}: {'; '.join(part for part in parts if isinstance(part, str))}."
