"""The structure of one training step, folded to one rank per pipeline stage.

A pass is a compute operation followed by one transfer for each group that blocks it, which stands for all its layers'
collectives there. A pass that gathers weights or reduces gradients beside its compute is cut into segments, with those
transfers on streams of their own, so that overlap is an outcome of the replay.
"""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from commtrace.replay.workload import NO_TRANSFER, Activity, Flags, Floats, Graph, Indices, Work
from commtrace.trace.operations import Op, Role
from commtrace.training.ops import Phase
from commtrace.training.schedules import Pass, Pipeline
from commtrace.training.slots import Integers, check_length, slots_of

_ABSENT = -1


class Duty(IntEnum):
    """What a segment can hold, in the order of issue. STALL opens a stage's step, and those from DRAIN on close it."""

    STALL = 0
    FIRST_GATHER = 1  # Beside a chunk's first forward pass.
    GATHER = 2
    COMPUTE = 3
    INTERFERENCE = 4  # Compute lost to FIRST_GATHER and LAST_REDUCE.
    BLOCKING = 5
    SEND = 6
    REDUCE = 7
    LAST_REDUCE = 8  # Beside the pass that ends a chunk's gradients.
    DRAIN = 9  # Waits for the reductions that are still running.
    LATE_REDUCE = 10
    MIRROR = 11
    NORM = 12  # Clipping needs the whole model's gradient norm, so here the first stage waits for all.
    OPTIMIZER = 13
    LATE_GATHER = 14


class Stream(IntEnum):
    MAIN = 0
    GATHER = 1
    REDUCE = 2
    FORWARD_SEND = 3
    BACKWARD_SEND = 4


LOCAL = (Duty.STALL, Duty.COMPUTE, Duty.INTERFERENCE, Duty.DRAIN, Duty.NORM, Duty.OPTIMIZER)
_GATHERS, _REDUCES = (Duty.FIRST_GATHER, Duty.GATHER), (Duty.REDUCE, Duty.LAST_REDUCE)
_PASS_NAMES = {Pass.INPUT: "input gradient", Pass.WEIGHT: "weight gradient"}


class Shape(NamedTuple):
    """Everything that decides the graph, and nothing that only decides its times."""

    pipeline: Pipeline
    columns: tuple[tuple[Duty, Role | None], ...]  # In the order of their duties.
    pieces: bytes  # For each (place, kind of pass, column): into how many it is cut, or 0 if there is none.
    prefetch: int  # Segments by which a gather may lead. 0 where gathers block.
    reduces_overlap: bool
    sends_block: bool

    def stream_of(self, duty: Duty, kind: Pass) -> Stream:
        if duty is Duty.SEND:
            return Stream.FORWARD_SEND if Phase.FORWARD in kind.phases else Stream.BACKWARD_SEND
        if duty in _GATHERS and self.prefetch:
            return Stream.GATHER
        return Stream.REDUCE if duty in _REDUCES and self.reduces_overlap else Stream.MAIN


class StepGraph(NamedTuple):
    """A graph, and where each operation finds its cost in a table of (place, kind of pass, column), flattened."""

    graph: Graph
    cell: Indices
    share: Floats  # Of its cell's cost.
    transfer_cell: Indices
    transfer_share: Floats
    movable: Flags
    stalls: Indices  # The operation that opens each stage's step.


class _Segments(NamedTuple):
    slot: Integers
    starts: Integers  # Each slot's first segment.
    ends: Integers  # And its last.
    stage_starts: Integers
    stage_ends: Integers
    parts: Integers  # For each (segment, column): how many such operations share the cell, or 0 if there is none.


def _activity(duty: Duty, role: Role | None, kind: Pass) -> Activity:
    name = _PASS_NAMES.get(kind) or ("forward" if Phase.FORWARD in kind.phases else "backward")
    match duty:
        case Duty.STALL:
            return Activity("host or unexplained", Work.HOST)
        case Duty.COMPUTE | Duty.INTERFERENCE:
            return Activity(name, Work.COMPUTE)
        case Duty.DRAIN | Duty.NORM | Duty.OPTIMIZER:
            return Activity("optimizer", Work.COMPUTE)
        case Duty.FIRST_GATHER | Duty.GATHER | Duty.LATE_GATHER:
            return Activity("gather weights", Work.COMM, role, Op.ALL_GATHER)
        case Duty.REDUCE | Duty.LAST_REDUCE | Duty.LATE_REDUCE:
            return Activity("reduce gradients", Work.COMM, role)
        case Duty.BLOCKING:
            return Activity(f"{name} {role} traffic", Work.COMM, role)
        case Duty.SEND:
            return Activity(f"{name} send", Work.COMM, role, Op.SEND)
        case Duty.MIRROR:
            return Activity("reduce shared weights", Work.COMM, role, Op.ALL_REDUCE)


def _segments(shape: Shape, duties: Integers) -> _Segments:
    slots = slots_of(shape.pipeline)
    pieces = np.frombuffer(shape.pieces, np.uint8).reshape(-1, len(slots.kinds), len(duties))[slots.place, slots.kind]
    forward, weight = (
        np.array([phase in kind.phases for kind in slots.kinds])[slots.kind]
        for phase in (Phase.FORWARD, Phase.BACKWARD_WEIGHT)
    )
    first, last = (
        forward & (slots.micro_batch == 0),
        weight & (slots.micro_batch == shape.pipeline.passes_per_place - 1),
    )
    for duty, applies in ((Duty.FIRST_GATHER, first), (Duty.LAST_REDUCE, last), (Duty.INTERFERENCE, first | last)):
        pieces[:, duties == duty] *= applies[:, None]
    counts = pieces.max(axis=1).astype(np.int64)
    check_length(shape.pipeline, int(counts.mean()))
    ends = np.cumsum(counts) - 1
    starts, slot = ends - counts + 1, np.repeat(np.arange(len(counts)), counts)
    stage_starts = starts[slots.starts]
    stage_ends = np.append(stage_starts[1:], len(slot)) - 1

    parts, count = pieces[slot].astype(np.int64), counts[slot]
    nth = np.arange(len(slot)) - starts[slot]
    for column, duty in enumerate(duties.tolist()):
        own = parts[:, column]
        if duty in (Duty.COMPUTE, Duty.INTERFERENCE, Duty.BLOCKING):
            own *= count
        elif duty == Duty.STALL or duty >= Duty.DRAIN:
            kept = stage_starts if duty == Duty.STALL else stage_ends[:1] if duty == Duty.NORM else stage_ends
            own[:], own[kept] = 0, own[kept]
        else:  # A gather comes before its share of the segments, and anything else after.
            own *= (nth + (duty not in _GATHERS)) * own % count < own
    return _Segments(slot, starts, ends, stage_starts, stage_ends, parts)


class _Edges:
    """The dependencies beside the order on each stream. `op` is (segment, column)."""

    def __init__(self, shape: Shape, duties: Integers, segments: _Segments, op: Indices) -> None:
        self._shape, self._duties, self._segments, self._op = shape, duties, segments, op
        self._compute, self._done = (
            self._of(Duty.COMPUTE)[:, 0],
            self._of(Duty.COMPUTE, Duty.INTERFERENCE, Duty.BLOCKING).max(axis=1),
        )
        self._stage = segments.stage_starts.searchsorted(np.arange(len(op)), "right") - 1

    def all(self) -> list[tuple[Indices, Indices]]:
        """Pairs of equally long arrays, before and after."""
        gathers = self._gathers() if self._shape.prefetch else []
        return [*self._sends(), *gathers, *(self._reductions() if self._shape.reduces_overlap else []), *self._norm()]

    def _of(self, *duties: Duty) -> Indices:
        return self._op[:, np.isin(self._duties, duties)]

    def _sends(self) -> list[tuple[Indices, Indices]]:
        """A pair starts when both its inputs are there, and sends when both its passes have ended."""
        if Duty.SEND not in self._duties:
            return []
        slots, segments, passes = slots_of(self._shape.pipeline), self._segments, self._shape.pipeline.passes_per_place
        kinds, number = np.array(slots.kinds)[slots.kind], np.arange(len(slots.kind))
        backward = ~np.isin(kinds, (Pass.FORWARD, Pass.PAIRED_FORWARD))
        opening = self._compute[segments.starts[number - (kinds == Pass.PAIRED_BACKWARD)]]
        closing = self._done[segments.ends[number + (kinds == Pass.PAIRED_FORWARD)]]
        key, receives = (slots.place * passes + slots.micro_batch) * 2 + backward, kinds != Pass.WEIGHT
        receiver = np.empty(key.max() + 1, np.int32)
        receiver[key[receives]] = opening[receives]
        send = self._of(Duty.SEND)[segments.ends, 0]
        sends = send != _ABSENT
        target = key[sends] + np.where(backward[sends], -2 * passes, 2 * passes)
        return [(closing[sends], send[sends]), (send[sends], receiver[target])]

    def _gathers(self) -> list[tuple[Indices, Indices]]:
        """ZeRO-3 has room to prefetch only so far. Weights that are gathered once a step stay, so those never wait."""
        pairs, stall = [], self._of(Duty.STALL)[:, 0]
        for duty in _GATHERS:
            segment, column = np.nonzero((ops := self._of(duty)) != _ABSENT)
            first, gather = self._segments.stage_starts[self._stage[segment]], ops[segment, column]
            ahead = segment - self._shape.prefetch - 1
            freed = np.where((ahead >= first) & (duty is Duty.GATHER), self._done[np.maximum(ahead, 0)], stall[first])
            pairs += [(freed, gather), (gather, self._compute[segment])]
        return pairs

    def _reductions(self) -> list[tuple[Indices, Indices]]:
        segment, column = np.nonzero((ops := self._of(*_REDUCES)) != _ABSENT)
        reduce, stage = ops[segment, column], self._stage[segment]
        last = np.flatnonzero(np.diff(stage, append=-1))
        drain = self._of(Duty.DRAIN)[self._segments.stage_ends, 0]
        return [(self._done[segment], reduce), (reduce[last], drain[stage[last]])]

    def _norm(self) -> list[tuple[Indices, Indices]]:
        ends = self._segments.stage_ends
        ready = self._of(Duty.DRAIN, Duty.LATE_REDUCE, Duty.MIRROR)[ends[1:]].max(axis=1)
        norm = np.full(len(ready), self._of(Duty.NORM)[ends[0], 0])
        return [(ready, norm), (norm, self._of(Duty.OPTIMIZER)[ends[1:], 0])]


@lru_cache(maxsize=512)
def step_graph(shape: Shape) -> StepGraph:
    pp, slots = shape.pipeline.pp, slots_of(shape.pipeline)
    duties = np.array([duty for duty, _ in shape.columns])
    segments = _segments(shape, duties)
    segment, column = np.nonzero(segments.parts)
    op = np.full(segments.parts.shape, _ABSENT, np.int32)
    op[segment, column] = np.arange(len(segment))
    pairs = _Edges(shape, duties, segments, op).all()
    before, after = (np.concatenate(side).astype(np.int32) for side in zip(*pairs, strict=True))

    slot = segments.slot[segment]
    place, activity = slots.place[slot], slots.kind[slot] * len(duties) + column
    stream = np.array([shape.stream_of(duty, kind) for kind in slots.kinds for duty, _ in shape.columns])[activity]
    stream[(duties == Duty.SEND)[column] & shape.sends_block] = Stream.MAIN
    stage = np.array([each.stage for each in shape.pipeline.places])[place]

    # The two stages that mirror each other meet in one transfer.
    opens_transfer, meeting = ~np.isin(duties, LOCAL)[column], np.flatnonzero((duties == Duty.MIRROR)[column])
    early, late = meeting[: len(meeting) // 2], meeting[len(meeting) // 2 :][::-1]
    opens_transfer[late] = False
    transfer = np.where(opens_transfer, np.cumsum(opens_transfer) - 1, NO_TRANSFER)
    transfer[late] = transfer[early]

    graph = Graph(
        stream=(stage * len(Stream) + stream).astype(np.int32),
        transfer=transfer.astype(np.int32),
        activity=activity.astype(np.int32),
        before=before,
        after=after,
        stream_rank=np.repeat(np.arange(pp, dtype=np.int32), len(Stream)),
        activities=[_activity(duty, role, kind) for kind in slots.kinds for duty, role in shape.columns],
    )
    cell = (place * len(graph.activities) + activity).astype(np.int32)
    share = 1 / segments.parts[segment, column]
    movable = np.isin(stream[opens_transfer], (Stream.GATHER, Stream.REDUCE))
    return StepGraph(
        graph, cell, share, cell[opens_transfer], share[opens_transfer], movable, op[segments.stage_starts, 0]
    )
