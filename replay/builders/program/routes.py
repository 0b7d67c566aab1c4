"""The way that each transfer of a folded step takes, and the real groups that it stands for."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from commtrace.replay.builders.program.costs import Column
from commtrace.replay.builders.program.graph import Duty, Shape, Stream, step_graph
from commtrace.replay.workload import Indices, Link, Route
from commtrace.trace.operations import Role
from commtrace.training.mesh import Axis, Mesh
from commtrace.training.slots import slots_of


@lru_cache(maxsize=256)
def stage_ranks(mesh: Mesh) -> dict[int, Sequence[int]]:
    stride, pp = mesh.axis(Role.PP).stride, mesh.pp
    if stride * pp == mesh.gpus:
        return {stage: range(stage * stride, (stage + 1) * stride) for stage in range(pp)}
    return {stage: [rank for rank in range(mesh.gpus) if rank // stride % pp == stage] for stage in range(pp)}


@lru_cache(maxsize=2048)
def routes_of(
    mesh: Mesh, shape: Shape, columns: tuple[Column, ...], on_network: bytes
) -> tuple[Sequence[Route], Indices]:
    """The routes, and that of each transfer. `on_network` has a flag for each cell."""
    cells, ways, way_of_transfer = _ways(shape)
    crosses = np.frombuffer(on_network, np.bool_)[cells].tolist()
    routes: dict[Route, int] = {}
    numbers = [
        routes.setdefault(_route(mesh, stage, other, columns[column], lane, link), len(routes))
        for (stage, other, column, lane), link in zip(ways, crosses, strict=True)
    ]
    return tuple(routes), np.array(numbers, np.int32)[way_of_transfer]


@lru_cache(maxsize=512)
def _ways(shape: Shape) -> tuple[Indices, list[tuple[int, int, int, Stream]], Indices]:
    """Transfers of one stage, far end, column and stream go one way. Gives a cell for each way, and each transfer's."""
    transfer_cell, places, kinds = (
        step_graph(shape).transfer_cell,
        shape.pipeline.places,
        slots_of(shape.pipeline).kinds,
    )
    way_of_cell = np.zeros(len(shape.pieces), np.int32)
    ways: dict[tuple[int, int, int, Stream], tuple[int, int]] = {}
    for cell in np.flatnonzero(np.bincount(transfer_cell)).tolist():
        (place, kind), column = divmod(cell // len(shape.columns), len(kinds)), cell % len(shape.columns)
        duty, stage = shape.columns[column][0], places[place].stage
        lane, other = shape.stream_of(duty, kinds[kind]), shape.pipeline.pp - 1 - stage
        if duty is Duty.SEND:
            other = places[place + (1 if lane is Stream.FORWARD_SEND else -1)].stage
        way_of_cell[cell] = ways.setdefault((stage, other, column, lane), (len(ways), cell))[0]
    return np.array([cell for _, cell in ways.values()], np.int32), list(ways), way_of_cell[transfer_cell]


@lru_cache(maxsize=2**15)
def _route(mesh: Mesh, stage: int, other: int, column: Column, lane: Stream, on_network: bool) -> Route:
    assert column.role
    link, first = Link.NETWORK if on_network else Link.SCALE_UP, mesh.first_rank(stage)
    if column.duty in (Duty.SEND, Duty.MIRROR):
        senders = (stage,) if column.duty is Duty.SEND else (stage, other)
        return Route(column.role, link, senders, (first, mesh.first_rank(other)), _copies(mesh, None), lane.name)
    assert column.axis
    return Route(column.role, link, (stage,), column.axis.group_of(first), _copies(mesh, column.axis), lane.name)


def _copies(mesh: Mesh, axis: Axis | None) -> tuple[range, ...]:
    """Offsets from one group along `axis` to all the others in its stage; with no axis, to all the stage's ranks."""
    stride = mesh.axis(Role.PP).stride
    outer = range(0, mesh.gpus, stride * mesh.pp)  # More than one only where stages lie inside replicas.
    if axis is None:
        return range(stride), outer
    span = axis.size * axis.stride
    if span > stride:
        return range(min(axis.stride, stride)), range(0, axis.stride, stride * mesh.pp), range(0, mesh.gpus, span)
    return range(axis.stride), range(0, stride, span), outer
