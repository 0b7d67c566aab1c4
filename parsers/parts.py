"""Reading many files in worker processes. Tables come back as Parquet parts, never through the executor."""

import contextlib
import dataclasses
import functools
import io
import os
import pickle
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.runtime.executor import InProcess, executor_for
from commtrace.runtime.progress import progress

# Starting the workers takes about as long as reading this much.
_PARALLEL_FROM_BYTES = 2**26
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
    parallel = sum(efforts) - max(efforts, default=0) >= _PARALLEL_FROM_BYTES
    if len(readings) == 1 and not dask and not parallel:
        return [readings[0].read()]
    results = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(_scratch(shared=bool(dask)))).resolve()
        executor = stack.enter_context(executor_for(dask, parallel))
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


def _scratch(shared: bool) -> tempfile.TemporaryDirectory[str]:
    """Dask's workers do not see this machine's temporary folder, but most see its working folder."""
    parent = os.environ.get("COMMTRACE_SCRATCH") or ("." if shared else None)
    try:
        return tempfile.TemporaryDirectory(prefix=".commtrace-parts-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(
            f"cannot write in {parent} ({error.strerror}); set COMMTRACE_SCRATCH to another folder"
        ) from error


def _read_and_spill(folder: Path, reading: Reading) -> bytes:
    """The result without its tables, which it names by their files."""
    if not folder.is_dir():
        raise InputError(f"a worker cannot see {folder}; set COMMTRACE_SCRATCH to a folder that all workers share")
    shell = io.BytesIO()
    spiller = _Spiller(shell, folder)
    spiller.dump(reading.read())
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
            pl.concat(part.tables).write_parquet(part.path, compression="lz4", statistics=False)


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
