"""Keeping Python's cycle collector out of loops that make many small, acyclic objects."""

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS_PER_COLLECTION = 200_000


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Each full collection walks everything that Numba and SciPy have imported."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
