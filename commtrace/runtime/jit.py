"""How every Numba kernel is compiled. Import this only from a module of kernels, and that only when one must run."""

import ast
import contextlib
import hashlib
import multiprocessing
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: bool) -> Function:
    """Compiles `function` on its first call, and keeps the result on disk if it can.

    `cache=True` would not do. It misses a change in another file that the kernel takes code or a constant from, fails
    on a full disk or a torn file, and spends a third of a second importing what only compiling needs.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
        return function
    compile_anew = dispatcher.compile

    def load_or_compile(signature: object) -> object:
        types = tuple(normalize_signature(signature)[0])
        with global_compiler_lock:
            if types not in dispatcher.overloads:
                with contextlib.suppress(Exception):  # Whatever is wrong with the cache costs only time.
                    _Store(dispatcher, types).load()
            if types not in dispatcher.overloads:
                _say_that_it_compiles()
                compile_anew(signature)
                with contextlib.suppress(Exception):
                    _Store(dispatcher, types).save()
            return dispatcher.overloads[types].entry_point

    dispatcher.compile = load_or_compile
    return cast(Function, dispatcher)


class _Store:
    """One kernel for one signature, in Numba's own folder and format. Processes that save at once cannot mix two up."""

    def __init__(self, dispatcher: Any, types: tuple[object, ...]) -> None:
        self._dispatcher, self._types, self._context = dispatcher, types, dispatcher.targetctx
        self._format = CompileResultCacheImpl(dispatcher.py_func)
        self._key = (types, self._context.codegen().magic_tuple())
        self._stamp = (numba.__version__, _source_digest(dispatcher.py_func.__module__))
        name = f"{self._format.filename_base}-{_digest(repr(self._key).encode())}"
        self._files = IndexDataCacheFile(self._format.locator.get_cache_path(), name, self._stamp)

    def load(self) -> None:
        # The data has its own stamp, since a full disk can leave a new index beside old data.
        stamp, payload = self._files.load(self._key) or (None, None)
        if stamp == self._stamp:
            rtsys.initialize(self._context)
            compiled = self._format.rebuild(self._context, payload)
            self._context.insert_user_function(compiled.entry_point, compiled.fndesc, [compiled.library])
            self._dispatcher.add_overload(compiled)

    def save(self) -> None:
        compiled = self._dispatcher.overloads[self._types]
        if self._format.check_cachable(compiled):
            self._files.flush()
            self._files.save(self._key, (self._stamp, self._format.reduce(compiled)))


@cache
def _say_that_it_compiles() -> None:
    if multiprocessing.parent_process() is None:
        print("Compiling for this machine; later runs use the cache.", file=sys.stderr)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def _source_digest(module: str) -> str:
    """Of the module, and of all that it imports from its own package, directly or not."""
    reached = [module]
    for name in reached:
        reached += [other for other in _imports(name) if other not in reached]
    return _digest(b"".join(map(_source, reached)))


@cache
def _source(module: str) -> bytes:
    return Path(sys.modules[module].__file__ or "").read_bytes()


@cache
def _imports(module: str) -> list[str]:
    names = []
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    package = module.partition(".")[0]
    return [name for name in dict.fromkeys(names) if name.partition(".")[0] == package and name in sys.modules]
