"""A layer as one rank runs it, with its parts added up. Equal layers share one Unit, so each is priced only once."""

import dataclasses
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from commtrace.training.adapters import lora, recompute
from commtrace.training.mesh import Split
from commtrace.training.ops import Collective, Kernel, Layer, Operation, Phase, Recipe, Weight, merged

Position = Literal["embedding", "layer", "head"]


@dataclasses.dataclass(frozen=True, eq=False)
class Work:
    kernels: tuple[Kernel, ...]
    collectives: tuple[Collective, ...]

    @classmethod
    def of(cls, operations: Iterable[Operation]) -> "Work":
        each = list(operations)
        return cls(
            merged(op for op in each if isinstance(op, Kernel)), merged(op for op in each if isinstance(op, Collective))
        )


class Usage(NamedTuple):
    """The activations of one micro-batch, as `Part` has them."""

    kept_bytes: float
    weight_kept_bytes: float
    held_bytes: float


class Treatment(NamedTuple):
    """What the adapters do to a layer."""

    lora_rank: int | None = None
    recomputed_modules: tuple[str, ...] = ()
    checkpoint_bytes: float | None = None  # Its input, if the whole layer is recomputed from that.
    offloaded: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Unit:
    position: Position
    weights: tuple[Weight, ...]
    work: tuple[Work, ...]  # By Phase.
    usage: Usage

    @property
    def names(self) -> frozenset[str]:
        return frozenset(weight.name for weight in self.weights if weight.name)


@lru_cache(maxsize=4096)
def unit_of(layer: Layer, position: Position, recipe: Recipe, split: Split, treatment: Treatment) -> Unit:
    parts = [part for block in layer for part in block.parts(recipe, split)]
    precision = recipe.precision.unquantised
    if treatment.lora_rank:
        parts = lora.with_lora(parts, treatment.lora_rank, precision)
    if treatment.checkpoint_bytes is not None:
        parts = recompute.whole(parts, treatment.checkpoint_bytes)
    elif "ops" in treatment.recomputed_modules:
        hidden = next(weight.shape[0] for part in parts for weight in part.weights)
        input_bytes = recipe.activation_bytes(split, hidden) / split.sequence
        parts = recompute.by_operation(parts, input_bytes, precision.element_bytes)
    elif treatment.recomputed_modules:
        parts = recompute.by_module(parts, treatment.recomputed_modules)
    if treatment.offloaded:
        parts = recompute.offloaded(parts, precision.name)
    weights = [weight for part in parts for weight in part.weights]
    named = {weight.name: weight for weight in weights if weight.name}
    return Unit(
        position,
        (*(weight for weight in weights if not weight.name), *named.values()),
        tuple(Work.of(op for part in parts for op in part.ops(phase)) for phase in Phase),
        Usage(*(sum(getattr(part, name) for part in parts) for name in Usage._fields)),
    )


@lru_cache(maxsize=1024)
def borrowing(unit: Unit, names: frozenset[str]) -> Unit:
    """`unit` where its stage already holds the weights of these names."""
    return dataclasses.replace(unit, weights=tuple(weight for weight in unit.weights if weight.name not in names))


# Each with how many of it there are.
Units = tuple[tuple[Unit, int], ...]
Works = tuple[tuple[Work, int], ...]
