"""Times the landscape of 100,000 points, beside the same definition written with dictionaries and loops.

python benchmarks/landscape.py
"""

import math
import random
import tempfile
import time
from pathlib import Path

from commtrace.api import search_landscape
from commtrace.search.cache import read_cache, write_cache
from commtrace.search.space import Dimension, Space, moved

SPACE = Space([Dimension(name, range(10)) for name in "abcde"])
DAMPING, TOLERANCE = 0.85, 1e-9


def write_rough_bowl(path: Path) -> None:
    """A synthetic space in which one point in ten fails."""
    rng = random.Random(0)

    def fitness(configuration: dict[str, int]) -> float:
        bowl = 1 + sum((value - 4) ** 2 for value in configuration.values()) / 50
        return math.inf if rng.random() < 0.1 else bowl * rng.uniform(1, 1.3)

    write_cache(path, SPACE, ((configuration, fitness(configuration)) for configuration in SPACE.configurations()))


def with_sparse_matrices(path: Path) -> tuple[int, float]:
    landscape = search_landscape(path)
    return landscape.minima, landscape.centrality[5]


def with_loops(path: Path) -> tuple[int, float]:
    cache = read_cache(path)
    number = {point: node for node, point in enumerate(cache.fitness)}
    fitness = list(cache.fitness.values())
    edges = []
    for point, node in number.items():
        neighbours = (number[moved(point, move)] for move in SPACE.moves(point, "adjacent"))
        edges.append([other for other in neighbours if fitness[other] <= fitness[node]])
    rank, change = [1 / len(edges)] * len(edges), math.inf
    while change >= TOLERANCE:
        following = [0.0] * len(edges)
        for held, targets in zip(rank, edges, strict=True):
            for target in targets:
                following[target] += DAMPING * held / len(targets)
        spread = (1 - sum(following)) / len(edges)
        following = [held + spread for held in following]
        rank, change = following, sum(abs(new - old) for new, old in zip(following, rank, strict=True))
    minima = [
        node
        for node, targets in enumerate(edges)
        if fitness[node] < math.inf and all(fitness[target] == fitness[node] for target in targets)
    ]
    good = sum(rank[node] for node in minima if fitness[node] <= 1.05 * cache.optimum)
    return len(minima), good / sum(rank[node] for node in minima)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "space.json"
        write_rough_bowl(path)
        print(f"{SPACE.size:,} points, reading the file included")
        for method in (with_sparse_matrices, with_loops):
            start_s = time.process_time()
            minima, centrality = method(path)
            cpu_s = time.process_time() - start_s
            print(f"{method.__name__:22}{cpu_s:6.2f} CPU s   {minima:,} minima, centrality {centrality:.6f} at 5%")


if __name__ == "__main__":
    main()
