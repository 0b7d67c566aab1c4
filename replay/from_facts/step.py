"""A job on a cluster as a Workload: the graph of its step, with times and routes."""

import dataclasses
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from commtrace.hardware.catalog import Gpu
from commtrace.hardware.cluster import Cluster
from commtrace.replay.constants import Constants
from commtrace.replay.from_facts.costs import Price, cost_table
from commtrace.replay.from_facts.graph import Shape, Slot, Stream, step_graph
from commtrace.replay.workload import Floats, Indices, Link, Route, Transfers, Workload
from commtrace.runtime.errors import InputError
from commtrace.trace.operations import Role
from commtrace.training import traffic
from commtrace.training.job import Job
from commtrace.training.layout import Axis, Layout
from commtrace.training.schedule import Pipeline

# More segments per pass would change little: what stays exposed is about one segment's transfer.
_MAX_SEGMENTS_PER_PASS = 32
_COMPUTE, _LATENCY, _WIRE, _SIZE, _CALLS, _ON_NETWORK = range(len(Price._fields))


class Fit(NamedTuple):
    """How the recorded run differs from the models."""

    compute: float = 1.0
    comm: float = 1.0


class _Overlaps(NamedTuple):
    gathers: bool
    reduces: bool


@dataclasses.dataclass(frozen=True)
class Step:
    job: Job
    shape: Shape
    table: Floats

    @classmethod
    def of(cls, job: Job, cluster: Cluster, constants: Constants, stage_gpus: Sequence[Gpu] = ()) -> "Step":
        table, pp = cost_table(job, cluster, constants), job.layout.pp
        if stage_gpus and len(stage_gpus) != pp:
            raise InputError(f"{len(stage_gpus)} GPU types were given for {pp} pipeline stages; give one per stage")
        for gpu in set(stage_gpus) - {cluster.gpu}:
            chunks = [chunk for chunk in range(job.chunks) if stage_gpus[chunk % pp] == gpu]
            table[chunks] = cost_table(job, msgspec.structs.replace(cluster, gpu=gpu), constants)[chunks]
        return cls(job, _shape_of(job), table)

    @property
    def offload_s(self) -> float:
        return float(self.table[:, 0, Slot.STALL, _COMPUTE].max())

    def workload(self, fit: Fit) -> Workload:
        graph = step_graph(self.shape)
        local_s = self.table[..., _COMPUTE] * fit.compute
        pp, cells = self.job.layout.pp, self.table.reshape(-1, len(Price._fields))
        overlaps = _Overlaps(self.shape.gathers_overlap, self.shape.reduces_overlap)
        on_network = self.table[:pp, ..., _ON_NETWORK].tobytes()
        routes, route_of_cell = _routes(self.job.layout, overlaps, _used_cells(self.shape), on_network)

        def per_transfer(column: int, factor: float = 1.0) -> Floats:
            return (cells[:, column] * factor).take(graph.transfer_cell) * graph.transfer_share

        transfers = Transfers(
            latency_s=per_transfer(_LATENCY, fit.comm),
            wire_s=per_transfer(_WIRE, fit.comm),
            size_bytes=per_transfer(_SIZE),
            route=np.concatenate([route_of_cell] * self.job.vpp).take(graph.transfer_cell),
            movable=graph.movable,
            calls=per_transfer(_CALLS),
        )
        duration_s = local_s.take(graph.cell) * graph.share
        return Workload(graph.graph, duration_s, np.zeros(len(duration_s)), transfers, routes, _stages(self.job.layout))

    def with_stall(self, workload: Workload, stall_s: float) -> Workload:
        duration_s = workload.duration_s.copy()
        duration_s[step_graph(self.shape).stalls] += stall_s
        return dataclasses.replace(workload, duration_s=duration_s)


def _shape_of(job: Job) -> Shape:
    layout = job.layout
    replicated = layout.gradient_axis.size > 1
    gathers = "all" if job.zero == 3 else "first" if job.overlap_gather else "late"
    reduces = "all" if job.zero >= 2 else "last" if job.overlap_dp else "late"
    overlaps = replicated and (job.overlap_dp or (job.overlap_gather and job.zero > 0))
    buckets = traffic.gradient_buckets(job, job.chunk_params(0)) if overlaps else 1
    sizes = {Role.TP: max(layout.tp, layout.etp), Role.CP: layout.cp, Role.EP: layout.ep}
    return Shape(
        Pipeline.of(job),
        blocking=tuple(role for role, size in sizes.items() if size > 1),
        segments=min(buckets, _MAX_SEGMENTS_PER_PASS),
        gathers=gathers if replicated and job.zero else "never",
        reduces=reduces if replicated else "never",
        gathers_overlap=job.overlap_gather,
        reduces_overlap=job.overlap_dp,
        tied_embedding=job.model.tied_embeddings and layout.pp > 1,
    )


@lru_cache(maxsize=256)
def _stages(layout: Layout) -> dict[int, Sequence[int]]:
    stride, pp = layout.axis(Role.PP).stride, layout.pp
    if stride * pp == layout.gpus:
        return {stage: range(stage * stride, (stage + 1) * stride) for stage in range(pp)}
    return {stage: [rank for rank in range(layout.gpus) if rank // stride % pp == stage] for stage in range(pp)}


def _copies(layout: Layout, axis: Axis | None) -> tuple[range, ...]:
    """Offsets from one group along `axis` to all the others in its stage; with no axis, to all the stage's ranks."""
    stride = layout.axis(Role.PP).stride
    outer = range(0, layout.gpus, stride * layout.pp)  # More than one only where stages lie inside replicas.
    if axis is None:
        return range(stride), outer
    span = axis.size * axis.stride
    return (range(min(axis.stride, stride)),) if span > stride else (range(axis.stride), range(0, stride, span), outer)


@lru_cache(maxsize=512)
def _used_cells(shape: Shape) -> bytes:
    """For each (stage, backward, slot), whether any of the stage's chunks has such a transfer."""
    pp = shape.pipeline.pp
    used = np.zeros(pp * shape.pipeline.vpp * 2 * len(Slot), np.bool_)
    used[step_graph(shape).transfer_cell] = True
    return used.reshape(-1, pp, 2, len(Slot)).any(axis=0).tobytes()


@lru_cache(maxsize=2048)
def _routes(layout: Layout, overlaps: _Overlaps, used: bytes, on_network: bytes) -> tuple[Sequence[Route], Indices]:
    """The routes, and the route of each of the first `pp` chunks' cells. `on_network` is that column of those cells."""
    crosses = np.frombuffer(on_network).reshape(layout.pp, 2, len(Slot))
    route_of_cell = np.zeros(crosses.shape, np.int32)
    routes: dict[Route, int] = {}
    for stage, backward, slot in np.argwhere(np.frombuffer(used, np.bool_).reshape(crosses.shape)).tolist():
        link = Link.NETWORK if crosses[stage, backward, slot] else Link.SCALE_UP
        route = _route(layout, overlaps, stage, bool(backward), Slot(slot), link)
        route_of_cell[stage, backward, slot] = routes.setdefault(route, len(routes))
    return tuple(routes), route_of_cell.ravel()


def _route(layout: Layout, overlaps: _Overlaps, stage: int, backward: bool, slot: Slot, link: Link) -> Route:
    first, last = layout.first_rank(stage), layout.pp - 1
    if slot == Slot.SEND:
        lane = Stream.BACKWARD_SEND if backward else Stream.FORWARD_SEND
        pair = (first, layout.first_rank((stage + (-1 if backward else 1)) % layout.pp))
        return Route(Role.PP, link, (stage,), pair, _copies(layout, None), lane.name)
    if slot == Slot.EMBEDDING:
        ends = (0, layout.first_rank(last))
        return Route(Role.EMBEDDING, link, (0, last), ends, _copies(layout, None), Stream.MAIN.name)
    role = {Slot.TP: Role.TP, Slot.CP: Role.CP, Slot.EP: Role.EP}.get(slot, Role.DP)
    axis = layout.gradient_axis if role == Role.DP else layout.axis(role)
    beside = (slot == Slot.GATHER and overlaps.gathers) or (slot == Slot.REDUCE and overlaps.reduces)
    lane = Stream[slot.name] if beside else Stream.MAIN
    return Route(role, link, (stage,), axis.group_of(first), _copies(layout, axis), lane.name)
