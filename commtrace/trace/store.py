"""A Trace on disk: a folder with one Parquet file per table, which polars and pyarrow open directly.

The facts, warnings and format version are JSON in the Parquet metadata of `events.parquet`.
"""

from pathlib import Path

import msgspec
import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.runtime.files import replacing
from commtrace.trace.facts import Facts
from commtrace.trace.model import Input, Trace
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


def save_trace(trace: Trace, folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not _holds_only_a_trace(folder)):
        raise InputError(f"{folder}: exists and holds something other than a saved trace; choose a new folder")
    header = _Header(FORMAT_VERSION, trace.facts, trace.warnings, trace.hints, trace.inputs)
    metadata = {_METADATA_KEY: msgspec.json.encode(header).decode()}
    with replacing(folder) as temporary:
        temporary.mkdir()
        for name, table in trace.tables().items():
            table.write_parquet(temporary / f"{name}.parquet", metadata=metadata if name == "events" else None)


def _holds_only_a_trace(folder: Path) -> bool:
    return is_saved_trace(folder) and all(path.name in _FILES for path in folder.iterdir())


def is_saved_trace(folder: Path) -> bool:
    try:
        return _METADATA_KEY in _metadata(folder)
    except (OSError, pl.exceptions.PolarsError):
        return False


def _metadata(folder: Path) -> dict[str, str]:
    with (folder / _MAIN_FILE).open("rb") as file:
        return pl.read_parquet_metadata(file)


def open_trace(folder: Path) -> Trace:
    try:
        text = _metadata(folder)[_METADATA_KEY]
        version = msgspec.json.decode(text, type=_Version).version
        if version > FORMAT_VERSION:
            raise InputError(f"{folder}: saved in trace format {version}, newer than this release; upgrade commtrace")
        header = msgspec.json.decode(text, type=_Header)
        tables = {name: pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in TABLES}
        return Trace.of(header.facts, warnings=header.warnings, hints=header.hints, inputs=header.inputs, **tables)
    except (OSError, KeyError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder}: the saved trace is damaged ({cause}); parse the logs again") from error
