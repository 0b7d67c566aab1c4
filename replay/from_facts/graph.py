"""The structure of one training step, folded to one rank per pipeline stage.

A pass of one chunk over one micro-batch is a compute operation followed by one transfer per blocking group, which
stands for all its layers' collectives. A pass that gathers weights or reduces gradients is cut into segments, each
with its own transfer on a stream beside the main one, so that overlap is an outcome of the replay.
"""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.replay.workload import NO_TRANSFER, Activity, Flags, Floats, Graph, Indices, Work
from commtrace.runtime.errors import InputError
from commtrace.trace.operations import Op, Role
from commtrace.training.schedule import Pipeline, passes_of

_MAX_SEGMENTS = 5_000_000
_ABSENT = -1


class Slot(IntEnum):
    """What a segment can hold, in the order of issue. The last four close a stage's step, and STALL opens it."""

    STALL = 0
    GATHER = 1
    COMPUTE = 2
    INTERFERENCE = 3  # Compute lost to the transfers beside it.
    TP = 4
    CP = 5
    EP = 6
    SEND = 7
    REDUCE = 8
    LATE_REDUCE = 9
    EMBEDDING = 10
    OPTIMIZER = 11
    LATE_GATHER = 12


class Stream(IntEnum):
    MAIN = 0
    GATHER = 1
    REDUCE = 2
    FORWARD_SEND = 3
    BACKWARD_SEND = 4


BLOCKING = {Role.TP: Slot.TP, Role.CP: Slot.CP, Role.EP: Slot.EP}
LOCAL_SLOTS = (Slot.STALL, Slot.COMPUTE, Slot.INTERFERENCE, Slot.OPTIMIZER)
_GATHER = Activity("gather weights", Work.COMM, Role.DP, Op.ALL_GATHER)
_REDUCE = Activity("reduce gradients", Work.COMM, Role.DP)


def _activities(direction: str) -> list[Activity]:
    return [
        Activity("host or unexplained", Work.HOST),
        _GATHER,
        Activity(direction, Work.COMPUTE),
        Activity(direction, Work.COMPUTE),
        *(Activity(f"{direction} {role} traffic", Work.COMM, role) for role in BLOCKING),
        Activity(f"{direction} send", Work.COMM, Role.PP, Op.SEND),
        _REDUCE,
        _REDUCE,
        Activity("reduce tied embedding", Work.COMM, Role.EMBEDDING, Op.ALL_REDUCE),
        Activity("optimizer", Work.COMPUTE),
        _GATHER,
    ]


_ACTIVITIES = _activities("forward") + _activities("backward")


class Shape(NamedTuple):
    """Everything that decides the graph, and nothing that only decides its times."""

    pipeline: Pipeline
    blocking: tuple[Role, ...]
    segments: int  # Per pass that has data-parallel transfers.
    gathers: str  # Which passes gather weights: "never", "first", "all", or "late" for after the optimizer.
    reduces: str  # Which passes reduce gradients: "never", "last", "all", or "late" for after the last pass.
    gathers_overlap: bool
    reduces_overlap: bool
    tied_embedding: bool


class StepGraph(NamedTuple):
    """A graph, and where each operation finds its cost in a table of (chunk, backward, slot), flattened."""

    graph: Graph
    cell: Indices
    share: Floats  # Of its cell's cost.
    transfer_cell: Indices
    transfer_share: Floats
    movable: Flags
    stalls: Indices  # The operation that opens each stage's step.


class _Segments(NamedTuple):
    chunk: NDArray[np.int64]
    micro_batch: NDArray[np.int64]
    backward: Flags
    pieces: NDArray[np.int64]  # Segments in its pass.
    opens: Flags  # Whether it is the first of its pass.
    closes: Flags
    gathers: Flags
    reduces: Flags


def _segments(shape: Shape) -> _Segments:
    pipeline = shape.pipeline
    every_pass = "all" in (shape.gathers, shape.reduces)
    if 2 * pipeline.pp * pipeline.vpp * pipeline.micro_batches * (shape.segments if every_pass else 1) > _MAX_SEGMENTS:
        raise InputError(
            f"{pipeline.micro_batches:,} micro-batches per step are too many to replay; check the batch sizes"
        )
    chunk, micro_batch, backward = passes_of(pipeline)
    gathers = (shape.gathers == "all") | ((shape.gathers == "first") & ~backward & (micro_batch == 0))
    last = micro_batch == pipeline.micro_batches - 1
    reduces = backward & ((shape.reduces == "all") | ((shape.reduces == "last") & last))
    pieces = np.where(gathers | reduces, shape.segments, 1)
    of = np.repeat(np.arange(len(chunk)), pieces)
    ends = np.cumsum(pieces)
    opens, closes = np.zeros((2, len(of)), np.bool_)
    opens[ends - pieces] = closes[ends - 1] = True
    return _Segments(chunk[of], micro_batch[of], backward[of], pieces[of], opens, closes, gathers[of], reduces[of])


def _slots_used(shape: Shape, segments: _Segments) -> Flags:
    pp, chunks = shape.pipeline.pp, shape.pipeline.pp * shape.pipeline.vpp
    per_stage = len(segments.chunk) // pp
    used = np.zeros((len(segments.chunk), len(Slot)), np.bool_)
    used[:, [Slot.COMPUTE, *(BLOCKING[role] for role in shape.blocking)]] = True
    used[:, Slot.GATHER], used[:, Slot.REDUCE] = segments.gathers, segments.reduces
    used[:, Slot.INTERFERENCE] = (segments.gathers & shape.gathers_overlap) | (segments.reduces & shape.reduces_overlap)
    used[:, Slot.SEND] = segments.closes & (segments.chunk != np.where(segments.backward, 0, chunks - 1))
    used[::per_stage, Slot.STALL] = True
    closing = used[per_stage - 1 :: per_stage]
    closing[:, Slot.OPTIMIZER] = True
    closing[:, Slot.LATE_REDUCE], closing[:, Slot.LATE_GATHER] = shape.reduces == "late", shape.gathers == "late"
    closing[[0, -1], Slot.EMBEDDING] = shape.tied_embedding
    return used


def _dependencies(shape: Shape, segments: _Segments, op: Indices) -> list[tuple[Indices, Indices]]:
    """Pairs of equally long arrays, before and after. `op` is (segment, slot); a pair with an absent side is void."""
    pp, m = shape.pipeline.pp, shape.pipeline.micro_batches
    per_stage = len(op) // pp
    compute, gather, reduce = op[:, Slot.COMPUTE], op[:, Slot.GATHER], op[:, Slot.REDUCE]
    done = op[:, Slot.COMPUTE : Slot.SEND].max(axis=1)
    optimizer = op[per_stage - 1 :: per_stage, Slot.OPTIMIZER]

    key = (segments.chunk * m + segments.micro_batch) * 2 + segments.backward
    opening = np.empty(key.max() + 1, np.int32)
    opening[key[segments.opens]] = compute[segments.opens]
    sends = np.flatnonzero(op[:, Slot.SEND] != _ABSENT)
    send, receiver = op[sends, Slot.SEND], opening[key[sends] + np.where(segments.backward[sends], -2 * m, 2 * m)]
    # Clipping needs the gradient norm of the whole model, so no stage steps before the first has its gradients.
    pairs = [(done[sends], send), (send, receiver), (np.full(pp - 1, optimizer[0] - 1, np.int32), optimizer[1:])]

    if shape.gathers_overlap and shape.gathers != "never":
        gathering = np.flatnonzero(gather != _ABSENT)
        # ZeRO-3 has room to prefetch one segment. In ZeRO-1 and 2 the weights are resident, so no gather waits.
        ahead = gathering % per_stage - 2 if shape.gathers == "all" else np.full(len(gathering), -1)
        first = gathering - gathering % per_stage
        freed = np.where(ahead >= 0, done[first + np.maximum(ahead, 0)], op[first, Slot.STALL])
        pairs += [(freed, gather[gathering]), (gather[gathering], compute[gathering])]
    if shape.reduces_overlap and shape.reduces != "never":
        reducing = np.flatnonzero(reduce != _ABSENT)
        after_passes = op[per_stage - 1 :: per_stage, Slot.LATE_REDUCE :]
        first_after = np.where(after_passes == _ABSENT, np.iinfo(np.int32).max, after_passes).min(axis=1)
        pairs += [(done[reducing], reduce[reducing]), (reduce[reducing], first_after[reducing // per_stage])]
    return pairs


@lru_cache(maxsize=512)
def step_graph(shape: Shape) -> StepGraph:
    pp, segments = shape.pipeline.pp, _segments(shape)
    used = _slots_used(shape, segments)
    segment, slot = np.nonzero(used)
    op = np.full(used.shape, _ABSENT, np.int32)
    op[segment, slot] = np.arange(len(segment))
    before, after = (
        np.concatenate(side).astype(np.int32) for side in zip(*_dependencies(shape, segments, op), strict=True)
    )

    stream_of_slot = np.full(len(Slot), Stream.MAIN)
    stream_of_slot[Slot.GATHER] = Stream.GATHER if shape.gathers_overlap else Stream.MAIN
    stream_of_slot[Slot.REDUCE] = Stream.REDUCE if shape.reduces_overlap else Stream.MAIN
    stream_of_slot[Slot.SEND] = Stream.FORWARD_SEND
    chunk, backward = segments.chunk[segment], segments.backward[segment]
    stream = stream_of_slot[slot] + ((slot == Slot.SEND) & backward)

    opens_transfer = ~np.isin(slot, LOCAL_SLOTS)
    meeting = np.flatnonzero(slot == Slot.EMBEDDING)
    opens_transfer[meeting[1:]] = False
    transfer = np.where(opens_transfer, np.cumsum(opens_transfer) - 1, NO_TRANSFER)
    transfer[meeting[1:]] = transfer[meeting[:1]]

    activity = backward * len(Slot) + slot
    cell = (chunk * len(_ACTIVITIES) + activity).astype(np.int32)
    share = np.where(
        (slot > Slot.STALL) & (slot <= Slot.REDUCE) & (slot != Slot.SEND), 1 / segments.pieces[segment], 1.0
    )
    graph = Graph(
        stream=(chunk % pp * len(Stream) + stream).astype(np.int32),
        transfer=transfer.astype(np.int32),
        activity=activity.astype(np.int32),
        before=before,
        after=after,
        stream_rank=np.repeat(np.arange(pp, dtype=np.int32), len(Stream)),
        activities=_ACTIVITIES,
    )
    movable = np.isin(stream[opens_transfer], (Stream.GATHER, Stream.REDUCE))
    stalls = op[:: len(op) // pp, Slot.STALL].copy()
    return StepGraph(graph, cell, share, cell[opens_transfer], share[opens_transfer], movable, stalls)
