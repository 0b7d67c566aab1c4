"""A job that stopped in a collective."""

from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.hang.roots import Fault, Hang, Root
from commtrace.analysis.results import Finding, StuckGroup
from commtrace.analysis.wording import group_text
from commtrace.runtime.words import capitalised, listed, ranks_text

_MOST_GROUPS = 5
_DUMPS = "Set TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, and give every rank's dump."
_SAME_ORDER = "Make every rank issue the same calls in the same order; TORCH_DISTRIBUTED_DEBUG=DETAIL checks each one."


def find(evidence: Evidence) -> Iterator[Finding]:
    if not (hang := evidence.hang):
        return
    certain = evidence.run.comm["finished"].count() > 0
    opening = "The job hung" if certain else "The ranks' last calls differ. Unless the log was cut short, the job hung"
    causes, remedies = zip(*(map(_root, hang.roots) if hang.roots else [_without_root(hang)]), strict=True)
    lines = [_described(group) for group in hang.groups[:_MOST_GROUPS]]
    yield Finding(kind="hang", message=f"{opening}: {'; '.join(causes)}.", evidence=lines, remedy=" ".join(remedies))


def _root(root: Root) -> tuple[str, str]:
    who, call, group = ranks_text(root.ranks), root.group.stuck_call, group_text(root.group.group)
    match root.fault:
        case Fault.OTHER_CALL:
            return f"in {group}, {who} issued {root.group.mismatched[0].call} where the rest issued {call}", _SAME_ORDER
        case Fault.STOPPED:
            return (
                f"{who} never finished a call that the others in {group} did, so the GPU or its links stopped",
                f"Check the GPU and NIC of {who} (dmesg for Xid errors, dcgmi diag, ibstat), and drain the node.",
            )
        case Fault.ABSENT:
            return (
                f"{who} never issued the {call} that {group} waits in",
                f"See what {who} did instead: its own log, and its stack (py-spy dump).",
            )


def _without_root(hang: Hang) -> tuple[str, str]:
    """Why the evidence cannot name a rank, and what would."""
    first = hang.groups[0]
    where = f"the {first.stuck_call} of {group_text(first.group)}"
    if first.mismatched:
        others = listed([f"{ranks_text(each.ranks)} issued {each.call}" for each in first.mismatched])
        return f"{others} where as many others issued {where}, and the evidence cannot tell who is wrong", _SAME_ORDER
    if silent := {rank for group in hang.groups if not group.missing for rank in group.unrecorded}:
        return (
            f"{where} did not finish. Nothing is known of {ranks_text(silent)}, so no rank can be named",
            f"Fetch the log or dump of {ranks_text(silent)}; silence does not show that a rank was missing.",
        )
    if hang.is_circle:
        return f"{ranks_text(rank for group in hang.groups for rank in group.waiting)} wait for each other", _SAME_ORDER
    whole = next((group for group in hang.groups if not group.missing), first)
    if whole.stuck_at is not None and len(whole.waiting) + len(whole.finished) != whole.size:
        return (
            f"{ranks_text(first.waiting)} timed out in {where}. Any other rank is silent, so none can be named",
            _DUMPS,
        )
    return (
        f"every rank issued the {whole.stuck_call} of {group_text(whole.group)} and it did not finish, so no one rank "
        "stands out",
        "Unless the dump was taken while the job ran, check the links and GPUs of that group (dmesg, ibstat).",
    )


def _described(group: StuckGroup) -> str:
    number = "" if group.stuck_at is None else f"call {group.stuck_at}, "
    parts = [
        group.last_common is not None and f"all issued call {group.last_common} ({group.last_common_call})",
        group.waiting and f"{ranks_text(group.waiting)} in {number}{group.stuck_call}",
        group.finished and f"finished: {ranks_text(group.finished)}",
        group.missing and f"missing: {ranks_text(group.missing)}",
        *(f"{ranks_text(each.ranks)} in {each.call}" for each in group.mismatched),
        group.unrecorded and f"silent: {ranks_text(group.unrecorded)}",
    ]
    return f"{capitalised(group_text(group.group))}: {'; '.join(part for part in parts if isinstance(part, str))}."
