"""Fully evaluated spaces on disk: Kernel Tuner's cache files, and commtrace's own in the same layout.

{"tune_params_keys": ["x", "y"], "tune_params": {"x": [1, 2], "y": [8]}, "cache": {"1,8": {"time": 0.5}}}

commtrace's own add `commtrace_cache_version`, `objective` and `unordered`, and say `fitness` for `time`.
"""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec

from commtrace.runtime.errors import InputError, UsageError, check_version
from commtrace.runtime.files import read_text
from commtrace.runtime.output import Output, text_kind
from commtrace.search.space import Dimension, Point, Space

FORMAT_VERSION = 1
_VERSION_KEY = "commtrace_cache_version"
SAVED_SPACE = text_kind("a saved space", f'{{"{_VERSION_KEY}":')
# The largest published caches have a few hundred megabytes.
_MOST_BYTES = 2**31
# Kernel Tuner writes a time of 1e20, or later the name of the error, for a configuration that failed.
_FAILED_FROM_MS = 1e10
_ADVICE = "give a Kernel Tuner cache, or a space saved by `commtrace plan`"


@dataclasses.dataclass(frozen=True)
class Cache:
    """A failed point has an infinite `fitness`, and one that a restriction excludes has none."""

    path: Path
    objective: str
    space: Space
    fitness: dict[Point, float]
    samples: dict[Point, list[float]]

    @cached_property
    def optimum(self) -> float:
        return min(self.fitness.values())

    @cached_property
    def valid(self) -> int:
        return sum(value < math.inf for value in self.fitness.values())


class _Entry(msgspec.Struct):
    time: float | str | msgspec.UnsetType | None = msgspec.UNSET
    fitness: float | msgspec.UnsetType | None = msgspec.UNSET
    times: list[Annotated[float, msgspec.Meta(ge=0)]] | None = None


class _Document(msgspec.Struct):
    tune_params_keys: list[str]
    tune_params: dict[str, list[Any]]
    cache: dict[str, dict[str, Any]]
    objective: str | None = None
    unordered: list[str] = []


def write_cache(
    output: Output, space: Space, results: Iterable[tuple[Mapping[str, Any], float | None]], objective: str = "fitness"
) -> None:
    """Saves each configuration's fitness. One that is None or left out is infeasible, and an infinite one failed."""
    values = {dimension.name: msgspec.to_builtins(dimension.values, enc_hook=str) for dimension in space.dimensions}
    entries = {}
    for configuration, fitness in results:
        if (point := space.locate(configuration)) is None:
            raise UsageError(f"{dict(configuration)} is not in the space that is being saved")
        if fitness is not None:
            entries[_key(values[name][at] for name, at in zip(space.names, point, strict=True))] = {"fitness": fitness}
    document = {
        _VERSION_KEY: FORMAT_VERSION,
        "objective": objective,
        "unordered": [dimension.name for dimension in space.dimensions if not dimension.ordered],
        "tune_params_keys": space.names,
        "tune_params": values,
        "cache": entries,
    }
    output.write_text(msgspec.json.encode(document, enc_hook=float).decode() + "\n")


def read_cache(path: Path) -> Cache:
    raw = _read_json(path)
    version = raw.get(_VERSION_KEY) if isinstance(raw, dict) else None
    check_version(version or FORMAT_VERSION, FORMAT_VERSION, "saved spaces", path)
    try:
        document = msgspec.convert(raw, _Document)
        space = _space(document)
        fitness, samples = _results(document, space)
    except (msgspec.ValidationError, UsageError, ValueError) as error:
        raise InputError(f"{path}: malformed cache ({error}); {_ADVICE}") from error
    cache = Cache(path, (version and document.objective) or "time_ms", space, fitness, samples)
    if not cache.valid:
        cause = f"all {len(fitness):,} entries failed" if fitness else "it has no entries"
        raise InputError(f"{path}: the cache holds no valid point ({cause}); evaluate the space again")
    return cache


def _read_json(path: Path) -> Any:
    text = read_text(path, _MOST_BYTES).rstrip()
    try:
        return json.loads(text)  # Not msgspec, which refuses the NaN and Infinity that Kernel Tuner can write.
    except (ValueError, RecursionError) as error:
        if '"tune_params"' in text and text.endswith(","):
            raise InputError(f"{path}: the cache is unfinished; let Kernel Tuner evaluate the whole space") from error
        raise InputError(f"{path}: malformed cache (not valid JSON: {error}); {_ADVICE}") from error


def _space(document: _Document) -> Space:
    names = document.tune_params_keys
    if missing := [name for name in names if name not in document.tune_params]:
        raise ValueError(f"tune_params has no values for {missing[0]!r}")
    return Space([Dimension(name, document.tune_params[name], name not in document.unordered) for name in names])


def _key(values: Iterable[Any]) -> str:
    return ",".join(str(list(value) if isinstance(value, tuple) else value) for value in values)


def _results(document: _Document, space: Space) -> tuple[dict[Point, float], dict[Point, list[float]]]:
    positions = [{str(value): at for at, value in enumerate(dimension.values)} for dimension in space.dimensions]
    fitness, samples = {}, {}
    for key, fields in document.cache.items():
        point = _point(key.split(","), positions) or space.locate(fields)
        if point is None:
            raise ValueError(f"the key {key[:80]!r} does not match tune_params")
        try:
            entry = msgspec.convert(fields, _Entry)
            fitness[point] = _fitness(entry)
            if entry.times and fitness[point] < math.inf:
                samples[point] = entry.times
        except (msgspec.ValidationError, ValueError) as error:
            raise ValueError(f"entry {key[:80]!r}: {error}") from error
    return fitness, samples


def _point(parts: list[str], positions: list[dict[str, int]]) -> Point | None:
    """Matches the parts of a key to the dimensions' values, which may hold commas themselves."""
    if len(parts) == len(positions):
        point = tuple(known.get(part, -1) for part, known in zip(parts, positions, strict=True))
        return None if -1 in point else point
    for taken in range(1, len(parts) - len(positions) + 2) if positions else ():
        at = positions[0].get(",".join(parts[:taken]))
        if at is not None and (rest := _point(parts[taken:], positions[1:])) is not None:
            return (at, *rest)
    return None


def _fitness(entry: _Entry) -> float:
    value = entry.time if entry.fitness is msgspec.UNSET else entry.fitness
    if value is msgspec.UNSET:
        raise ValueError("it has no time")
    failed_from = _FAILED_FROM_MS if entry.fitness is msgspec.UNSET else math.inf
    if not isinstance(value, float) or not value < failed_from:
        return math.inf
    if value <= 0:
        raise ValueError(f"its value is {value:g}, and a fraction of the optimum needs positive ones")
    return value
