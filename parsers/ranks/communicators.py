"""NCCL's communicators: who is in each, and from that each GPU's global rank, of which NCCL knows nothing."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.ranks.roles import group_name
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Origin
from commtrace.trace.schema import GROUPS


class Gpu(NamedTuple):
    host: str
    dev: int
    pid: int
    process: int


@dataclasses.dataclass
class Member:
    gpu: Gpu
    pointer: str  # Means something only in its process, and only until it is destroyed.
    since: int  # The `order` of its first record.
    size: int
    local_rank: int | None = None  # None where only its calls were logged.
    label: Hashable = None  # What the log says that all members share.
    turn: int = 0  # How many of the same label and size its GPU had joined before.
    global_rank: int | None = None  # RCCL prints it.

    @property
    def key(self) -> Hashable:
        return self.label, self.size, self.turn


def check_size(ranks: int) -> None:
    if ranks > MAX_RANKS:
        raise InputError(f"NCCL's lines name {ranks:,} ranks, past the limit of {MAX_RANKS:,}; check the log")


class Numbering(NamedTuple):
    ranks: dict[Gpu, int]
    world_size: int | None
    guessed: bool  # The numbers follow the order of hosts and devices, and may not be the job's own.

    @property
    def whole(self) -> bool:
        """Whether every rank was seen. The largest communicator of only some need not be the whole job."""
        return len(self.ranks) == self.world_size and not self.guessed


def numbering(members: Sequence[Member], others: Sequence[Gpu]) -> Numbering:
    """A GPU's rank in the largest communicator, if all are in that one. `others` joined none."""
    largest = max((member.size for member in members), default=0)
    gpus = {member.gpu for member in members}
    ranks = {m.gpu: m.local_rank for m in reversed(members) if m.size == largest and m.local_rank is not None}
    stated = {
        m.gpu: m.global_rank for m in members if 0 <= (m.global_rank or 0) < MAX_RANKS and m.global_rank is not None
    }
    for known in (ranks, stated):
        if gpus and len(set(known.values())) == len(gpus):
            return Numbering(known, max(largest, max(known.values()) + 1), guessed=False)
    lowest: dict[str, int] = defaultdict(lambda: largest)
    for gpu, rank in ranks.items():
        lowest[gpu.host] = min(lowest[gpu.host], rank)
    ordered = sorted(gpus.union(others), key=lambda gpu: (lowest[gpu.host], _natural(gpu.host), gpu))
    world_size = max(largest, len(ordered)) if members else None
    return Numbering({gpu: rank for rank, gpu in enumerate(ordered)}, world_size, guessed=len(ordered) > 1)


def _natural(host: str) -> str:
    """So that n2 comes before n10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(12), host)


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
