"""The step program: what every stage holds, and what each of its passes computes and sends."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls, matmul
from commtrace.training.job import Job
from commtrace.training.mesh import Split
from commtrace.training.model import Model
from commtrace.training.ops import Collective, Kernel, Kind, Layer, Recipe
from commtrace.training.precision import precisions
from commtrace.training.schedules import Place
from commtrace.training.sharding import Sharding, Traffic, handled_bytes, optimizer_params, traffic_of
from commtrace.training.units import Position, Treatment, Unit, Units, Usage, Work, Works, borrowing, unit_of

# An optimizer reads and writes the fp32 weights and its moments, and reads the gradient twice, once for its norm.
# Unless the weights are cast for each gather, it casts them, and clears the gradient.
_STEP_BYTES, _CAST_BYTES = 16, 8
# Muon orthogonalises each matrix's update by five Newton-Schulz iterations of three matmuls.
_MUON_ITERATIONS = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive layers on one rank, for one micro-batch."""

    units: Units
    work: tuple[Works, ...]  # By Phase.
    usage: Usage
    traffic: Traffic


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """What ends a stage's step."""

    units: Units
    mirrored: tuple[Collective, ...]  # With the stage as far from the other end, for weights that both hold.
    optimizer: Work


class StepProgram(NamedTuple):
    """Chunks and stages that are alike are the same object."""

    job: Job
    chunks: tuple[Chunk, ...]  # By the pipeline's places.
    stages: tuple[Stage, ...]
    send_bytes: int  # Of one transfer between neighbouring chunks.


class Layout(NamedTuple):
    """Which layers lie where, and how they are treated. Many jobs of a search share one."""

    model: Model
    recipe: Recipe
    split: Split
    places: tuple[Place, ...]
    chunk_layers: tuple[int, ...]
    treatment: Treatment
    recomputed_layers: int  # Of each stage.
    offloaded_layers: int

    @classmethod
    def of(cls, job: Job) -> "Layout":
        treatment = Treatment(job.lora_rank, job.recompute_modules if job.recompute == "selective" else ())
        recomputed = (job.recompute_layers or len(job.model.layers)) if job.recompute == "full" else 0
        places = job.pipeline.places
        return cls(
            job.model, job.recipe, job.split, places, job.chunk_layers, treatment, recomputed, job.offloaded_layers
        )


class Placed(NamedTuple):
    """The units of each place, and of each stage."""

    chunks: tuple[Units, ...]
    stages: tuple[Units, ...]


class _Piece(NamedTuple):
    """A chunk before its layers are made into units."""

    is_first: bool
    is_last: bool
    # Its layers, counted by (the first equal layer, is recomputed, is offloaded).
    runs: tuple[tuple[tuple[int, bool, bool], int], ...]


class _Dealt(NamedTuple):
    kinds: list[tuple[_Piece, ...]]  # Of stages.
    kind_of_stage: list[int]
    turn_of_place: list[tuple[int, int]]  # Its stage's kind, and which of that stage's chunks it is.


@lru_cache(maxsize=2**14)
def placed_units(layout: Layout) -> Placed:
    dealt = _deal(layout.model, layout.places, layout.chunk_layers, layout.recomputed_layers, layout.offloaded_layers)
    chunks, stages = zip(*(_stage_units(layout, pieces) for pieces in dealt.kinds), strict=True)
    return Placed(
        tuple([chunks[kind][turn] for kind, turn in dealt.turn_of_place]),
        tuple([stages[kind] for kind in dealt.kind_of_stage]),
    )


@lru_cache(maxsize=2048)
def _deal(model: Model, places: tuple[Place, ...], chunk_layers: tuple[int, ...], *treated_layers: int) -> _Dealt:
    """A stage's recomputed and offloaded layers are dealt to its chunks in turn, and are each chunk's first."""
    stages: list[list[_Piece]] = [[] for _ in {place.stage for place in places}]
    vpp, turns = len(places) // len(stages), []
    for chunk, stage in places:
        turns.append(turn := len(stages[stage]))
        recomputed, offloaded = (
            total if total >= len(model.layers) else math.ceil((total - turn) / vpp) for total in treated_layers
        )
        layers = model.layers[sum(chunk_layers[:chunk]) :][: chunk_layers[chunk]]
        runs = Counter((model.layers.index(layer), n < recomputed, n < offloaded) for n, layer in enumerate(layers))
        stages[stage].append(_Piece(chunk == 0, chunk == len(chunk_layers) - 1, tuple(runs.items())))
    kinds = list(dict.fromkeys(map(tuple, stages)))
    of_stage = [kinds.index(tuple(pieces)) for pieces in stages]
    return _Dealt(kinds, of_stage, [(of_stage[place.stage], turn) for place, turn in zip(places, turns, strict=True)])


def _stage_units(layout: Layout, pieces: tuple[_Piece, ...]) -> tuple[list[Units], Units]:
    """Of each of its chunks, and of them all. A weight that two of its units share is held once."""
    made = {piece: list(_chunk_units(layout, piece)) for piece in set(pieces)}
    chunks, total, names = [], dict[Unit, int](), frozenset[str]()
    for piece in pieces:
        units = []
        for unit, count in made[piece]:
            if unit.position != "layer":
                held = unit.names & names
                names |= unit.names
                unit = borrowing(unit, held) if held else unit
            units.append((unit, count))
            total[unit] = total.get(unit, 0) + count
        chunks.append(tuple(units))
    return chunks, tuple(total.items())


def _input_bytes(model: Model, recipe: Recipe, split: Split) -> float:
    return recipe.activation_bytes(split, model.hidden) / split.sequence


def _chunk_units(layout: Layout, piece: _Piece) -> Iterator[tuple[Unit, int]]:
    model, recipe, split, plain = layout.model, layout.recipe, layout.split, Treatment(layout.treatment.lora_rank)
    input_bytes = _input_bytes(model, recipe, split)
    if piece.is_first:
        yield unit_of(model.embedding, "embedding", recipe, split, plain), 1
    for (kind, is_recomputed, is_offloaded), count in piece.runs:
        treatment = Treatment(*layout.treatment[:2], input_bytes if is_recomputed else None, is_offloaded)
        yield unit_of(model.layers[kind], "layer", recipe, split, treatment), count
    if piece.is_last:
        yield unit_of(model.head, "head", recipe, split, plain), 1
        yield from ((unit_of(layer, "head", recipe, split, layout.treatment), 1) for layer in model.mtp)


@lru_cache(maxsize=4096)
def usage_of(units: Units) -> Usage:
    """The head's backward pass comes first, and frees its logits before a layer's begins."""
    freed_bytes = sum(unit.usage.kept_bytes for unit, _ in units if unit.position == "head")
    return Usage(
        sum(unit.usage.kept_bytes * count for unit, count in units),
        sum(unit.usage.weight_kept_bytes * count for unit, count in units),
        max([0.0, *(unit.usage.held_bytes - freed_bytes * (unit.position != "head") for unit, _ in units)]),
    )


@lru_cache(maxsize=512)
def program_of(job: Job) -> StepProgram:
    placed, last, split = placed_units(Layout.of(job)), job.pipeline.chunks - 1, job.split
    hidden_bytes = job.recipe.activation_bytes(split, job.model.hidden)
    sliced = job.scatter_gather and split.sequence == 1
    # What arrives in slices is gathered across the tensor group.
    joining = calls(Role.TP, split.tensor_axis, Op.ALL_GATHER, hidden_bytes, sliced, hides_behind="matmul")
    kinds = [
        (units, chunk == 0, chunk == last) for units, (chunk, _) in zip(placed.chunks, job.pipeline.places, strict=True)
    ]
    chunks = {kind: _chunk(*kind, joining, job.sharding) for kind in set(kinds)}
    ends = (0, job.mesh.pp - 1)
    stage_kinds = [(units, stage in ends) for stage, units in enumerate(placed.stages)]
    stages = {
        (units, is_end): Stage(units, _mirrored(job, placed, units, is_end), _optimizer(job.sharding, units))
        for units, is_end in set(stage_kinds)
    }
    send_bytes = round(hidden_bytes / (split.tp if job.scatter_gather else split.sequence))
    return StepProgram(
        job, tuple(map(chunks.__getitem__, kinds)), tuple(map(stages.__getitem__, stage_kinds)), send_bytes
    )


def chunk_of(layer: Layer, position: Position, job: Job, is_recomputed: bool = False) -> Chunk:
    """One layer alone."""
    input_bytes = _input_bytes(job.model, job.recipe, job.split) if is_recomputed else None
    unit = unit_of(layer, position, job.recipe, job.split, Treatment(job.lora_rank, (), input_bytes))
    return _chunk(((unit, 1),), False, False, (), job.sharding)


@lru_cache(maxsize=4096)
def _chunk(units: Units, is_first: bool, is_last: bool, joining: tuple[Collective, ...], sharding: Sharding) -> Chunk:
    work = _work(units, () if is_first else joining, () if is_last else joining, sharding)
    return Chunk(units, work, usage_of(units), traffic_of(sharding, units, is_first, is_last))


def _work(
    units: Units, before_forward: tuple[Collective, ...], before_backward: tuple[Collective, ...], sharding: Sharding
) -> tuple[Works, ...]:
    gathering, accumulation = (_streaming(*handled) for handled in handled_bytes(sharding, units))
    own = (Work(gathering, before_forward), Work(gathering * sharding.reshard, before_backward), Work(accumulation, ()))
    return tuple(((work, 1), *((unit.work[phase], count) for unit, count in units)) for phase, work in enumerate(own))


def _streaming(size_bytes: float, launches: float) -> tuple[Kernel, ...]:
    each = size_bytes / max(1, launches)
    return (Kernel(Kind.STREAMED, (each,), "fp32", 0, each, launches=max(1, launches)),) if size_bytes else ()


def _mirrored(job: Job, placed: Placed, units: Units, is_end: bool) -> tuple[Collective, ...]:
    """A second copy of the model exchanges all its gradients, and a tied embedding its own."""
    sharding, axis = job.sharding, job.mesh.axis(Role.EMBEDDING)
    if len(job.pipeline.places) > job.pipeline.chunks:
        return calls(Role.PP, axis, Op.ALL_REDUCE, optimizer_params(sharding, units) * sharding.gradient_bytes)
    if not is_end or axis.size == 1:
        return ()
    first, last = ({w.name: w for unit, _ in placed.stages[end] for w in unit.weights if w.name} for end in (0, -1))
    params = sum(first[name].params for name in first.keys() & last.keys() if first[name].trainable)
    return calls(Role.EMBEDDING, axis, Op.ALL_REDUCE, params * sharding.gradient_bytes)


@lru_cache(maxsize=4096)
def _optimizer(sharding: Sharding, units: Units) -> Work:
    params = optimizer_params(sharding, units)
    casts = not (sharding.zero == 3 and sharding.rules.zero3_casts)
    size_bytes = params * (_STEP_BYTES + _CAST_BYTES * casts + 2 * sharding.moment_bytes)
    kernels = [Kernel(Kind.STREAMED, (params,), "fp32", 0, size_bytes)]
    for unit, count in units if sharding.optimizer == "muon" else ():
        for weight in (each for each in unit.weights if each.trainable and len(each.shape) == 2 and not each.name):
            short, long = sorted(weight.shape)
            matrices = count * weight.tensors / sharding.shards(weight.of_experts).size
            shapes = ((short, long, short), (short, short, short), (short, short, long))
            kernels += [matmul(precisions()["bf16"], *shape).times(matrices * _MUON_ITERATIONS) for shape in shapes]
    return Work.of(kernels)
