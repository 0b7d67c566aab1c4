"""A Trace on disk: a folder with one Parquet file per table, which polars and pyarrow open directly.

The facts, warnings and format version are JSON in the Parquet metadata of `events.parquet`.
"""

import io
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.runtime.output import Output, OutputKind
from commtrace.trace.facts import Facts
from commtrace.trace.model import Input, Trace
from commtrace.trace.privacy import shareable
from commtrace.trace.schema import TABLES

FORMAT_VERSION = 1
_METADATA_KEY = "commtrace"
_MAIN_FILE = "events.parquet"
_FILES = {f"{name}.parquet" for name in TABLES}


class _Version(msgspec.Struct):
    version: int


class _Header(_Version):
    facts: Facts
    warnings: tuple[str, ...]
    hints: tuple[str, ...]
    inputs: tuple[Input, ...]


def save_trace(trace: Trace, output: Output) -> None:
    trace = shareable(trace)
    header = _Header(FORMAT_VERSION, trace.facts, trace.warnings, trace.hints, trace.inputs)
    metadata = {_METADATA_KEY: msgspec.json.encode(header).decode()}
    with output.folder() as folder:
        for name, table in trace.tables().items():
            write_parquet(table, folder / f"{name}.parquet", metadata=metadata if name == "events" else None)


def write_parquet(table: pl.DataFrame, path: Path, **options: Any) -> None:
    """Through Python, since polars reports a full disk as a fault of its own."""
    encoded = io.BytesIO()
    table.write_parquet(encoded, **options)
    path.write_bytes(encoded.getbuffer())


def _holds_only_a_trace(folder: Path) -> bool:
    return is_saved_trace(folder) and all(path.name in _FILES for path in folder.iterdir())


SAVED_TRACE = OutputKind("a saved trace", _holds_only_a_trace, is_folder=True)


def is_saved_trace(folder: Path) -> bool:
    try:
        return _METADATA_KEY in _metadata(folder)
    except (OSError, pl.exceptions.PolarsError):
        return False


def _metadata(folder: Path) -> dict[str, str]:
    with (folder / _MAIN_FILE).open("rb") as file:
        return pl.read_parquet_metadata(file)


def _read_parquet(path: Path) -> pl.DataFrame:
    with path.open("rb") as file:  # polars takes no name that is not UTF-8.
        return pl.read_parquet(file)


def open_trace(folder: Path) -> Trace:
    try:
        text = _metadata(folder)[_METADATA_KEY]
        version = msgspec.json.decode(text, type=_Version).version
        if version > FORMAT_VERSION:
            raise InputError(f"{folder}: saved in trace format {version}, newer than this release; upgrade commtrace")
        header = msgspec.json.decode(text, type=_Header)
        tables = {name: _read_parquet(folder / f"{name}.parquet") for name in TABLES}
        return Trace.of(header.facts, warnings=header.warnings, hints=header.hints, inputs=header.inputs).replace(
            **tables
        )
    except (OSError, KeyError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder}: the saved trace is damaged ({cause}); parse the logs again") from error
