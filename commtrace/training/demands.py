"""What each part of a step asks of any hardware: kernels to run and collectives to issue.

Most chunks and stages of a job are alike, so each kind is worked out once.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from commtrace.trace.operations import Role
from commtrace.training import flops, traffic
from commtrace.training.flops import Kernels
from commtrace.training.job import Job
from commtrace.training.traffic import Calls

Part = TypeVar("Part")


class Pass(NamedTuple):
    """One chunk over one micro-batch, in one direction."""

    kernels: Kernels
    blocking: dict[Role, list[Calls]]
    gathers: list[Calls]  # If this pass is one that gathers weights.
    reduces: list[Calls]


class Closing(NamedTuple):
    """The end of a stage's step. Its data-parallel traffic applies where none ran beside the passes."""

    reduces: list[Calls]
    tied_embedding: list[Calls]
    optimizer: Kernels
    gathers: list[Calls]


class Demands(NamedTuple):
    passes: list[tuple[Pass, Pass]]  # Forward and backward, per kind of chunk.
    kind_of_chunk: list[int]
    closings: list[Closing]
    kind_of_stage: list[int]


@lru_cache(maxsize=256)
def demands_of(job: Job) -> Demands:
    pp, last = job.layout.pp, job.chunks - 1
    layer = flops.layer_kernels(job, backward=False), flops.layer_kernels(job, backward=True)
    layers = [job.stage_layers(stage) for stage in range(pp)]
    chunks = [
        (count, c == 0, c == last, job.recompute_layers and layers[c % pp]) for c, count in enumerate(job.chunk_layers)
    ]
    stages = [(count, stage == 0, stage == pp - 1) for stage, count in enumerate(layers)]
    return Demands(
        *_once_per_kind(chunks, lambda chunk: (_pass(job, chunk, False, layer), _pass(job, chunk, True, layer))),
        *_once_per_kind(stages, lambda stage: _closing(job, stage)),
    )


def _once_per_kind(kinds: Sequence[Hashable], work_out: Callable[[int], Part]) -> tuple[list[Part], list[int]]:
    distinct = list(dict.fromkeys(kinds))
    return [work_out(kinds.index(kind)) for kind in distinct], [distinct.index(kind) for kind in kinds]


def _pass(job: Job, chunk: int, backward: bool, layer: tuple[Kernels, Kernels]) -> Pass:
    layers, params = job.chunk_layers[chunk], job.chunk_params(chunk)
    kernels = Kernels().plus(layer[backward], layers)
    if chunk == job.chunks - 1:
        kernels = kernels.plus(flops.output_kernels(job, backward))
    if backward:
        kernels = kernels.plus(layer[False], layers * job.recomputed_share(chunk % job.layout.pp))
        kernels = kernels.plus(flops.accumulation_kernels(job, params))
    blocking: dict[Role, list[Calls]] = {}
    for row in traffic.pass_calls(job, chunk, backward):
        blocking.setdefault(row.role, []).append(row)
    return Pass(
        kernels,
        blocking,
        traffic.weight_calls(job, params, backward) if job.zero == 3 or not backward else [],
        traffic.gradient_calls(job, params) if backward else [],
    )


def _closing(job: Job, stage: int) -> Closing:
    params = job.stage_params(stage)
    return Closing(
        traffic.gradient_calls(job, params),
        traffic.tied_embedding_calls(job),
        flops.optimizer_kernels(job, params),
        traffic.weight_calls(job, params),
    )
