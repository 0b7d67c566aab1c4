"""A job on a cluster as a Workload: the graph of its step, with times and routes."""

import dataclasses
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from commtrace.hardware.catalog import Gpu
from commtrace.hardware.cluster import Cluster
from commtrace.replay.builders.program.costs import Column, Cost, Costs, Pricer, hop_between
from commtrace.replay.builders.program.graph import Duty, Shape, step_graph
from commtrace.replay.builders.program.routes import routes_of, stage_ranks
from commtrace.replay.compute.constants import Constants
from commtrace.replay.workload import Floats, Indices, Transfers, Workload
from commtrace.runtime.errors import InputError
from commtrace.trace.operations import Role
from commtrace.training.job import Job
from commtrace.training.ops import Phase
from commtrace.training.program import StepProgram, program_of
from commtrace.training.schedules import Pass, Pipeline
from commtrace.training.slots import slots_of

# More segments per pass would change little: what stays exposed is about one segment's transfer.
_MOST_SEGMENTS = 32
_COMPUTE, _LATENCY, _WIRE, _SIZE, _CALLS, _ON_NETWORK, _SITE, _SITE_BYTES, _PIECES = range(len(Cost._fields) + 1)
_SEND = Column(Duty.SEND, Role.PP)


class Scaling(NamedTuple):
    """How the recorded run differs from the models, as factors on time."""

    compute: float = 1.0
    comm: float = 1.0


@dataclasses.dataclass(frozen=True)
class Step:
    job: Job
    shape: Shape
    columns: tuple[Column, ...]
    table: Floats  # A Cost, and its pieces, for each (place, kind of pass, column).

    @classmethod
    def of(cls, job: Job, cluster: Cluster, constants: Constants, stage_gpus: Sequence[Gpu] = ()) -> "Step":
        pipeline, program = job.pipeline, program_of(job)
        if stage_gpus and len(stage_gpus) != pipeline.pp:
            raise InputError(
                f"{len(stage_gpus)} GPU types were given for {pipeline.pp} pipeline stages; give one per stage"
            )
        by_gpu = {gpu: Pricer(job, msgspec.structs.replace(cluster, gpu=gpu), constants) for gpu in set(stage_gpus)}
        pricers = [by_gpu[gpu] for gpu in stage_gpus] or [Pricer(job, cluster, constants)] * pipeline.pp
        columns, table = _table(program, pricers, cluster)
        pieces = table[..., _PIECES].astype(np.uint8).tobytes()
        roles = tuple((column.duty, column.role) for column in columns)
        sends_block = job.sharding.rules.sends_block and pipeline.schedule == "1f1b"
        shape = Shape(pipeline, roles, pieces, _prefetch(job, columns, table), job.sharding.overlap_dp, sends_block)
        return cls(job, shape, columns, table)

    @property
    def offload_s(self) -> float:
        return float(self.table[:, 0, self.columns.index(Column(Duty.STALL)), _COMPUTE].max())

    def workload(self, scaling: Scaling) -> Workload:
        graph, cells = step_graph(self.shape), self.table.reshape(-1, _PIECES + 1)
        routes, route = routes_of(self.job.mesh, self.shape, self.columns, (cells[:, _ON_NETWORK] > 0).tobytes())

        def per_transfer(field: int, factor: float = 1.0) -> Floats:
            return (cells[:, field] * factor).take(graph.transfer_cell) * graph.transfer_share

        transfers = Transfers(
            latency_s=per_transfer(_LATENCY, scaling.comm),
            wire_s=per_transfer(_WIRE, scaling.comm),
            size_bytes=per_transfer(_SIZE),
            route=route,
            movable=graph.movable,
            calls=per_transfer(_CALLS),
        )
        if cells[:, _SITE_BYTES].any():  # The fit says nothing of the link between sites.
            wire_s = transfers.wire_s + per_transfer(_SITE, 1 - scaling.comm)
            transfers = dataclasses.replace(transfers, wire_s=wire_s, site_bytes=per_transfer(_SITE_BYTES))
        duration_s = (cells[:, _COMPUTE] * scaling.compute).take(graph.cell) * graph.share
        return Workload(
            graph.graph, duration_s, np.zeros(len(duration_s)), transfers, routes, stage_ranks(self.job.mesh)
        )

    def with_stall(self, workload: Workload, stall_s: float) -> Workload:
        duration_s = workload.duration_s.copy()
        duration_s[step_graph(self.shape).stalls] += stall_s
        return dataclasses.replace(workload, duration_s=duration_s)


def _table(program: StepProgram, pricers: Sequence[Pricer], cluster: Cluster) -> tuple[tuple[Column, ...], Floats]:
    """Each kind of chunk and of stage is priced once. Every cell of a stage has what opens and closes its step."""
    job, kinds, places = program.job, slots_of(program.job.pipeline).kinds, program.job.pipeline.places
    chunk_keys = [(chunk, pricers[place.stage]) for chunk, place in zip(program.chunks, places, strict=True)]
    stage_keys = [
        (stage, tuple(program.chunks[at] for at in own), pricer)
        for stage, own, pricer in zip(program.stages, _places_by_stage(job.pipeline), pricers, strict=True)
    ]
    chunks = {key: n for n, key in enumerate(dict.fromkeys(chunk_keys))}
    stages = {key: n for n, key in enumerate(dict.fromkeys(stage_keys))}
    passes = [pricer.of_pass(chunk, kind) for chunk, pricer in chunks for kind in kinds]
    closings = [pricer.of_stage(stage, own) for stage, own, pricer in stages]
    columns = tuple(sorted({*chain(*passes, *closings), *([_SEND] if job.mesh.pp > 1 else [])}, key=_in_order))
    rows = _rows([*passes, *closings], columns, job)
    table = rows[: len(passes)].reshape(len(chunks), len(kinds), len(columns), -1)[[chunks[key] for key in chunk_keys]]
    table += rows[[len(passes) + stages[stage_keys[place.stage]] for place in places], None]
    if job.mesh.pp > 1:
        pairs, pair_of_cell = _sends(job.pipeline)
        hops = [hop_between(job.mesh, *pair, cluster) for pair in pairs]
        costs = {hop: (*pricers[0].of_send(program.send_bytes, hop), 1) for hop in set(hops)}
        table[:, :, columns.index(_SEND)] = np.array([*map(costs.__getitem__, hops), (*Cost(), 0)])[pair_of_cell]
    return columns, table


def _in_order(column: Column) -> tuple[object, ...]:
    """Within a duty, the nearest group comes first: a shard is reduced before its copies are."""
    return column.duty, column.axis and column.axis.stride, column.axis, column.role


def _rows(priced: Sequence[Costs], columns: Sequence[Column], job: Job) -> Floats:
    """A transfer that runs beside compute is cut into as many pieces as it has calls."""
    sharding, at = job.sharding, {column: n for n, column in enumerate(columns)}
    cut = {Duty.FIRST_GATHER, Duty.LAST_REDUCE}
    cut |= {duty for duty, beside in ((Duty.GATHER, sharding.prefetches), (Duty.REDUCE, sharding.overlap_dp)) if beside}
    rows = np.zeros((len(priced) * len(columns), _PIECES + 1))
    rows[[row * len(columns) + at[column] for row, costs in enumerate(priced) for column in costs]] = [
        (*cost, min(_MOST_SEGMENTS, max(1, round(cost.calls))) if column.duty in cut else 1)
        for costs in priced
        for column, cost in costs.items()
    ]
    return rows.reshape(len(priced), len(columns), -1)


def _prefetch(job: Job, columns: Sequence[Column], table: Floats) -> int:
    """In segments. There is always room for one."""
    sharding = job.sharding
    if not sharding.prefetches:
        return 0
    if not sharding.prefetch_bytes or not (
        gathers := [n for n, each in enumerate(columns) if each.duty is Duty.GATHER]
    ):
        return 1
    own = table[:, 0, gathers]
    return max(1, round(sharding.prefetch_bytes * own[..., _PIECES].max(axis=1).sum() / own[..., _SIZE].sum()))


@lru_cache(maxsize=256)
def _places_by_stage(pipeline: Pipeline) -> list[list[int]]:
    return [[at for at, place in enumerate(pipeline.places) if place.stage == stage] for stage in range(pipeline.pp)]


@lru_cache(maxsize=256)
def _sends(pipeline: Pipeline) -> tuple[list[tuple[int, int]], Indices]:
    """The pairs of stages that send to each other, and the pair of each (place, kind of pass), or -1 for none."""
    places, kinds, chunks = pipeline.places, slots_of(pipeline).kinds, pipeline.chunks
    pairs: dict[tuple[int, int], int] = {}
    pair_of_cell = np.full((len(places), len(kinds)), -1, np.int32)
    for at, (chunk, stage) in enumerate(places):
        for column, kind in enumerate(kinds):
            way = 1 if Phase.FORWARD in kind.phases else -1
            if kind is not Pass.WEIGHT and 0 <= chunk + way < chunks and (other := places[at + way].stage) != stage:
                pair_of_cell[at, column] = pairs.setdefault((min(stage, other), max(stage, other)), len(pairs))
    return list(pairs), pair_of_cell
