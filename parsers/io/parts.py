"""Reading many files in worker processes. Tables come back as Parquet parts, never through the executor."""

import contextlib
import dataclasses
import functools
import io
import pickle
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.runtime.executor import InProcess, executor_for
from commtrace.runtime.progress import progress
from commtrace.runtime.scratch import scratch_folder, using_scratch
from commtrace.trace.store import write_parquet

# Starting a worker takes about as long as reading this much.
_BYTES_PER_WORKER = 48 * 2**20
# Whatever their size, a reading and each file in it take about as long as this much content.
_READING_BYTES = 2**21
_FILE_BYTES = 2**18


@dataclasses.dataclass(frozen=True)
class Reading:
    read: Callable[[], Any]  # Picklable.
    size_bytes: int  # Roughly, once decompressed.
    files: int = 1

    @property
    def effort_bytes(self) -> int:
        return self.size_bytes + _READING_BYTES + self.files * _FILE_BYTES


def read_all(readings: Sequence[Reading], dask: str | None) -> list[Any]:
    efforts = [reading.effort_bytes for reading in readings]
    workers = min(len(readings), (sum(efforts) - max(efforts, default=0)) // _BYTES_PER_WORKER)
    if len(readings) == 1 and not dask:
        return [readings[0].read()]
    results = []
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(shared=bool(dask))) if dask or workers > 1 else Path()
        executor = stack.enter_context(executor_for(dask, workers))
        files, total_bytes = sum(each.files for each in readings), sum(each.size_bytes for each in readings)
        advance = stack.enter_context(progress(f"Reading {files:,} files", total_bytes))
        if isinstance(executor, InProcess):
            done = (reading.read() for reading in readings)
        else:
            spilled = executor.map(functools.partial(_read_and_spill, folder), readings)
            done = (_Restorer(io.BytesIO(shell)).load() for shell in spilled)
        for reading, result in zip(readings, done, strict=True):
            results.append(result)
            advance(reading.size_bytes)
    return results


def _read_and_spill(folder: Path, reading: Reading) -> bytes:
    """The result without its tables, which it names by their files."""
    if not folder.is_dir():
        raise InputError(f"a worker cannot see {folder}; set COMMTRACE_SCRATCH to a folder that all workers share")
    shell = io.BytesIO()
    spiller = _Spiller(shell, folder)
    spiller.dump(reading.read())
    with using_scratch(folder.parent):
        spiller.write_parts()
    return shell.getvalue()


@dataclasses.dataclass
class _Part:
    path: Path
    tables: list[pl.DataFrame] = dataclasses.field(default_factory=list)
    rows: int = 0


class _Spiller(pickle.Pickler):
    """Tables with the same columns share a part, so that a batch of small files makes only a few."""

    def __init__(self, file: io.BytesIO, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder
        self._parts: dict[object, _Part] = {}

    def persistent_id(self, value: object) -> tuple[str, int, int] | None:
        if not isinstance(value, pl.DataFrame) or value.is_empty():
            return None
        # A new name each time: a task that is run again after its worker died must not meet half a file.
        part = self._parts.setdefault(tuple(value.schema.items()), _Part(self._folder / f"{uuid.uuid4().hex}.parquet"))
        part.tables.append(value)
        part.rows += value.height
        return str(part.path), part.rows - value.height, value.height

    def write_parts(self) -> None:
        for part in self._parts.values():
            write_parquet(pl.concat(part.tables), part.path, compression="lz4", statistics=False)


class _Restorer(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._parts: dict[str, pl.DataFrame] = {}

    def persistent_load(self, place: tuple[str, int, int]) -> pl.DataFrame:
        path, first_row, rows = place
        if path not in self._parts:
            self._parts[path] = pl.read_parquet(path, glob=False)
            Path(path).unlink()
        return self._parts[path].slice(first_row, rows)
