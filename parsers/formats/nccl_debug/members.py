"""Each GPU's place in each communicator, and from that its global rank, of which NCCL knows nothing."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.nccl_debug.records import Record
from commtrace.parsers.limits import MAX_RANKS
from commtrace.runtime.errors import InputError

# "ncclCommSplit comm 0xc rank 0 nranks 2 cudaDev 1 busId 1a000 parent 0xa splitCount 3 color 7 key 1 - Init COMPLETE"
_INIT = re.compile(r"comm (0x[0-9a-f]+) rank ([0-9]{1,9}) nranks ([0-9]{1,9})(?: cudaDev ([0-9]{1,4}))?")
_SPLIT = re.compile(r"parent (0x[0-9a-f]+)(?: (?:split|child)Count ([0-9]+))?(?: color (-?[0-9]+))?")
_ID = re.compile(r"commId (0x[0-9a-f]+)")  # From 2.16.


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


def members_in(records: pl.DataFrame) -> list[Member]:
    members = _initialised(records)
    members += _only_called(records, members)
    check_size(max((member.size for member in members), default=0))
    return members


def check_size(ranks: int) -> None:
    if ranks > MAX_RANKS:
        raise InputError(f"NCCL's lines name {ranks:,} ranks, past the limit of {MAX_RANKS:,}; check the log")


def _initialised(records: pl.DataFrame) -> list[Member]:
    members: list[Member] = []
    latest: dict[tuple[int, str], Member] = {}
    starting: set[tuple[int, str]] = set()
    turns: Counter[Hashable] = Counter()
    inits = records.filter(pl.col("record") == Record.INIT).select("order", "host", "pid", "process", "dev", "text")
    for order, host, pid, process, dev, text in inits.iter_rows():
        if not (match := _INIT.search(text)) or int(match[2]) >= int(match[3]):
            continue
        handle, size = (process, match[1]), int(match[3])
        if "Init START" in text:
            starting.add(handle)
        elif handle in starting:
            starting.remove(handle)
            continue
        gpu, label = Gpu(host, int(match[4] or dev), pid, process), _label(text, process, latest)
        latest[handle] = Member(gpu, match[1], order, size, int(match[2]), label, turns[gpu, label, size])
        members.append(latest[handle])
        turns[gpu, label, size] += 1
    return members


def _label(text: str, process: int, latest: dict[tuple[int, str], Member]) -> Hashable:
    if (split := _SPLIT.search(text)) and (parent := latest.get((process, split[1]))) and parent.label:
        return hash((parent.key, split[2], split[3]))
    return match[1] if (match := _ID.search(text)) else None


def _only_called(records: pl.DataFrame, initialised: Sequence[Member]) -> list[Member]:
    """NCCL_DEBUG_SUBSYS=COLL alone loses the init lines, and so does the tail of a log."""
    since = {(member.gpu.process, member.pointer): member.since for member in reversed(initialised)}
    gpus = {member.gpu.process: member.gpu for member in initialised}
    calls = records.lazy().filter(pl.col("record") == Record.CALL).group_by("process", "comm", maintain_order=True)
    firsts = calls.agg(pl.col("order", "host", "pid", "dev", "nranks", "global_rank").first()).collect()
    members = []
    turns: Counter[Hashable] = Counter()
    for process, pointer, order, host, pid, dev, size, global_rank in firsts.iter_rows():
        if since.get((process, pointer), order + 1) > order:
            gpu = gpus.setdefault(process, Gpu(host, dev, pid, process))
            members.append(Member(gpu, pointer, order, size, None, "called", turns[gpu, size], global_rank))
            turns[gpu, size] += 1
    return members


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
