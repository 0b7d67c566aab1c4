"""A discrete search space: the Cartesian product of named dimensions."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from commtrace.runtime.errors import UsageError

Point = tuple[int, ...]  # A position in each dimension's list of values.
Move = tuple[int, int]  # An axis, and the position to take on it.
Neighbours = Literal["hamming", "adjacent"]


@dataclasses.dataclass(frozen=True)
class Dimension:
    """One thing to choose. Where the values are not `ordered`, each is a neighbour of every other."""

    name: str
    values: Sequence[Any]
    ordered: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(self.values))
        if not self.values:
            raise UsageError(f"the dimension {self.name!r} has no values; give it at least one")
        if len(set(map(repr, self.values))) < len(self.values):
            raise UsageError(f"the dimension {self.name!r} lists a value twice; keep one")


@dataclasses.dataclass(frozen=True)
class Space:
    dimensions: Sequence[Dimension]

    def __post_init__(self) -> None:
        object.__setattr__(self, "dimensions", tuple(self.dimensions))
        if len(set(self.names)) < len(self.names):
            raise UsageError("two dimensions have the same name; rename one")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dimension.name for dimension in self.dimensions)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(dimension.values) for dimension in self.dimensions)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def free_axes(self) -> tuple[int, ...]:
        """The axes that offer a choice."""
        return tuple(axis for axis, length in enumerate(self.shape) if length > 1)

    @cached_property
    def choices(self) -> int:
        """The number of values on all free axes together, by which mutation counts are scaled."""
        return sum(self.shape[axis] for axis in self.free_axes)

    def configuration(self, point: Point) -> dict[str, Any]:
        return {dimension.name: dimension.values[at] for dimension, at in zip(self.dimensions, point, strict=True)}

    def configurations(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*(dimension.values for dimension in self.dimensions)):
            yield dict(zip(self.names, values, strict=True))

    def locate(self, configuration: Mapping[str, Any]) -> Point | None:
        """The point with these values, or None if the space has none. Other keys are ignored."""
        try:
            return tuple(dimension.values.index(configuration[dimension.name]) for dimension in self.dimensions)
        except (KeyError, ValueError):
            return None

    def point_at(self, index: int) -> Point:
        """Points are numbered with the last axis running fastest."""
        positions = []
        for length in reversed(self.shape):
            index, position = divmod(index, length)
            positions.append(position)
        return tuple(reversed(positions))

    def distance(self, point: Point, move: Move) -> int:
        axis, position = move
        return abs(position - point[axis]) if self.dimensions[axis].ordered else int(position != point[axis])

    def moves(self, point: Point, neighbours: Neighbours) -> list[Move]:
        """The changes of one dimension: to any other value (Hamming), or to one that is next in its order."""
        moves: list[Move] = []
        for axis in self.free_axes:
            at, length = point[axis], self.shape[axis]
            reach = 1 if neighbours == "adjacent" and self.dimensions[axis].ordered else length
            moves += [(axis, to) for to in range(max(0, at - reach), min(length, at + reach + 1)) if to != at]
        return moves


def moved(point: Point, move: Move) -> Point:
    axis, position = move
    return (*point[:axis], position, *point[axis + 1 :])
