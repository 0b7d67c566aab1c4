"""What `search bench` and `search landscape` answer."""

import dataclasses
from typing import Any, ClassVar

from commtrace.runtime.result import Result
from commtrace.search.optimisers import Setting


@dataclasses.dataclass(frozen=True)
class BenchSpace:
    cache: str
    objective: str
    points: int
    valid: int
    optimum: float


@dataclasses.dataclass(frozen=True)
class BenchResult:
    """One algorithm's runs at one budget. A run's fraction is the optimum over what it returned; success is 1."""

    cache: str
    algorithm: str
    budget: int
    mean_fraction: float
    std_fraction: float | None
    median_fraction: float
    success_rate: float
    mean_evaluations: float
    settings: dict[str, Setting]


@dataclasses.dataclass(frozen=True)
class SweptSetting:
    """One combination of settings, averaged over the caches. `variant` can be given as an algorithm."""

    algorithm: str
    budget: int
    variant: str
    mean_fraction: float
    best: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Benchmark(Result):
    """`results` are ordered by cache, algorithm and budget.

    `wins[i][j]` counts the `contests`, one per cache and budget, in which `algorithms[i]` beat `algorithms[j]` by
    Welch's test at p < 0.05. `wins_by_budget` holds such a matrix for each of the `budgets`.
    """

    command: ClassVar[str] = "search_bench"

    spaces: list[BenchSpace]
    algorithms: list[str]
    budgets: list[int]
    runs: int
    seed: int
    stochastic: bool
    free_infeasible: bool
    results: list[BenchResult]
    contests: int
    wins: list[list[int]]
    wins_by_budget: list[list[list[int]]]
    sweep: list[SweptSetting]
    warnings: list[str]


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


@dataclasses.dataclass(frozen=True, repr=False)
class Landscape(Result):
    """For each of the `margins` above the optimum: the `centrality`, which is the share of the minima's PageRank held
    by those within it, and the number of `minima_within` and valid `points_within` it.

    `local_minima` come best first. `graph` is None above 1,000 nodes.
    """

    command: ClassVar[str] = "search_landscape"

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
