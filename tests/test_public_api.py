"""Released signatures may gain keywords, and may never lose or move an argument."""

import inspect

import pytest

from commtrace import api

SIGNATURES = {
    "analyze": "inputs, *, assume, cluster, catalog",
    "calibrate": "inputs, *, assume, catalog, output",
    "collective": "op, sizes, facts, *, cluster, catalog",
    "compare": ("a, b, *, assume, assume_a, assume_b, steps_a, steps_b, fail_over, predict, cluster, catalog, output"),
    "contend": (
        "jobs, *, scheduler, chunk_bytes, ordering, admission, weighting, compression, unfold, catalog, output"
    ),
    "export": "inputs, what_if, *, to, replayed, assume, cluster, catalog, output",
    "hardware": "catalog, *, prices",
    "load": "inputs, *, assume, run, comm_kernels, catalog, dask",
    "parse": "inputs, *, assume, catalog, output",
    "plan": "inputs, *, file, history, save_space, assume, cluster, catalog, output, dask, **options",
    "replay": (
        "inputs, what_if, *, scheduler, chunk_bytes, ordering, admission, weighting, compression,"
        " assume, cluster, catalog"
    ),
    "report": "inputs, what_if, *, anonymize, assume, cluster, catalog, output",
    "search_bench": ("caches, *, algorithms, budgets, runs, seed, stochastic, free_infeasible, sweep, output, dask"),
    "search_landscape": "cache, *, neighbours, valid_only, output",
}
SHARED_KEYWORDS = ["assume", "cluster", "catalog", "output", "dask"]


def test_the_public_names_are_these():
    assert set(api.__all__) == {*SIGNATURES, "CommtraceError", "InputError", "UsageError"}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_stays_as_released(name):
    empty, parameters = inspect.Parameter.empty, inspect.signature(getattr(api, name)).parameters
    bare = inspect.Signature([each.replace(annotation=empty, default=empty) for each in parameters.values()])
    assert str(bare) == f"({SIGNATURES[name]})"
    shared = [keyword for keyword in parameters if keyword in SHARED_KEYWORDS]
    assert shared == sorted(shared, key=SHARED_KEYWORDS.index)
