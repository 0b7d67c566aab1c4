"""Pareto frontiers of two figures that are both better when lower, and how two frontiers compare."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Point = tuple[float, float]


def pareto(items: Iterable[Item], point_of: Callable[[Item], tuple[float, float | None]]) -> list[Item]:
    """By rising x. Of equal points the first is kept, and an item with an unknown y is on no frontier."""
    placed = [((x, y), item) for item in items for x, y in [point_of(item)] if y is not None]
    frontier, lowest = [], math.inf
    for (_, y), item in sorted(placed, key=lambda pair: pair[0]):
        if y < lowest:
            frontier.append(item)
            lowest = y
    return frontier


def lowest_by(frontier: Sequence[Point], x: float) -> float | None:
    """The y of the best real point up to `x`. Nothing is interpolated: a point between two cannot be rented."""
    reached = bisect.bisect_right(frontier, x, key=lambda point: point[0])
    return frontier[reached - 1][1] if reached else None


def saving_at(first: Sequence[Point], second: Sequence[Point], x: float) -> float | None:
    own, other = lowest_by(first, x), lowest_by(second, x)
    return 1 - own / other if own is not None and other else None


def mean_saving(first: Sequence[Point], second: Sequence[Point]) -> float | None:
    """Over the x that the two share, if any. Positive means that the first is lower."""
    if not (first and second):
        return None
    start, end = max(first[0][0], second[0][0]), min(first[-1][0], second[-1][0])
    if start >= end:
        return None
    edges = sorted({x for x, _ in (*first, *second) if start <= x <= end})
    saved = sum((right - left) * (saving_at(first, second, left) or 0) for left, right in itertools.pairwise(edges))
    return saved / (end - start)


def hypervolume(frontier: Sequence[Point], corner: Point) -> float:
    """The area that the frontier dominates, up to `corner`."""
    inside = [(x, y) for x, y in frontier if x < corner[0] and y < corner[1]]
    return sum((right - x) * (corner[1] - y) for (x, y), (right, _) in itertools.pairwise([*inside, corner]))
