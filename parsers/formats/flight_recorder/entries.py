"""One rank's entries as events (torch/csrc/distributed/c10d/FlightRecorder.hpp, dump versions 1.0 to 2.10)."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from commtrace.parsers.dtypes import element_bytes
from commtrace.trace.operations import Op, op_from_name

_Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Shapes = list[Annotated[list[_Whole], Meta(max_length=64)]]
_Name = Annotated[str, Meta(max_length=1000)]
_LARGEST_BYTES = 2**50
# "nccl:send 1->2", "nccl:recv 3<-0": ranks within the group, this one's first.
_PEER = re.compile(r" [0-9]+(?:->|<-)([0-9]{1,7})$")


class Entry(msgspec.Struct):
    profiling_name: _Name = ""
    process_group: tuple[_Name, _Name] | None = None  # Its name, the same on every rank, and its description.
    pg_id: _Whole = 0
    record_id: _Whole | None = None
    collective_seq_id: _Whole | None = None
    seq_id: _Whole | None = None  # Before version 2.0, for collectives and sends alike.
    p2p_seq_id: _Whole | None = None
    input_sizes: _Shapes = []
    output_sizes: _Shapes = []
    input_dtypes: list[_Name] = []
    output_dtypes: list[_Name] = []
    time_created_ns: _Whole | None = None
    time_discovered_completed_ns: _Whole | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    state: str = ""
    retired: bool = False

    @property
    def group(self) -> tuple[str, str]:
        return self.process_group or (str(self.pg_id), "")

    @property
    def backend(self) -> str:
        return self.profiling_name.rpartition(":")[0]

    @property
    def name(self) -> str:
        return self.profiling_name.rpartition(":")[2].partition(" ")[0]

    @property
    def op(self) -> Op:
        return Op.BARRIER if "barrier" in self.name else op_from_name(self.name)  # NCCL's is "all_reduce_barrier".

    @property
    def sequence(self) -> int | None:
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def finished(self) -> bool:
        """Gloo leaves every entry `scheduled`. With NCCL, one that is retired but not completed has timed out."""
        seen_complete = self.state == "completed" or bool(self.time_discovered_completed_ns)
        return seen_complete or (self.backend == "gloo" and self.retired)

    @property
    def size_bytes(self) -> int | None:
        sent, received = _bytes(self.input_sizes, self.input_dtypes), _bytes(self.output_sizes, self.output_dtypes)
        if self.op == Op.BARRIER:
            return None
        if self.op in (Op.ALL_GATHER, Op.GATHER, Op.SCATTER, Op.RECV):
            return max((size for size in (sent, received) if size is not None), default=None)
        return received if sent is None else sent

    @property
    def ranks_gathered(self) -> int | None:
        """The group's size, which an all-gather gives away."""
        if self.op != Op.ALL_GATHER:
            return None
        sent, received = _bytes(self.input_sizes, self.input_dtypes), _bytes(self.output_sizes, self.output_dtypes)
        return received // sent if sent and received and received % sent == 0 and received > sent else None


def _bytes(shapes: _Shapes, dtypes: list[str]) -> int | None:
    widths = [element_bytes(dtype) or 0 for dtype in dtypes]
    if not shapes or len(widths) != len(shapes) or 0 in widths:
        return None
    total = sum(math.prod(shape) * width for shape, width in zip(shapes, widths, strict=True))
    return total if total < _LARGEST_BYTES else None


def events_of(entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    """The events of one group. `peer` is still a rank within the group."""
    batch: list[Entry] = []
    for entry in entries:
        if batch and (entry.sequence, entry.p2p_seq_id) != (batch[0].sequence, batch[0].p2p_seq_id):
            yield from _launched(batch)
            batch = []
        batch.append(entry)
    yield from _launched(batch)


def _launched(batch: list[Entry]) -> Iterator[dict[str, Any]]:
    """A batch is one launch. Its closing `coalesced` entry holds the state and the time of them all."""
    closing = next((entry for entry in batch if entry.name == "coalesced"), None)
    parts = [entry for entry in batch if entry is not closing] or batch
    collectives = [entry for entry in parts if entry.op not in (Op.SEND, Op.RECV)]
    for entry in parts:
        if entry.op in (Op.SEND, Op.RECV):
            peer = _PEER.search(entry.profiling_name)
            alone = closing is None or len(parts) == 1
            yield _event(entry, closing or entry, timed=alone) | {"peer": int(peer[1]) if peer else None}
        elif entry.sequence is None:
            yield _event(entry, entry, timed=True)
    if collectives and (first := collectives[0]).sequence is not None:
        sizes = [size for entry in collectives if (size := entry.size_bytes) is not None]
        whole = {"sequence": first.sequence, "size_bytes": min(sum(sizes), _LARGEST_BYTES) if sizes else None}
        yield _event(first, closing or collectives[-1], timed=True) | whole


def _event(entry: Entry, outcome: Entry, timed: bool) -> dict[str, Any]:
    return {
        "op": entry.op.value,
        "name": entry.name,
        "size_bytes": entry.size_bytes,
        "launch_ns": entry.time_created_ns,
        "duration_ns": round(outcome.duration_ms * 1e6) if timed and outcome.duration_ms else None,
        "finished": outcome.finished,
        "event": entry.record_id,
    }
