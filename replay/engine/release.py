"""A graph as a scheduler needs it: asynchronous transfers freed from their streams, and one operation that ends it."""

from typing import NamedTuple

import numpy as np

from commtrace.replay.workload import NO_TRANSFER, Flags, Floats, Indices, Workload


class Released(NamedTuple):
    """The workload's own operations come first. A freed one stays on its stream as the instant of its issue."""

    stream: Indices
    transfer: Indices
    duration_s: Floats
    delay_s: Floats
    before: Indices
    after: Indices
    streams: int
    ends_with: Indices  # Per operation of the workload: the one here whose end is its end.


def movable_ops(workload: Workload) -> Flags:
    return np.append(workload.transfers.movable, False)[workload.graph.transfer]


def next_on_stream(workload: Workload, wanted: Flags) -> Indices:
    """Per operation: itself if it is wanted, or else the next on its stream that is, or else -1."""
    stream = workload.graph.stream
    by_stream, count = np.argsort(stream, kind="stable"), len(stream)
    place = np.minimum.accumulate(np.where(wanted[by_stream], np.arange(count), count)[::-1])[::-1]
    found = np.append(by_stream, -1)[place]
    result = np.empty(count, np.int32)
    result[by_stream] = np.where(stream[found] == stream[by_stream], found, -1)
    return result


def awaited_with(workload: Workload) -> Indices:
    """Per operation: the one whose wait covers it, or -1.

    A stream's order lets a program wait for only the last of several transfers. So one that nothing depends on is
    needed no later than the next on its stream that is awaited or blocking.
    """
    awaited = np.bincount(workload.graph.before, minlength=len(workload.graph.stream)) > 0
    return next_on_stream(workload, awaited | ~movable_ops(workload))


def released(workload: Workload, reorder: bool) -> Released:
    """Each freed operation becomes three: its issue, the transfer, and the wait for it and those that it covers."""
    graph, ops = workload.graph, len(workload.graph.stream)
    is_freed = movable_ops(workload) & reorder
    freed = np.flatnonzero(is_freed)
    sending, waiting = np.arange(ops), np.arange(ops)
    sending[freed], waiting[freed] = ops + np.arange(2 * len(freed)).reshape(2, -1)
    closing, streams = ops + 2 * len(freed), len(graph.stream_rank)

    last_on_stream = np.full(streams, -1)
    np.maximum.at(last_on_stream, graph.stream, np.arange(ops))
    last = np.concatenate([last_on_stream[last_on_stream >= 0], sending[freed]])
    edges = [(waiting[graph.before], graph.after), (last, np.full(len(last), closing))]
    if len(freed):
        edges.append((freed, sending[freed]))
        for follower in (awaited_with(workload)[freed], next_on_stream(workload, ~is_freed)[freed]):
            edges.append((sending[freed[follower >= 0]], waiting[follower[follower >= 0]]))
    before, after = (np.concatenate(side).astype(np.int32) for side in zip(*edges, strict=True))

    added = closing + 1 - ops
    transfer = np.concatenate([graph.transfer, np.full(added, NO_TRANSFER, np.int32)])
    transfer[sending[freed]], transfer[freed] = graph.transfer[freed], NO_TRANSFER
    return Released(
        np.concatenate([graph.stream, np.arange(streams, streams + added, dtype=np.int32)]),
        transfer,
        np.pad(np.where(is_freed, 0.0, workload.duration_s), (0, added)),
        np.pad(workload.delay_s, (0, added)),
        before,
        after,
        streams + added,
        sending.astype(np.int32),
    )
