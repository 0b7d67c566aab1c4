"""The optimisers by name, with their settings by budget. Importing this imports neither NumPy nor SciPy."""

import dataclasses
import importlib
import importlib.util
import itertools
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from commtrace.runtime.errors import UsageError, one_of, unknown_name
from commtrace.runtime.files import read_toml
from commtrace.search.evaluator import Evaluator

Setting = str | int | float


@cache
def _data() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("optimisers.toml"))


def _at_budget(rows: list[dict[str, Any]], budget: int) -> dict[str, Any]:
    applying = (row for row in rows if row.get("from_budget", 1) <= budget)
    return {key: value for row in applying for key, value in row.items() if key != "from_budget"}


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """An algorithm, and the settings that replace its usual ones."""

    name: str
    overrides: Mapping[str, Setting] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        """As `find_optimiser` reads it."""
        settings = ",".join(f"{key}={value}" for key, value in self.overrides.items())
        return f"{self.name}:{settings}" if settings else self.name

    @property
    def _entry(self) -> dict[str, Any]:
        return dict(_data()["optimisers"][self.name])

    def settings(self, budget: int) -> dict[str, Setting]:
        return _at_budget(self._entry.get("settings", []), budget) | dict(self.overrides)

    def variants(self) -> list["Optimiser"]:
        """Every combination of the settings worth trying, apart from those that are already fixed."""
        grid = {key: values for key, values in self._entry.get("sweep", {}).items() if key not in self.overrides}
        combinations = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
        return [Optimiser(self.name, {**self.overrides, **combination}) for combination in combinations]

    def run(self, search: Evaluator) -> None:
        module, function = self._entry["run"].split(".")
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(search, **self.settings(search.budget))


def optimiser_names() -> tuple[str, ...]:
    return tuple(_data()["optimisers"])


def usual_optimisers(noisy: bool) -> list[str]:
    """Those that need no extra package and suit this kind of fitness."""
    entries = _data()["optimisers"].items()
    return [name for name, entry in entries if "needs" not in entry and (noisy or not entry.get("for_noise"))]


def default_optimiser(budget: int, noisy: bool = False) -> str:
    return str(_at_budget(_data()["default"]["noisy" if noisy else "deterministic"], budget)["name"])


def find_optimiser(text: str) -> Optimiser:
    """Reads a name, or a name with settings as in `ils:improvement=best,patience=10`."""
    given, _, assignments = text.partition(":")
    name = one_of("algorithm", given, optimiser_names())
    if (package := _data()["optimisers"][name].get("needs")) and not importlib.util.find_spec(package):
        raise UsageError(f"the {name} algorithm needs {package}; install it with: pip install 'commtrace[{name}]'")
    known = Optimiser(name).settings(budget=1)
    overrides = {}
    for assignment in filter(None, assignments.split(",")):
        key, _, value = (part.strip() for part in assignment.partition("="))
        if key not in known:
            raise UsageError(unknown_name(f"{name} setting", key, known) if known else f"{name} has no settings")
        overrides[key] = _setting(key, value)
    return Optimiser(name, overrides)


def _setting(key: str, text: str) -> Setting:
    allowed = _data()["allowed"][key]
    if "choices" in allowed:
        choices: dict[str, str] = {choice.lower(): choice for choice in allowed["choices"]}
        if text.lower() not in choices:
            raise UsageError(unknown_name(key, text, choices.values()))
        return choices[text.lower()]
    least, most = allowed["least"], allowed["most"]
    whole = isinstance(least, int)
    try:
        value = int(text) if whole else float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise UsageError(f"{key}={text}: give a {'whole ' * whole}number from {least:g} to {most:g}")
    return value
