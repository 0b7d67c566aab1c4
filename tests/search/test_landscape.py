import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace import api

FAILED, ABSENT = 1e20, 1e10


def test_a_line_of_five_points(cli, cache_of):
    path = cache_of({"0": 1, "1": 5, "2": 4, "3": 2, "4": 3}, x=[0, 1, 2, 3, 4])
    landscape = cli.json("search", "landscape", path)
    # In units of the teleport, the first point holds 1 + d/2, and the fourth 1 + d(1 + d/2) + d.
    first, fourth = 1 + 0.85 / 2, 1 + 0.85 * (1 + 0.85 / 2) + 0.85
    assert landscape["centrality"] == pytest.approx([first / (first + fourth)] * 16)
    assert landscape["centrality"][0] == pytest.approx(0.317637, abs=1e-6)
    assert (landscape["optimum"], landscape["minima"]) == (1, 2)
    assert landscape["graph"]["edges"] == [[1, 0], [1, 2], [2, 3], [4, 3]]
    assert [minimum["configuration"] for minimum in landscape["local_minima"]] == [{"x": 0}, {"x": 3}]
    assert "32%" in cli.text("search", "landscape", path)


@given(
    st.lists(st.sampled_from([1.0, 1.045, 1.125, 2.0, ABSENT, FAILED]), min_size=23, max_size=23),
    st.sampled_from(["adjacent", "hamming"]),
    st.booleans(),
)
def test_the_graph_matches_a_dense_solution(cache_of, values, neighbours, valid_only):
    fitness = dict(zip(itertools.product(range(4), range(3), range(2)), [*values, 1.0], strict=True))
    entries = {",".join(map(str, point)): value for point, value in fitness.items() if value != ABSENT}
    path = cache_of(entries, x=[0, 1, 2, 3], y=[0, 1, 2], z=[0, 1])
    points = [point for point, value in fitness.items() if value < ABSENT or not valid_only]

    def linked(u, v):
        steps = [abs(a - b) for a, b in zip(u, v, strict=True) if a != b]
        return len(steps) == 1 and (neighbours == "hamming" or steps == [1])

    edges = np.array([[linked(u, v) and fitness[v] <= fitness[u] for v in points] for u in points], dtype=float)
    walk = np.where(edges.any(axis=1, keepdims=True), edges, 1)
    walk /= walk.sum(axis=1, keepdims=True)
    rank = np.linalg.solve(np.eye(len(points)) - 0.85 * walk.T, np.ones(len(points)))
    minima = [
        (fitness[u], held)
        for u, held in zip(points, rank, strict=True)
        if fitness[u] < ABSENT and not any(linked(u, v) and fitness[v] < fitness[u] for v in points)
    ]
    held_within = [sum(held for value, held in minima if value <= 1 + percent / 100) for percent in range(16)]

    landscape = api.search_landscape(path, neighbours=neighbours, valid_only=valid_only)
    assert (landscape.minima, landscape.edges) == (len(minima), edges.sum())
    assert landscape.centrality == pytest.approx([held / sum(held for _, held in minima) for held in held_within])


def test_an_unordered_dimension_links_all_its_values(cli, write):
    cache = '"cache": {"a": {"fitness": 1}, "b": {"fitness": 3}, "c": {"fitness": 2}}'
    path = write(
        '{"unordered": ["x"], "tune_params_keys": ["x"], "tune_params": {"x": ["a", "b", "c"]}, ' + cache + "}"
    )
    assert cli.json("search", "landscape", path)["minima"] == 1


def test_a_vast_product_falls_back_to_its_valid_points_and_says_so(cache_of):
    values = list(range(1000))
    landscape = api.search_landscape(cache_of({"0,0,0": 2, "0,0,1": 1, "9,9,9": 3}, x=values, y=values, z=values))
    assert (landscape.points, landscape.nodes, landscape.edges, landscape.minima) == (10**9, 3, 1, 2)
    assert "only the valid ones" in landscape.warnings[0]
