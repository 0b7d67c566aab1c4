"""The fitness flow graph of a fully evaluated space: where a local search can go, and where it tends to end."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from commtrace.runtime.errors import InputError
from commtrace.search.cache import Cache
from commtrace.search.space import Neighbours, Space

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# NetworkX's default, with which the published figures were made.
_DAMPING = 0.85
# On the summed change of all ranks, which shrinks by the damping at each iteration: about 130 of them.
_TOLERANCE = 1e-9
# An absent point is worse than any valid one, and better than a failed one.
_ABSENT = np.finfo(np.float64).max


@dataclasses.dataclass(frozen=True)
class Flow:
    """Node i is the point numbered `indices[i]`. `inflow[v, u]` is 1 where an edge leads from u to v."""

    indices: Indices
    fitness: Floats
    inflow: "sparse.csr_array[np.float64]"
    is_minimum: NDArray[np.bool_]

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        return self.fitness < _ABSENT


def flow_graph(cache: Cache, neighbours: Neighbours, valid_only: bool) -> Flow:
    """An edge leads from each point to each neighbour that is no worse, so ties link both ways."""
    indices, fitness = _nodes(cache, valid_only)
    is_minimum = fitness < _ABSENT
    sources, targets = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    for axis in cache.space.free_axes:
        any_value = neighbours == "hamming" or not cache.space.dimensions[axis].ordered
        for step in range(1, cache.space.shape[axis] if any_value else 2):
            lower, upper = _pairs(cache.space, indices, axis, step)
            for here, there in ((lower, upper), (upper, lower)):
                downhill = fitness[there] <= fitness[here]
                sources.append(here[downhill])
                targets.append(there[downhill])
                is_minimum[here[fitness[there] < fitness[here]]] = False
    rows, columns = np.concatenate(targets), np.concatenate(sources)
    inflow = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(indices), len(indices)))
    return Flow(indices, fitness, inflow, is_minimum)


def most_edges(space: Space, neighbours: Neighbours) -> int:
    """A bound on the edges of the whole product, reached where all points tie."""
    degrees = (
        len(dimension.values) - 1 if neighbours == "hamming" or not dimension.ordered else 2
        for dimension in (space.dimensions[axis] for axis in space.free_axes)
    )
    return space.size * sum(degrees)


def _nodes(cache: Cache, valid_only: bool) -> tuple[Indices, Floats]:
    space = cache.space
    if space.size > np.iinfo(np.int64).max:
        raise InputError(f"{cache.path}: the space has over 2^63 points, too many to number; fix some parameters")
    strides = np.array([math.prod(space.shape[axis + 1 :]) for axis in range(len(space.shape))], dtype=np.int64)
    known = np.array(list(cache.fitness), dtype=np.int64) @ strides
    values = np.fromiter(cache.fitness.values(), np.float64)
    if valid_only:
        order = np.argsort(known)
        order = order[values[order] < _ABSENT]
        return known[order], values[order]
    fitness = np.full(space.size, _ABSENT)
    fitness[known] = values
    return np.arange(space.size), fitness


def _pairs(space: Space, indices: Indices, axis: int, step: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The nodes that have another one `step` positions further along `axis`, and those others."""
    stride, length = math.prod(space.shape[axis + 1 :]), space.shape[axis]
    lower = np.flatnonzero(indices // stride % length < length - step)
    wanted = indices[lower] + step * stride
    upper = wanted if len(indices) == space.size else np.searchsorted(indices, wanted).clip(max=len(indices) - 1)
    present = indices[upper] == wanted
    return lower[present].astype(np.int32), upper[present].astype(np.int32)


def pagerank(flow: Flow) -> Floats:
    """By power iteration. Teleports, and the rank of nodes without out-edges, spread evenly."""
    nodes = len(flow.indices)
    out_degree = np.bincount(flow.inflow.indices, minlength=nodes)
    share = _DAMPING / np.maximum(out_degree, 1)
    rank: Floats = np.full(nodes, 1 / nodes)
    while True:
        following: Floats = np.asarray(flow.inflow @ (rank * share))
        following += (1 - following.sum()) / nodes
        change = np.abs(following - rank).sum()
        rank = following
        if change < _TOLERANCE:
            return following
