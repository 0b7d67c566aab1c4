"""Pareto frontiers of two figures that are both better when lower, and how two frontiers compare."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Point = tuple[float, float]


class Gap(NamedTuple):
    """Over the x that two frontiers share. Positive means that the first is lower."""

    area: float
    mean_saving: float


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


def gap_between(first: Sequence[Point], second: Sequence[Point]) -> Gap | None:
    """None where the two share no range of x."""
    if not (first and second):
        return None
    start, end = max(first[0][0], second[0][0]), min(first[-1][0], second[-1][0])
    if start >= end:
        return None
    edges = sorted({x for x, _ in (*first, *second) if start <= x <= end})
    area = saved = 0.0
    for left, right in itertools.pairwise(edges):
        area += (right - left) * ((lowest_by(second, left) or 0) - (lowest_by(first, left) or 0))
        saved += (right - left) * (saving_at(first, second, left) or 0)
    return Gap(area, saved / (end - start))


def hypervolume(frontier: Sequence[Point], corner: Point) -> float:
    """The area that the frontier dominates, up to `corner`."""
    inside = [(x, y) for x, y in frontier if x < corner[0] and y < corner[1]]
    return sum((right - x) * (corner[1] - y) for (x, y), (right, _) in itertools.pairwise([*inside, corner]))
