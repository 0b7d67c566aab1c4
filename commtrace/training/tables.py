"""The data files of this package, and the modules that add to it by merely being there."""

import importlib
import pkgutil
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).with_name("data")


@cache
def table_of(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def registered(package: str, table: str) -> dict[str, Any]:
    """The entries of the mapping `table` in every module of `package` that has one."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    modules = (importlib.import_module(f"{package}.{module.name}") for module in found)
    return {name: entry for module in modules for name, entry in getattr(module, table, {}).items()}
