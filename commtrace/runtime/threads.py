"""Keeping the libraries' thread pools, which follow the host's cores, to the size of the work."""

import contextlib
import os
from collections.abc import Iterable, Iterator

# Judgements. A thread is started for this much input, and reading gains nothing from more than the most.
_BYTES_PER_THREAD = 2**22
_MOST_THREADS = 8


def limit_threads(arguments: Iterable[str]) -> None:
    """For the command line, before polars is imported. Any argument that names a file or a folder counts as work."""
    size_bytes = 0
    for more_bytes in _sizes_bytes(arguments):
        if (size_bytes := size_bytes + more_bytes) >= _MOST_THREADS * _BYTES_PER_THREAD:
            break
    allowed = os.environ.get("POLARS_MAX_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    most = min(_MOST_THREADS, int(allowed) if allowed.isdecimal() and int(allowed) else cores)
    os.environ.update(thread_settings(min(most, 1 + size_bytes // _BYTES_PER_THREAD)))


def thread_settings(threads: int) -> dict[str, str]:
    """No matrix here is large enough for a second BLAS thread."""
    # Each arena of polars' allocator hoards what it frees, and would hold it through a second stage of decay.
    allocator = f"narenas:{(threads + 1) // 2},muzzy_decay_ms:0"
    return {"POLARS_MAX_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1", "_RJEM_MALLOC_CONF": allocator}


def _sizes_bytes(arguments: Iterable[str]) -> Iterator[int]:
    for argument in arguments:
        if argument == "-":
            yield _MOST_THREADS * _BYTES_PER_THREAD
        found = (os.path.join(folder, name) for folder, _, names in os.walk(argument) for name in names)  # noqa: PTH118
        for path in found if os.path.isdir(argument) else [argument]:  # noqa: PTH112 (Path's raises on a long name)
            with contextlib.suppress(OSError, ValueError):
                yield os.path.getsize(path)  # noqa: PTH202
