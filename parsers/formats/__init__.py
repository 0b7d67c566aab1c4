"""One module or package per format. Each one that defines `FORMAT` is found here, so adding one touches no other.

All are imported to detect a format, so they import NumPy, Numba and protobuf only when about to read.
"""

import importlib
import pkgutil
from functools import cache

from commtrace.parsers.contract import FileFormat, LogFormat


@cache
def _formats() -> list[object]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [getattr(module, "FORMAT", None) for module in modules]


def file_formats() -> list[FileFormat]:
    return [format for format in _formats() if isinstance(format, FileFormat)]


def log_formats() -> list[LogFormat]:
    return [format for format in _formats() if isinstance(format, LogFormat)]
