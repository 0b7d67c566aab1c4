"""Nsight Systems' SQLite export. It holds what a PyTorch profiler trace does of a GPU, and is put together likewise."""

from collections.abc import Sequence

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, span_of
from commtrace.trace.model import Trace

NAME = "Nsight SQLite export"


def _detect(source: Source) -> bool:
    return source.head.startswith(b"SQLite format 3\0") and b"StringIds" in source.head


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    from commtrace.parsers.formats.nsight.processes import read_export

    return [read_export(source, options)]


def _combine(traces: Sequence[Trace], options: ReadOptions) -> Trace:
    from commtrace.parsers.formats.nsight.processes import combine_exports

    return combine_exports(traces, options)


def _clues(trace: Trace, source: Source) -> Clues:
    """The exports of one job, one for each node or rank, were recorded together."""
    span = span_of(trace.events["start_ns"], 1e9)
    return Clues(moments_s={NAME: span.first_s} if span else {}, span=span, has_steps=True)


FORMAT = FileFormat(NAME, _detect, _read, _combine, _clues)
