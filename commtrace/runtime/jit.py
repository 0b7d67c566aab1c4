"""How every Numba kernel is compiled. Import this only from a module of kernels, and that only when one must run."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first run is slow. Loading from the cache raises no compile event."""

    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            print("Compiling for this machine. This happens once; later runs use the cache.", file=sys.stderr)
        self.said = True

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@cache
def _folder_digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def kernel(function: Function) -> Function:
    """Compiles `function` on its first call and caches it on disk, or in memory where no folder is writable."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return cast(Function, numba.njit(**options)(function))
    with contextlib.suppress(AttributeError):  # Both are improvements on Numba's internals; it works without them.
        _tune_cache(compiled._cache, Path(function.__code__.co_filename).parent)
    return cast(Function, compiled)


def _tune_cache(store: Any, folder: Path) -> None:
    # Numba checks only a kernel's own file, so it would keep stale copies of the kernels that it calls in others.
    store._cache_file._source_stamp = _folder_digest(folder)
    load, guarded, start_runtime = store._load_overload, store._guard_against_spurious_io_errors, rtsys.initialize

    def load_overload(signature: object, context: object) -> object:
        """As Numba's, without the third of a second in which it imports all that only compiling needs."""
        start_runtime(context)
        with guarded():
            return load(signature, context)
        return None

    store.load_overload = load_overload
