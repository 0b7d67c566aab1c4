"""Sums over the step program: parameters, FLOPs and a step's collectives."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls
from commtrace.training.job import Job
from commtrace.training.mesh import Split
from commtrace.training.model import Model
from commtrace.training.ops import Collective, Kind, Layer, Phase, Recipe, merged
from commtrace.training.precision import precisions
from commtrace.training.program import StepProgram
from commtrace.training.sharding import stock_of
from commtrace.training.units import Treatment, Unit, unit_of


class Params(NamedTuple):
    """As Transformers counts them, so without multi-token prediction."""

    total: int
    active: int  # What a token is multiplied with: the output layer, but not the input table.
    trainable: int


def _whole(layers: Iterable[Layer], seq: int, lora_rank: int | None) -> list[tuple[Unit, int]]:
    """As one GPU would run one sequence, with nothing padded or repeated."""
    recipe, treatment = Recipe(1, seq, precisions()["bf16"]), Treatment(lora_rank)
    return [(unit_of(layer, "layer", recipe, Split(), treatment), count) for layer, count in Counter(layers).items()]


@lru_cache(maxsize=64)
def params_of(model: Model, lora_rank: int | None = None) -> Params:
    units = _whole((model.embedding, *model.layers, model.head), 1, lora_rank)
    each = [weight._replace(tensors=weight.tensors * count) for unit, count in units for weight in unit.weights]
    # A tied table counts once, as the output layer.
    weights = [*(weight for weight in each if not weight.name), *{w.name: w for w in each if w.name}.values()]
    return Params(
        round(sum(weight.params for weight in weights)),
        round(sum(weight.params * weight.active_share for weight in weights)),
        round(sum(weight.params for weight in weights if weight.trainable)),
    )


@lru_cache(maxsize=256)
def flops_per_token(model: Model, seq: int, lora_rank: int | None = None) -> float:
    """The numerator of MFU. Attention is causal, and its backward pass counts twice its forward pass."""
    flops = 0.0
    for unit, count in _whole((*model.layers, model.head, *model.mtp), seq, lora_rank):
        for phase in Phase:
            for kernel in unit.work[phase].kernels:
                share = 2 / 2.5 if kernel.kind is Kind.ATTENTION_BACKWARD else 1
                flops += count * kernel.launches * kernel.flops * share
    return flops / seq


def flops_per_sequence(job: Job) -> float:
    return flops_per_token(job.model, job.recipe.seq, job.lora_rank) * job.recipe.seq


def stage_params(program: StepProgram, stage: int) -> tuple[float, float]:
    """The dense and the expert parameters of one rank, before any sharding over replicas."""
    units = program.stages[stage].units
    return stock_of(units, False).params, stock_of(units, True).params


def stage_calls(program: StepProgram, stage: int) -> tuple[Collective, ...]:
    """A whole step on one rank of `stage`, equal collectives merged."""
    return merged(call._replace(hides_behind=None, fan_out=None, skew=1.0) for call in _stage_calls(program, stage))


def _stage_calls(program: StepProgram, stage: int) -> Iterator[Collective]:
    pipeline, axis = program.job.pipeline, program.job.mesh.axis(Role.PP)
    places, passes = pipeline.places, pipeline.passes_per_place
    for at in (at for at, place in enumerate(places) if place.stage == stage):
        chunk, number = program.chunks[at], places[at].chunk
        blocking = (call.times(count) for works in chunk.work for work, count in works for call in work.collectives)
        traffic = chunk.traffic
        yield from (
            call.times(passes) for call in (*blocking, *traffic.gathers, *traffic.regathers, *traffic.reductions)
        )
        yield from (*traffic.step_reductions, *traffic.step_gathers)
        neighbours = [places[at + way] for way in (-1, 1) if 0 <= number + way < pipeline.chunks]
        hops = passes * sum(neighbour.stage != stage for neighbour in neighbours)
        yield from (call for op in (Op.SEND, Op.RECV) for call in calls(Role.PP, axis, op, program.send_bytes, hops))
    yield from program.stages[stage].mirrored
