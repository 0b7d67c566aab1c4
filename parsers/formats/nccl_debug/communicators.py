"""Which members make up one communicator."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.nccl_debug.members import Member, Numbering
from commtrace.parsers.roles import group_name
from commtrace.trace.facts import Origin
from commtrace.trace.schema import GROUPS


class Communicator(NamedTuple):
    members: Sequence[Member]  # Those that the log shows.
    ranks: list[int] | None  # Global ranks in the order of the local ones, if all are known.
    origin: Origin

    @property
    def size(self) -> int:
        return self.members[0].size


def communicators(members: Sequence[Member], numbers: Numbering) -> list[Communicator]:
    alike: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        alike[member.key].append(member)
    return [
        Communicator(together, _ranks(together, numbers), origin)
        for candidates in alike.values()
        for together, origin in _divided(candidates, numbers)
    ]


def _divided(candidates: list[Member], numbers: Numbering) -> Iterator[tuple[list[Member], Origin]]:
    first = candidates[0]
    by_local_rank: dict[int | None, list[Member]] = defaultdict(list)
    for member in sorted(candidates, key=lambda member: numbers.ranks[member.gpu]):
        by_local_rank[member.local_rank].append(member)
    distinct = len(by_local_rank) == len(candidates) and first.local_rank is not None
    if first.size == numbers.world_size or (first.label and distinct):
        yield candidates, Origin.MEASURED
    elif len(by_local_rank) == first.size > 1 and len({len(same) for same in by_local_rank.values()}) == 1:
        # No id before 2.16. In a regular layout the k-th of the GPUs with each local rank belong together.
        for together in zip(*by_local_rank.values(), strict=True):
            yield list(together), Origin.DERIVED if distinct else Origin.ASSUMED
    else:
        yield from (([member], Origin.MEASURED) for member in candidates)


def _ranks(members: Sequence[Member], numbers: Numbering) -> list[int] | None:
    size = members[0].size
    if len(members) == size:
        ordered = sorted((member.local_rank or 0, numbers.ranks[member.gpu]) for member in members)
        return [rank for _, rank in ordered]
    return list(range(size)) if size == numbers.world_size and not numbers.guessed else None


def groups_table(groups: Sequence[Communicator], numbers: Numbering) -> pl.DataFrame:
    rows = [
        (n, group_name(group.size, group.ranks, numbers.world_size), group.size, group.ranks, group.origin.value)
        for n, group in enumerate(groups)
    ]
    return pl.DataFrame(rows, schema=dict(GROUPS), orient="row")
