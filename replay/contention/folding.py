"""Between the ranks that a workload holds and the real ranks of its job."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from commtrace.replay.contention.placement import Numbers
from commtrace.replay.workload import NO_TRANSFER, Graph, Indices, Route, Transfers, Workload
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_count

_MAX_UNFOLDED_OPS = 20_000_000


def real_groups(route: Route) -> Numbers:
    """(group, member): the global ranks of all the groups that a route stands for."""
    offsets = np.zeros(1, np.int64)
    for copies in route.copies:
        offsets = np.add.outer(offsets, np.array(copies, np.int64)).ravel()
    return np.add.outer(offsets, np.array(route.members, np.int64))


def with_unrecorded_ranks(workload: Workload, gpus: int) -> Workload:
    """Where only some ranks were recorded, the others load the network too: each group stands for its likes."""
    ranks = np.unique(workload.graph.stream_rank).tolist()
    if len(ranks) >= gpus or any(route.copies for route in workload.routes):
        return workload
    seen: dict[tuple[int, ...], list[int]] = defaultdict(list)  # Per shape of group: the first ranks of those recorded.
    for route in workload.routes:
        if route.members[0] not in seen[_shape(route)]:
            seen[_shape(route)].append(route.members[0])
    routes = []
    for route in workload.routes:
        shape = _shape(route)
        tiles = _tiles(shape, gpus)[seen[shape].index(route.members[0]) :: len(seen[shape])]
        routes.append(route._replace(members=shape, copies=(tiles,)) if tiles else route)
    stands_for = workload.stands_for or {rank: range(i, gpus, len(ranks)) for i, rank in enumerate(ranks)}
    return dataclasses.replace(workload, routes=routes, stands_for=stands_for)


def _shape(route: Route) -> tuple[int, ...]:
    return tuple(rank - route.members[0] for rank in route.members)


def _tiles(shape: Sequence[int], gpus: int) -> tuple[int, ...]:
    """The offsets at which evenly strided groups of this shape fill the job; none for any other shape."""
    stride = shape[1] if len(shape) > 1 else 1
    if stride < 1 or tuple(shape) != tuple(range(0, stride * len(shape), stride)):
        return ()
    firsts = (block + rank for block in range(0, gpus, stride * len(shape)) for rank in range(stride))
    return tuple(first for first in firsts if first + shape[-1] < gpus)


def unfolded(workload: Workload) -> Workload:
    """Every folded rank as the real ranks that it stands for, and every group with transfers of its own."""
    graph, transfers = workload.graph, workload.transfers
    proxies = sorted(workload.stands_for)
    width = len(workload.stands_for[proxies[0]])
    if len(graph.stream) * width > _MAX_UNFOLDED_OPS:
        raise InputError(
            f"unfolded, a step would have {format_count(len(graph.stream) * width)} operations; leave it folded"
        )
    real = np.zeros((proxies[-1] + 1, width), np.int64)
    real[proxies] = [workload.stands_for[proxy] for proxy in proxies]

    routes: list[Route] = []
    group_of = np.full((len(workload.routes), real.max() + 1), -1)  # Per route and real rank.
    for number, route in enumerate(workload.routes):
        groups, sending = real_groups(route), set(real[list(route.senders)].ravel().tolist())
        for index, members in enumerate(groups.tolist()):
            senders = tuple(rank for rank in members if rank in sending)
            group_of[number, senders] = index
            routes.append(route._replace(senders=senders, members=tuple(members), copies=()))
    counts = np.array([route.groups for route in workload.routes], np.int64)
    first_route, copies = np.cumsum(counts) - counts, counts[transfers.route]
    first_transfer, of = np.cumsum(copies) - copies, np.repeat(np.arange(len(copies)), copies)

    members = np.flatnonzero(graph.transfer != NO_TRANSFER)
    group = group_of[transfers.route[graph.transfer[members], None], real[graph.rank[members]]]
    if (group < 0).any():
        raise InputError("the recorded groups do not tile the job's ranks, so it cannot be unfolded; leave it folded")
    transfer = np.full((len(graph.stream), width), NO_TRANSFER, np.int32)
    transfer[members] = first_transfer[graph.transfer[members], None] + group

    def widened(indices: Indices) -> Indices:
        return np.asarray(np.add.outer(indices * width, np.arange(width)).ravel(), np.int32)

    return Workload(
        Graph(
            stream=widened(graph.stream),
            transfer=transfer.ravel(),
            activity=graph.activity.repeat(width),
            before=widened(graph.before),
            after=widened(graph.after),
            stream_rank=real[graph.stream_rank].ravel().astype(np.int32),
            activities=graph.activities,
        ),
        workload.duration_s.repeat(width),
        workload.delay_s.repeat(width),
        Transfers(
            transfers.latency_s[of],
            transfers.wire_s[of],
            transfers.size_bytes[of],
            (first_route[transfers.route[of]] + np.arange(len(of)) - first_transfer[of]).astype(np.int32),
            transfers.movable[of],
            None if transfers.calls is None else transfers.calls[of],
        ),
        routes,
        steps=workload.steps,
    )
