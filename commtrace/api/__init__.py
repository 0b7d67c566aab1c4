"""The public library: one function per command, and `load` to read the inputs once for several of them.

Each function's module is imported on first use, so that a small parse pays for neither Numba nor SciPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

from commtrace.runtime.errors import CommtraceError, InputError, UsageError

if TYPE_CHECKING:
    from commtrace.api._analyze import analyze
    from commtrace.api._calibrate import calibrate
    from commtrace.api._collective import collective
    from commtrace.api._compare import compare
    from commtrace.api._contend import contend
    from commtrace.api._export import export
    from commtrace.api._fleet import fleet
    from commtrace.api._hardware import hardware
    from commtrace.api._load import load
    from commtrace.api._network import network
    from commtrace.api._parse import parse
    from commtrace.api._plan import plan
    from commtrace.api._replay import replay
    from commtrace.api._report import report
    from commtrace.api._search_bench import search_bench
    from commtrace.api._search_landscape import search_landscape
    from commtrace.api._tune import tune
    from commtrace.api._watch import watch

__all__ = [
    "CommtraceError",
    "InputError",
    "UsageError",
    "analyze",
    "calibrate",
    "collective",
    "compare",
    "contend",
    "export",
    "fleet",
    "hardware",
    "load",
    "network",
    "parse",
    "plan",
    "replay",
    "report",
    "search_bench",
    "search_landscape",
    "tune",
    "watch",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}._{name}"), name)

    def __dir__() -> list[str]:
        return __all__
