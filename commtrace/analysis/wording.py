"""Phrases that the findings, the verdicts and the views share."""

import itertools
from collections.abc import Iterable, Sequence

from commtrace.runtime.units import format_bytes, format_number, format_percent, format_seconds

_MOST_LISTED = 6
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


def listed(items: Sequence[str]) -> str:
    """`a, b and c`, cut short if there are many."""
    if len(items) > _MOST_LISTED:
        return f"{', '.join(items[: _MOST_LISTED - 1])} and {len(items) - _MOST_LISTED + 1:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def ranks_text(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-7 and 12`."""
    ordered, spans = sorted(set(ranks)), []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        spans += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return f"rank{'s' * (len(ordered) > 1)} {listed(spans)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def times_a_step(calls: float) -> str:
    number = format_number(calls)
    return "once a step" if number == "1" else f"{number} times a step"


def call_text(op: str, size_bytes: float | None) -> str:
    return f"{op} of {format_bytes(size_bytes)}" if size_bytes else op


def time_and_share(time_s: float, step_s: float | None) -> str:
    return format_seconds(time_s) + (f" ({format_percent(time_s / step_s)} of the step)" if step_s else "")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
