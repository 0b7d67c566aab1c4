"""Optimisers that work on real numbers: SciPy's three, and a particle swarm."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from commtrace.search.evaluator import Evaluator
from commtrace.search.moves import climb, valid_start, visit
from commtrace.search.space import Point

Vector = NDArray[np.float64]

# What a failed point scores, where the starting point scores 1. SciPy's methods need finite values.
_PENALTY = 1e60


class _Relaxation:
    """The space as a box in which each value owns an interval of width 1, and the fitness in units of the start's."""

    def __init__(self, search: Evaluator) -> None:
        self.search = search
        self.rng = np.random.default_rng(search.rng.getrandbits(64))
        self.axes = search.space.free_axes
        self.upper = np.array([search.space.shape[axis] for axis in self.axes], dtype=float)
        self.bounds: Any = [(0.0, float(upper)) for upper in self.upper]
        # An unordered dimension is laid out anew at every restart, so that no accident of its order persists.
        self._layouts = [list(range(search.space.shape[axis])) for axis in self.axes]
        for axis, layout in zip(self.axes, self._layouts, strict=True):
            if not search.space.dimensions[axis].ordered:
                search.rng.shuffle(layout)
        self._repaired: dict[Point, Point] = {}
        start = valid_start(search)
        self.start = self.vector(start.point)
        self._unit = abs(start.fitness) or 1.0

    def vector(self, point: Point) -> Vector:
        return np.array(
            [layout.index(point[axis]) + 0.5 for axis, layout in zip(self.axes, self._layouts, strict=True)]
        )

    def point(self, vector: Vector) -> Point:
        positions = [0] * len(self.search.space.shape)
        for axis, layout, x in zip(self.axes, self._layouts, vector.tolist(), strict=True):
            positions[axis] = layout[int(min(x, len(layout) - 1)) if x > 0 else 0]
        return tuple(positions)

    def population(self, size: int) -> Vector:
        return np.array([self.start, *(self.vector(self.search.fresh().point) for _ in range(size - 1))])

    def __call__(self, vector: Vector) -> float:
        point = self.point(vector)
        if point in self._repaired:
            return self._energy(self.search.score(self._repaired[point]).fitness)
        fitness, self._repaired[point] = visit(self.search, point)
        return self._energy(fitness)

    def _energy(self, fitness: float) -> float:
        return max(-_PENALTY, min(fitness / self._unit, _PENALTY))

    def local_search(self, method: str) -> Any:
        """The arguments for `scipy.optimize.minimize`."""
        return {"method": self._climber() if method == "climb" else method, "bounds": self.bounds}

    def _climber(self) -> Callable[..., Any]:
        def method(_: object, vector: Vector, **__: object) -> Any:
            found = climb(self.search, visit(self.search, self.point(vector)), "hamming", "first")
            result: Any = optimize.OptimizeResult()
            result.update(x=self.vector(found.point), fun=self._energy(found.fitness), success=True)
            return result

        return method


def dual_annealing(search: Evaluator, local_search: str, iterations: int) -> None:
    """SciPy searches locally only from a new best point, so short runs from new starts find more minima."""
    while True:
        box = _Relaxation(search)
        local = box.local_search(local_search)
        optimize.dual_annealing(box, box.bounds, x0=box.start, maxiter=iterations, minimizer_kwargs=local, rng=box.rng)


def basin_hopping(search: Evaluator, local_search: str, temperature: float, step: float) -> None:
    box = _Relaxation(search)

    def hop(vector: Vector) -> Any:
        return np.clip(vector + box.rng.uniform(-step, step, len(vector)) * box.upper, 0, box.upper)

    local = box.local_search(local_search)
    optimize.basinhopping(box, box.start, T=temperature, take_step=hop, minimizer_kwargs=local, rng=box.rng)


def differential_evolution(search: Evaluator, population: int, strategy: Any, recombination: float) -> None:
    box = _Relaxation(search)
    members = box.population(max(population, 5))  # SciPy's least.
    optimize.differential_evolution(
        box, box.bounds, strategy=strategy, init=members, recombination=recombination, polish=False, rng=box.rng
    )


def swarm(search: Evaluator, population: int, inertia: float, cognitive: float, social: float) -> None:
    """Each particle is pulled towards its own best position and towards the swarm's."""
    box = _Relaxation(search)
    positions = box.population(population)
    velocities = box.rng.uniform(-0.5, 0.5, positions.shape) * box.upper
    best_positions, best_energies = positions.copy(), np.full(population, np.inf)
    while True:
        energies = np.array([box(position) for position in positions])
        improved = energies < best_energies
        best_positions[improved], best_energies[improved] = positions[improved], energies[improved]
        own, shared = box.rng.random((2, *positions.shape))
        velocities *= inertia
        velocities += cognitive * own * (best_positions - positions)
        velocities += social * shared * (best_positions[best_energies.argmin()] - positions)
        positions = np.clip(positions + velocities, 0, box.upper)
