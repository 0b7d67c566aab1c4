import gzip
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace.search.cache import read_cache, write_cache
from commtrace.search.space import Dimension, Space


def test_each_way_of_failing_differs_from_being_absent(cache_of):
    entries = {"1": 2, "2": 1e20, "3": "CompilationFailedConfig", "4": math.nan, "5": None}
    cache = read_cache(cache_of(entries, x=[1, 2, 3, 4, 5, 6]))
    assert cache.fitness == {(0,): 2.0, (1,): math.inf, (2,): math.inf, (3,): math.inf, (4,): math.inf}


def test_a_compressed_cache_reads_the_same(kernel_cache, write):
    assert read_cache(write(gzip.compress(kernel_cache.read_bytes()))).samples == read_cache(kernel_cache).samples


def test_a_stored_space_of_version_1_still_opens(samples):
    cache = read_cache(samples / "search" / "synthetic_space_v1.json")
    assert cache.space == Space([Dimension("machine", ["small", "large"], False), Dimension("copies", [1, 2, 4])])
    assert (cache.objective, cache.optimum, cache.valid, len(cache.fitness)) == ("usd", 4.0, 4, 5)


VALUES = st.sampled_from([None, True, 2, 0.5, "a", "a,b", (4, 8)])


@given(st.lists(st.lists(VALUES, min_size=1, max_size=3, unique=True), min_size=1, max_size=3))
def test_a_saved_space_reads_back(tmp_path, axes):
    space = Space([Dimension(f"d{at}", values, ordered=at != 1) for at, values in enumerate(axes)])
    values = [[1e12 + index, None, math.inf][index % 3] for index in range(space.size)]
    write_cache(tmp_path / "space.json", space, zip(space.configurations(), values, strict=True))
    cache = read_cache(tmp_path / "space.json")
    assert cache.fitness == {space.point_at(index): value for index, value in enumerate(values) if value}
    assert [d.ordered for d in cache.space.dimensions] == [d.ordered for d in space.dimensions]


def document(**changes):
    return json.dumps({"tune_params_keys": ["x"], "tune_params": {"x": [1, 2]}, "cache": {"1": {"time": 1}}} | changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "malformed cache"),
        (b"\x1f\x8b\x08", "cannot read"),
        (document()[:-2] + ",", "unfinished"),
        (document(tune_params={}), "no values for 'x'"),
        (document(tune_params={"x": []}), "has no values"),
        (document(tune_params={"x": [1, 1]}), "lists a value twice"),
        (document(cache={"3": {"time": 1}}), "key '3' does not match"),
        (document(cache={"1": {}}), "has no time"),
        (document(cache={"1": {"time": 0}}), "positive"),
        (document(cache={"1": {"time": 1, "times": ["a"]}}), "entry '1'"),
        (document(cache={"1": {"time": 1, "times": [-1]}}), "entry '1'"),
        (document(cache={}), "no valid point"),
        (document(cache={"1": {"time": 1e20}}), "no valid point"),
        (document(commtrace_cache_version=2), "upgrade commtrace"),
    ],
)
@pytest.mark.parametrize("command", ["bench", "landscape"])
def test_an_unusable_cache_is_refused_in_one_line(cli, write, command, content, message):
    path = write(content, "cache.json")
    error = cli.error("search", command, path)
    assert message in error
    assert str(path) in error
