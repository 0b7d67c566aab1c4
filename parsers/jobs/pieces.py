"""The inputs as pieces: a piece is one file, or one of the runs in a file, that has been read but not yet merged."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats import file_formats
from commtrace.parsers.io.file_batches import BatchFormat, batches_of
from commtrace.parsers.io.logs import ScannedLog, clues_in, runs_in, scan_log
from commtrace.parsers.io.parts import Reading, read_all
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues
from commtrace.runtime.errors import InputError
from commtrace.trace.model import Trace


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    source: Source
    format: FileFormat | None  # None for a text log, whose lines may be of several.
    content: Trace | ScannedLog
    runs_after: int = 0  # In the same file.

    @property
    def formats(self) -> set[str]:
        if isinstance(self.content, ScannedLog):
            return set(self.content.records) if self.clues else set()
        return {format for file in self.content.inputs for format in file.formats}

    @cached_property
    def clues(self) -> Clues | None:
        """None where it may be nothing at all, as a few lines that look like a log's."""
        if isinstance(self.content, ScannedLog):
            return clues_in(self.content)
        assert self.format
        return self.format.clues(self.content, dataclasses.replace(self.source))  # A copy, so its head is let go.


class Pieces(NamedTuple):
    pieces: list[Piece]
    copies: list[tuple[Piece, Source]]  # Each with the file that holds all that it does.
    failures: list[tuple[Source, InputError]]
    logs: list[Source]  # What the `file` of a log's records indexes.


class _File(NamedTuple):
    source: Source
    format: FileFormat | None
    content: list[Trace] | ScannedLog


def read_pieces(sources: Sequence[Source], options: ReadOptions, dask: str | None = None) -> Pieces:
    """One damaged rank does not lose the others, but a named file that has no peers to make up for it is an error."""
    by_format: dict[FileFormat | None, list[Source]] = {}
    for source in sources:
        copy = dataclasses.replace(source)  # Or every file's head would stay in memory.
        by_format.setdefault(next((one for one in file_formats() if one.detect(copy)), None), []).append(source)
    readings = [reading for format, alike in by_format.items() for reading in _readings(format, alike, options)]
    results = chain.from_iterable(read_all(readings, dask))
    files, failures = [], []
    for format, alike in by_format.items():
        outcomes = [(source, next(results)) for source in alike]
        failed = [(source, error) for source, error in outcomes if isinstance(error, InputError)]
        if named := [error for source, error in failed if source.named and (not format or len(failed) == len(alike))]:
            raise named[0]
        failures += failed
        files += [_File(source, format, content) for source, content in outcomes if not isinstance(content, InputError)]
    originals = _originals(files)
    return Pieces(
        [piece for n, file in enumerate(files) if n not in originals for piece in _pieces_of(file)],
        [(_pieces_of(files[copy])[0], files[original].source) for copy, original in originals.items()],
        failures,
        by_format.get(None, []),
    )


def _pieces_of(file: _File) -> list[Piece]:
    runs: Sequence[Trace | ScannedLog] = runs_in(file.content) if isinstance(file.content, ScannedLog) else file.content
    return [Piece(file.source, file.format, run, len(runs) - n) for n, run in enumerate(runs, start=1)]


def _originals(files: Sequence[_File]) -> dict[int, int]:
    """For each file that is a copy, whole or in part, one that holds all of it. Both are places in `files`."""
    by_format: dict[object, list[int]] = {}
    for n, file in enumerate(files):
        by_format.setdefault(file.format, []).append(n)
    originals = {}
    for alike in (alike for alike in by_format.values() if len(alike) > 1):
        rows = {n: hashes for n in alike if len(hashes := _row_hashes(files[n]))}
        last_rows = pl.Series([hashes[-1] for hashes in rows.values()], dtype=pl.UInt64).implode()
        holders: dict[int, list[int]] = {}
        for n in sorted(rows, key=lambda n: (-len(rows[n]), not files[n].source.named)):
            whole = (other for other in holders.get(rows[n][-1], []) if rows[n].is_in(rows[other].implode()).all())
            if (original := next(whole, None)) is not None:
                originals[n] = original
                continue
            for row in rows[n].filter(rows[n].is_in(last_rows)).unique():
                holders.setdefault(row, []).append(n)
    return originals


def _row_hashes(file: _File) -> pl.Series:
    """Of a log, one for each record. Of any other file one in all, as only a whole copy of it is readable."""
    if isinstance(file.content, ScannedLog):
        tables = (table.drop("file", "line") for table in file.content.records.values())
        return pl.concat([pl.Series(dtype=pl.UInt64), *(table.hash_rows() for table in tables)])
    return pl.Series([hash(tuple(map(_fingerprint, file.content))) % 2**64], dtype=pl.UInt64)


def _fingerprint(trace: Trace) -> tuple[object, ...]:
    events = trace.events
    sums = (events[name].sum() for name in ("start_ns", "launch_ns", "duration_ns", "size_bytes"))
    name = None if events.height else str(trace.inputs)  # Without events there is nothing to count twice.
    return (str(trace.facts), str(trace.ranks["rank"].to_list()), events.height, trace.steps.height, *sums, name)


def _readings(format: FileFormat | None, sources: list[Source], options: ReadOptions) -> Iterator[Reading]:
    first = 0
    for batch in batches_of(sources) if isinstance(format, BatchFormat) else ([source] for source in sources):
        # A worker may have another working folder.
        absolute = [dataclasses.replace(source, path=source.path.absolute()) for source in batch]
        read = partial(_read_batch, format.name if format else None, absolute, first, options)
        yield Reading(read, sum(source.expected_bytes for source in batch), len(batch))
        first += len(batch)


def _read_batch(format_name: str | None, sources: list[Source], first: int, options: ReadOptions) -> list[Any]:
    """For each file its runs' Traces, a scanned log or an InputError. Formats travel to workers by name."""
    format = next((format for format in file_formats() if format.name == format_name), None)
    if isinstance(format, BatchFormat) and len(sources) > 1:
        # If one of them is damaged, reading them one by one tells which.
        with contextlib.suppress(InputError):
            traces = format.read_batch(sources, options)
            return [[trace.warn(*source.warnings)] for trace, source in zip(traces, sources, strict=True)]
    return [_read(format, source, number, options) for number, source in enumerate(sources, first)]


def _read(format: FileFormat | None, source: Source, number: int, options: ReadOptions) -> Any:
    try:
        if format is None:
            return scan_log(source, number)
        return [trace.warn(*source.warnings) for trace in format.read(source, options)]
    except InputError as error:
        return error
