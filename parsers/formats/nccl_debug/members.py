"""Each GPU's place in each communicator, from the init lines or else from its calls."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import polars as pl

from commtrace.parsers.formats.nccl_debug.records import Record
from commtrace.parsers.ranks.communicators import Gpu, Member, check_size

# "ncclCommSplit comm 0xc rank 0 nranks 2 cudaDev 1 busId 1a000 parent 0xa splitCount 3 color 7 key 1 - Init COMPLETE"
_INIT = re.compile(r"comm (0x[0-9a-f]+) rank ([0-9]{1,9}) nranks ([0-9]{1,9})(?: cudaDev ([0-9]{1,4}))?")
_SPLIT = re.compile(r"parent (0x[0-9a-f]+)(?: (?:split|child)Count ([0-9]+))?(?: color (-?[0-9]+))?")
_ID = re.compile(r"commId (0x[0-9a-f]+)")  # From 2.16.


def members_in(records: pl.DataFrame) -> list[Member]:
    members = _initialised(records)
    members += _only_called(records, members)
    check_size(max((member.size for member in members), default=0))
    return members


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
