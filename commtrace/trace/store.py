"""A Trace on disk: a folder with one Parquet file per table, which polars and pyarrow open directly.

The facts, notes and format version are JSON in the Parquet metadata of `events.parquet`.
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
from commtrace.trace.notes import Code, Level, Note
from commtrace.trace.privacy import shareable
from commtrace.trace.schema import TABLES

FORMAT_VERSION = 2
_METADATA_KEY = "commtrace"
_MAIN_FILE = "events.parquet"
_FILES = {f"{name}.parquet" for name in TABLES}
# Version 1 kept notes as bare text. These are the words by which its release knew those that code acts on.
_CODES_OF_VERSION_1 = {
    "No collectives were derived": Code.DERIVED,
    "The derived collectives assume": Code.DERIVED,
    "Each pipeline stage has its own dp rows": Code.DERIVED,
    "The log's parameter count": Code.DERIVED,
    "The tests ran on different GPUs": Code.MIXED_GPUS,
}


class _Version(msgspec.Struct):
    version: int


class _Header(_Version):
    facts: Facts
    notes: tuple[Note, ...]
    inputs: tuple[Input, ...]


class _HeaderOfVersion1(_Version):
    facts: Facts
    warnings: tuple[str, ...]
    hints: tuple[str, ...]
    inputs: tuple[Input, ...]

    def migrated(self) -> _Header:
        def note(text: str, level: Level) -> Note:
            codes = (code for words, code in _CODES_OF_VERSION_1.items() if text.startswith(words))
            return Note(text, level, next(codes, None))

        notes = (
            *(note(text, Level.WARNING) for text in self.warnings),
            *(note(text, Level.HINT) for text in self.hints),
        )
        return _Header(FORMAT_VERSION, self.facts, notes, self.inputs)


def save_trace(trace: Trace, output: Output) -> None:
    trace = shareable(trace)
    header = _Header(FORMAT_VERSION, trace.facts, trace.notes, trace.inputs)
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
        if version == 1:
            header = msgspec.json.decode(text, type=_HeaderOfVersion1).migrated()
        else:
            header = msgspec.json.decode(text, type=_Header)
        names = TABLES.keys() - {"counters", "attempts"} if version == 1 else TABLES
        tables = {name: _read_parquet(folder / f"{name}.parquet") for name in names}
        return Trace.of(header.facts, notes=header.notes, inputs=header.inputs).replace(**tables)
    except (OSError, KeyError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder}: the saved trace is damaged ({cause}); parse the logs again") from error
