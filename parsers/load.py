"""From a command's inputs to one Trace."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from commtrace.hardware.catalog import Catalog
from commtrace.parsers.complete import complete
from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.file_batches import BatchFormat, batches_of
from commtrace.parsers.formats import file_formats, log_formats
from commtrace.parsers.logs import build_logs, scan_log
from commtrace.parsers.merge import merge
from commtrace.parsers.parts import Reading, read_all
from commtrace.parsers.sources import Source, sources_of, why_unusable
from commtrace.runtime.errors import InputError, UsageError
from commtrace.trace.model import Trace
from commtrace.trace.store import open_trace


def load_trace(inputs: Sequence[Path], options: ReadOptions, catalog: Catalog, dask: str | None = None) -> Trace:
    if not inputs:
        raise UsageError("no input was given; name a log, a trace, a folder or a run description")
    with sources_of(inputs) as sources:
        saved = [open_trace(source.path) for source in sources if source.path.is_dir()]
        files = [source for source in sources if not source.path.is_dir()]
        traces, failures = _read_files(files, options, dask)
        read = {file.path for trace in traces for file in trace.inputs}
        unread = {source.name: source for source in files if source.name not in read and source.name not in failures}
        if not saved and not read:
            raise InputError(next(iter(failures.values()), None) or _nothing_read(inputs, list(unread.values())))
        skipped = [f"Skipped {why}" for why in failures.values()]
        skipped += [f"Skipped {_unrecognised(source)}" for source in unread.values() if source.named]
    return complete(merge([*saved, *traces]), options.assumed, catalog).warn(*skipped)


def _read_files(files: list[Source], options: ReadOptions, dask: str | None) -> tuple[list[Trace], dict[str, str]]:
    """The Traces, and the error of each file that failed. One damaged rank does not lose the others."""
    by_format: dict[FileFormat | None, list[Source]] = {}
    for source in files:
        by_format.setdefault(_format_of(source), []).append(source)
    readings = [reading for format, sources in by_format.items() for reading in _readings(format, sources, options)]
    results = chain.from_iterable(read_all(readings, dask))
    traces: list[Trace] = []
    failures: dict[str, str] = {}
    for format, sources in by_format.items():
        parts = [next(results) for _ in sources]
        failed = {
            source.name: part for source, part in zip(sources, parts, strict=True) if isinstance(part, InputError)
        }
        # A file that stands alone, such as a run description, has no peers that could make up for it.
        if failed and (format is None or len(failed) == len(sources)):
            raise next(iter(failed.values()))
        failures |= {name: str(error) for name, error in failed.items()}
        if format:
            traces.append(format.combine([part for part in parts if isinstance(part, Trace)], options))
        else:
            traces += build_logs(sources, parts, options)
    return traces, failures


def _format_of(source: Source) -> FileFormat | None:
    """From a copy, or every file's head would stay in memory."""
    copy = dataclasses.replace(source)
    return next((format for format in file_formats() if format.detect(copy)), None)


def _readings(format: FileFormat | None, sources: list[Source], options: ReadOptions) -> Iterator[Reading]:
    first = 0
    for batch in batches_of(sources) if isinstance(format, BatchFormat) else ([source] for source in sources):
        read = partial(_read_batch, format.name if format else None, list(map(_absolute, batch)), first, options)
        yield Reading(read, sum(source.expected_bytes for source in batch), len(batch))
        first += len(batch)


def _read_batch(format_name: str | None, sources: list[Source], first: int, options: ReadOptions) -> list[Any]:
    """For each file a Trace, a scanned log or an InputError. Formats travel to workers by name."""
    format = next((format for format in file_formats() if format.name == format_name), None)
    if isinstance(format, BatchFormat) and len(sources) > 1:
        # If one of them is damaged, reading them one by one tells which.
        with contextlib.suppress(InputError):
            traces = format.read_batch(sources, options)
            return [trace.warn(*source.warnings) for trace, source in zip(traces, sources, strict=True)]
    return [_read(format, source, number, options) for number, source in enumerate(sources, first)]


def _read(format: FileFormat | None, source: Source, number: int, options: ReadOptions) -> Any:
    try:
        if format is None:
            return scan_log(source, number, options)
        return format.read(source, options).warn(*source.warnings)
    except InputError as error:
        return error


def _absolute(source: Source) -> Source:
    """A worker may have another working folder."""
    return dataclasses.replace(source, path=source.path.absolute())


def _unrecognised(source: Source) -> str:
    if why := why_unusable(source):
        return why
    names = [format.name for format in log_formats()] + [format.name for format in file_formats()]
    return f"{source.name}: nothing recognised; commtrace reads {', '.join(names)}"


def _nothing_read(inputs: Sequence[Path], sources: list[Source]) -> str:
    if len(sources) == 1:
        return _unrecognised(sources[0])
    cause = f"none of {len(sources)} files is a log or trace that commtrace reads" if sources else "holds no files"
    return f"{', '.join(map(str, inputs[:3]))}: {cause}; check the path"
