import dataclasses
from pathlib import Path
from typing import Any, get_args

import numpy as np

from commtrace.runtime.errors import UsageError, unknown_name
from commtrace.search.cache import Cache, read_cache
from commtrace.search.flow import Floats, Flow, flow_graph, most_edges, pagerank
from commtrace.search.space import Neighbours

_MARGINS = [percent / 100 for percent in range(16)]
# Beyond this a drawing of the graph is a blot.
_MOST_NODES_DRAWN = 1000
# About 1.5 GB while the graph is built.
_MOST_EDGES = 50_000_000


@dataclasses.dataclass(frozen=True)
class LocalMinimum:
    """`fraction` is the optimum over `fitness`, and `share` is this one's part of the PageRank of all minima."""

    configuration: dict[str, Any]
    fitness: float
    fraction: float
    pagerank: float
    share: float


@dataclasses.dataclass(frozen=True)
class FlowNode:
    """`fitness` is None for a point that failed or is absent."""

    configuration: dict[str, Any]
    fitness: float | None
    pagerank: float
    is_minimum: bool


@dataclasses.dataclass(frozen=True)
class FlowGraph:
    """An edge is a pair of positions in `nodes`, from a point to a neighbour that is no worse."""

    nodes: list[FlowNode]
    edges: list[tuple[int, int]]


@dataclasses.dataclass(frozen=True)
class Landscape:
    """For each of the `margins` above the optimum: the `centrality`, which is the share of the minima's PageRank held
    by those within it, and the number of `minima_within` and valid `points_within` it.

    `local_minima` come best first. `graph` is None above 1,000 nodes.
    """

    cache: str
    objective: str
    neighbours: str
    valid_only: bool
    points: int
    valid: int
    nodes: int
    edges: int
    optimum: float
    minima: int
    margins: list[float]
    centrality: list[float]
    minima_within: list[int]
    points_within: list[int]
    local_minima: list[LocalMinimum]
    graph: FlowGraph | None
    warnings: list[str]


def search_landscape(cache: str | Path, *, neighbours: Neighbours = "adjacent", valid_only: bool = False) -> Landscape:
    """How hard a fully evaluated space is for local search. `valid_only` leaves failed and absent points out."""
    if neighbours not in get_args(Neighbours):
        raise UsageError(unknown_name("kind of neighbours", neighbours, get_args(Neighbours)))
    stored = read_cache(Path(cache))
    warnings = []
    if not valid_only and most_edges(stored.space, neighbours) > _MOST_EDGES and stored.valid < stored.space.size:
        valid_only = True
        warnings.append(f"The graph of all {stored.space.size:,} points is too large, so it holds only the valid ones.")
    flow = flow_graph(stored, neighbours, valid_only)
    rank = pagerank(flow)
    within = [flow.fitness <= (1 + margin) * stored.optimum for margin in _MARGINS]
    return Landscape(
        cache=str(cache),
        objective=stored.objective,
        neighbours=neighbours,
        valid_only=valid_only,
        points=stored.space.size,
        valid=stored.valid,
        nodes=len(rank),
        edges=int(flow.inflow.nnz),
        optimum=stored.optimum,
        minima=int(flow.is_minimum.sum()),
        margins=list(_MARGINS),
        centrality=[float(rank[good & flow.is_minimum].sum() / rank[flow.is_minimum].sum()) for good in within],
        minima_within=[int((good & flow.is_minimum).sum()) for good in within],
        points_within=[int(good.sum()) for good in within],
        local_minima=_local_minima(stored, flow, rank),
        graph=_graph(stored, flow, rank) if len(rank) <= _MOST_NODES_DRAWN else None,
        warnings=warnings,
    )


def _configuration(cache: Cache, flow: Flow, node: int) -> dict[str, Any]:
    return cache.space.configuration(cache.space.point_at(int(flow.indices[node])))


def _local_minima(cache: Cache, flow: Flow, rank: Floats) -> list[LocalMinimum]:
    nodes = np.flatnonzero(flow.is_minimum)
    nodes = nodes[np.argsort(flow.fitness[nodes], kind="stable")]
    total = float(rank[nodes].sum())
    return [
        LocalMinimum(_configuration(cache, flow, node), fitness, cache.optimum / fitness, held, held / total)
        for node, fitness, held in zip(nodes.tolist(), flow.fitness[nodes].tolist(), rank[nodes].tolist(), strict=True)
    ]


def _graph(cache: Cache, flow: Flow, rank: Floats) -> FlowGraph:
    columns = zip(flow.fitness.tolist(), flow.is_valid.tolist(), rank.tolist(), flow.is_minimum.tolist(), strict=True)
    nodes = [
        FlowNode(_configuration(cache, flow, node), fitness if valid else None, held, is_minimum)
        for node, (fitness, valid, held, is_minimum) in enumerate(columns)
    ]
    targets, sources = flow.inflow.nonzero()
    return FlowGraph(nodes, sorted(zip(sources.tolist(), targets.tolist(), strict=True)))
