"""The ranks at the root of a hang. Those that only wait for another are never among them, nor are silent ones."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from commtrace.analysis.hang.groups import Stuck
from commtrace.analysis.results import StuckGroup

_MOST_SHOWN = 64


class Fault(Enum):
    OTHER_CALL = auto()
    STOPPED = auto()  # Its peers got through a call in which it still is, so its own GPU or links stopped.
    ABSENT = auto()  # It never issued the call, and waits in no other.


class Root(NamedTuple):
    fault: Fault
    ranks: list[int]
    group: StuckGroup  # One that shows it.


class Hang(NamedTuple):
    groups: list[StuckGroup]  # Those that show most of the suspects come first.
    roots: list[Root]
    is_circle: bool  # No root shows, and ranks wait for each other.

    @property
    def suspects(self) -> list[int]:
        return sorted({rank for root in self.roots for rank in root.ranks})


def hang_of(stuck: Sequence[Stuck]) -> Hang | None:
    if not stuck:
        return None
    groups = [one.group for one in stuck]
    waiting = {rank for group in groups for rank in _within(group)}
    shown = {
        Fault.OTHER_CALL: [_odd_ones(group) for group in groups],
        Fault.STOPPED: [_stopped(one) for one in stuck],
        Fault.ABSENT: [set(group.missing) - waiting for group in groups],
    }
    roots = [
        Root(fault, sorted(set().union(*ranks)), groups[ranks.index(max(ranks, key=len))])
        for fault, ranks in shown.items()
        if any(ranks)
    ]
    counts = [sum(map(len, own)) for own in zip(*shown.values(), strict=True)]
    order = sorted(range(len(groups)), key=lambda n: (-counts[n], not groups[n].mismatched, not groups[n].missing))
    is_circle = not roots and all(one.group.missing or one.held_elsewhere for one in stuck)
    return Hang([groups[n] for n in order[:_MOST_SHOWN]], roots, is_circle)


def _within(group: StuckGroup) -> list[int]:
    return [*group.waiting, *(rank for other in group.mismatched for rank in other.ranks)]


def _odd_ones(group: StuckGroup) -> set[int]:
    """None where as many issued another call as this one."""
    return {rank for other in group.mismatched if len(other.ranks) < len(group.waiting) for rank in other.ranks}


def _stopped(stuck: Stuck) -> set[int]:
    """A broadcast lets some go before the rest, so those that are left behind count only if they are the fewer."""
    group = stuck.group
    is_whole = not (group.missing or group.mismatched or stuck.held_elsewhere)
    return set(group.waiting) if is_whole and len(group.waiting) <= len(group.finished) else set()
