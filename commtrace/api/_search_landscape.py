from pathlib import Path
from typing import Any, get_args

import numpy as np

from commtrace.api._sharing import Sharing
from commtrace.runtime.errors import UsageError, unknown_name
from commtrace.runtime.values import parse_path
from commtrace.search.cache import Cache, read_cache
from commtrace.search.flow import Floats, Flow, flow_graph, most_edges, pagerank
from commtrace.search.results import FlowGraph, FlowNode, Landscape, LocalMinimum
from commtrace.search.space import Neighbours

_MARGINS = [percent / 100 for percent in range(16)]
# Beyond this a drawing of the graph is a blot.
_MOST_NODES_DRAWN = 1000
# About 1.5 GB while the graph is built.
_MOST_EDGES = 50_000_000


def search_landscape(
    cache: str | Path,
    *,
    neighbours: Neighbours = "adjacent",
    valid_only: bool = False,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Landscape:
    """How hard a fully evaluated space is for local search.

    `valid_only` leaves failed and absent points out. `output` is an HTML file in which to draw the result.
    """
    if neighbours not in get_args(Neighbours):
        raise UsageError(unknown_name("kind of neighbours", neighbours, get_args(Neighbours)))
    stored, sharing = read_cache(parse_path(cache)), Sharing(anonymize, files=[cache])
    page = sharing.output(output) if output else None
    warnings = []
    if not valid_only and most_edges(stored.space, neighbours) > _MOST_EDGES and stored.valid < stored.space.size:
        valid_only = True
        warnings.append(f"The graph of all {stored.space.size:,} points is too large, so it holds only the valid ones.")
    flow = flow_graph(stored, neighbours, valid_only)
    rank = pagerank(flow)
    within = [flow.fitness <= (1 + margin) * stored.optimum for margin in _MARGINS]
    landscape = Landscape(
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
    landscape = sharing.result(landscape)
    if page:
        sharing.draw(landscape, page)
    return landscape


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
