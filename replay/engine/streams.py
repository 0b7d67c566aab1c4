"""Streams and rendezvous.

Most operations know their end as soon as they can start, so they run off a plain stack, ahead of the clock. Only
watched transfers, on contended links or under a scheduler, depend on what else is happening and must wait for it.
"""

from typing import NamedTuple

import numpy as np

from commtrace.replay.engine.compiling import bare_kernel, int64
from commtrace.replay.engine.order import END, Order
from commtrace.replay.workload import NO_TRANSFER, Flags, Floats, Indices, Workload


class Costs(NamedTuple):
    transfer: Indices  # Per operation.
    duration_s: Floats
    delay_s: Floats
    latency_s: Floats  # Per transfer.
    wire_s: Floats
    route: Indices
    watched: Flags


class Progress(NamedTuple):
    needs: Indices  # Per operation: how many must still end before it starts.
    start_s: Floats
    end_s: Floats  # NaN until it is known.
    stack: Indices  # Operations that can start, and those that have ended, as ~op.
    absent: Indices  # Per transfer: members yet to arrive.
    met_s: Floats
    met: Indices  # The watched transfers that the last `run_ahead` reached.


def costs_of(workload: Workload, watched: Flags) -> Costs:
    transfers = workload.transfers
    per_op = workload.graph.transfer, workload.duration_s, workload.delay_s
    return Costs(*per_op, transfers.latency_s, transfers.wire_s, transfers.route, watched)


def blank_progress(ops: int, transfers: int) -> Progress:
    per_op = np.empty(ops, np.int32), np.empty(ops), np.empty(ops), np.empty(ops, np.int32)
    return Progress(*per_op, np.empty(transfers, np.int32), np.empty(transfers), np.empty(transfers, np.int32))


@bare_kernel
def begin(order: Order, progress: Progress, ops: tuple[int, int], transfers: tuple[int, int], at_s: float) -> int:
    """Sets a range of operations and transfers to their start, and gives the depth of the stack."""
    for transfer in range(transfers[0], transfers[1]):
        progress.absent[transfer] = order.first_member[transfer + 1] - order.first_member[transfer]
        progress.met_s[transfer] = at_s
    depth = 0
    for op in range(ops[1] - 1, ops[0] - 1, -1):
        progress.needs[op], progress.start_s[op], progress.end_s[op] = order.needs[op], at_s, np.nan
        if order.needs[op] == 0:
            progress.stack[depth], depth = op, depth + 1
    return depth


@bare_kernel
def finish(order: Order, progress: Progress, transfer: int, at_s: float, depth: int) -> int:
    for i in range(order.first_member[transfer], order.first_member[transfer + 1]):
        progress.end_s[order.members[i]] = at_s
        progress.stack[depth], depth = ~order.members[i], depth + 1
    return depth


@bare_kernel
def run_ahead(order: Order, costs: Costs, progress: Progress, depth: int) -> int:
    """Empties the stack, and gives the number of transfers that it left in `progress.met`."""
    needs, start_s, end_s, stack, absent, met_s, met = progress
    reached = 0
    while depth:
        depth -= 1
        op = stack[depth]
        if op < 0:
            op = ~op
        else:
            start_s[op] += costs.delay_s[op]
            transfer = costs.transfer[op]
            if transfer != NO_TRANSFER:
                met_s[transfer] = max(met_s[transfer], start_s[op])
                absent[transfer] -= 1
                if absent[transfer] == 0 and costs.watched[transfer]:
                    met[reached], reached = transfer, reached + 1
                elif absent[transfer] == 0:
                    done_s = met_s[transfer] + costs.latency_s[transfer] + costs.wire_s[transfer]
                    depth = finish(order, progress, int64(transfer), done_s, depth)
                continue
            end_s[op] = start_s[op] + costs.duration_s[op]
        for i in range(order.first_dependent[op], order.first_dependent[op + 1] + 1):
            last = i == order.first_dependent[op + 1]
            follower = order.next_in_stream[op] if last else order.dependents[i]
            if follower != END:
                start_s[follower] = max(start_s[follower], end_s[op])
                needs[follower] -= 1
                if needs[follower] == 0:
                    stack[depth], depth = follower, depth + 1
    return reached
