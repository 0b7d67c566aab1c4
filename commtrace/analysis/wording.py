"""Phrases that the findings, the verdicts and the views share."""

import re

from commtrace.analysis.results import PhaseChange
from commtrace.runtime.units import format_bytes, format_calls, format_percent, format_seconds
from commtrace.runtime.words import listed, shortened
from commtrace.trace.calls import UNKNOWN_GROUP
from commtrace.trace.phases import Cause

PART_NAMES = {
    "compute": "compute",
    "transfer": "exposed transfer",
    "waiting": "waiting for other ranks",
    "bubble": "pipeline bubble",
    "idle": "idle (host, copies)",
    "unknown": "not accounted for",
}
CAUSE_NAMES = PART_NAMES | {
    "count": "the number of calls",
    "size": "the size of calls",
    "bandwidth": "bandwidth",
    "overlap": "overlap",
    "communication": "communication",
    "unknown": "time that is not accounted for",
    "outliers": "the median's distance from the mean",
}


# Megatron Core's descriptions of groups that span several axes.
_AXES = {"EXPERT": "ep", "TENSOR": "tp", "CONTEXT": "cp", "CP": "cp", "DATA": "dp", "PIPELINE": "pp"}
_GROUPS = {"MODEL_PARALLEL_GROUP": "tp+pp", "INTRA_DISTRIBUTED_OPTIMIZER_INSTANCE_GROUP": "optimizer"}


def plain_group(name: str) -> str:
    axes = [_AXES[word] for word in name.split("_") if word in _AXES and "_GROUP" in name]
    return _GROUPS.get(name) or "+".join(dict.fromkeys(axes)) or shortened(name, 24)


def plain_kernel(name: str) -> str:
    """`void dpsk::ep::internode::dispatch<8, true>(int*)` is `internode::dispatch`."""
    return shortened("::".join(re.split(r"[<(]", name.removeprefix("void "))[0].split("::")[-2:]) or name, 28)


def group_text(name: str) -> str:
    return "an unnamed group" if name == UNKNOWN_GROUP else f"group {plain_group(name.removeprefix('group '))}"


def times_a_step(calls: float) -> str:
    number = format_calls(calls)
    return "once a step" if number == "1" else f"{number} times a step"


def call_text(op: str, size_bytes: float | None) -> str:
    return f"{op} of {format_bytes(size_bytes)}" if size_bytes else op


def time_and_share(time_s: float, step_s: float | None) -> str:
    return format_seconds(time_s) + (f" ({format_percent(time_s / step_s)} of the step)" if step_s else "")


def change_text(change: PhaseChange) -> str:
    before, after = change.before, change.after
    since = f"{'the restart at ' if after.cause == Cause.RESTART else ''}step {after.first_step:,}"
    causes = [f"{CAUSE_NAMES[name]} ({format_seconds(abs(time_s))})" for name, time_s in change.causes_s.items()]
    return (
        f"From {since}{f' ({after.began})' if after.began else ''}, a step takes {format_seconds(after.median_s)} "
        f"where it took {format_seconds(before.median_s)}{f', mainly through {listed(causes)}' if causes else ''}."
    )
