"""A graph's edges and rendezvous, indexed for the event loop."""

from typing import NamedTuple

import numpy as np

from commtrace.replay.workload import Indices
from commtrace.runtime.jit import kernel

END = -1


class Order(NamedTuple):
    needs: Indices  # Per operation: how many must end before it starts.
    next_in_stream: Indices  # Per operation, or END.
    first_dependent: Indices  # `dependents[first_dependent[op]:first_dependent[op + 1]]` wait for op.
    dependents: Indices
    first_member: Indices  # Likewise per transfer.
    members: Indices


@kernel
def _grouped(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """A counting sort: the start of each key's run, and the positions of `keys` in that order. Skips negative keys."""
    first = np.zeros(count + 1, np.int32)
    for key in keys:
        if key >= 0:
            first[key + 1] += 1
    for key in range(count):
        first[key + 1] += first[key]
    free = first[:-1].copy()
    positions = np.empty(first[count], np.int32)
    for position, key in enumerate(keys):
        if key >= 0:
            positions[free[key]] = position
            free[key] += 1
    return first, positions


@kernel
def order_of(
    stream: Indices, streams: int, transfer: Indices, transfers: int, before: Indices, after: Indices
) -> Order:
    needs = np.zeros(len(stream), np.int32)
    next_in_stream = np.full(len(stream), END, np.int32)
    latest = np.full(streams, END, np.int32)
    for op, own in enumerate(stream):
        if latest[own] != END:
            next_in_stream[latest[own]] = op
            needs[op] = 1
        latest[own] = op
    for dependent in after:
        needs[dependent] += 1
    first_dependent, edges = _grouped(before, len(stream))
    first_member, members = _grouped(transfer, transfers)
    return Order(needs, next_in_stream, first_dependent, after[edges], first_member, members)
