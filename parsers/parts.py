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


@dataclasses.dataclass(frozen=True)
class Reading:
    read: Callable[[], Any]  # Picklable.
    size_bytes: int  # Roughly, once decompressed.


def read_all(readings: Sequence[Reading], dask: str | None) -> list[Any]:
    total_bytes = sum(reading.size_bytes for reading in readings)
    parallel = total_bytes - max((reading.size_bytes for reading in readings), default=0) > _PARALLEL_FROM_BYTES
    if len(readings) == 1 and not dask:
        return [readings[0].read()]
    results = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(_scratch(shared=bool(dask)))).resolve()
        executor = stack.enter_context(executor_for(dask, parallel))
        advance = stack.enter_context(progress(f"Reading {len(readings):,} files", total_bytes))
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
    _Spiller(shell, folder).dump(reading.read())
    return shell.getvalue()


class _Spiller(pickle.Pickler):
    def __init__(self, file: io.BytesIO, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, pl.DataFrame) or value.is_empty():
            return None
        # A new name each time: a task that is run again after its worker died must not meet half a file.
        part = self._folder / f"{uuid.uuid4().hex}.parquet"
        value.write_parquet(part, compression="lz4", statistics=False)
        return str(part)


class _Restorer(pickle.Unpickler):
    def persistent_load(self, part: str) -> pl.DataFrame:
        table = pl.read_parquet(part, glob=False)
        Path(part).unlink()
        return table
