import json

import pytest


@pytest.fixture(scope="session")
def kernel_cache(samples):
    return samples / "search" / "synthetic_kernel_cache.json"


@pytest.fixture(scope="session")
def cache_of(tmp_path_factory):
    """Writes a Kernel Tuner cache from its entries, by key, and its parameters' values."""

    def cache_of(entries, **params):
        path = tmp_path_factory.mktemp("cache") / "cache.json"
        cache = {key: entry if isinstance(entry, dict) else {"time": entry} for key, entry in entries.items()}
        path.write_text(json.dumps({"tune_params_keys": list(params), "tune_params": params, "cache": cache}))
        return path

    return cache_of
