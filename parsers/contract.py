"""The two shapes that a format can take: a whole file, or lines that may be mixed with other formats' in a log."""

import dataclasses
from collections.abc import Callable, Sequence

import polars as pl

from commtrace.parsers.sources import Source
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    assumed: Facts = dataclasses.field(default_factory=Facts)  # The user's word, which a parser may need to infer more.
    run: int | None = None  # Which of a file's several runs, from 1; by default the last.
    comm_kernels: tuple[str, ...] = ()  # Further patterns of kernel names that are communication.


@dataclasses.dataclass(frozen=True)
class FileFormat:
    name: str
    detect: Callable[[Source], bool]  # From content, mostly `Source.head`. Never raises on another format's file.
    read: Callable[[Source, ReadOptions], Trace]  # One file, perhaps in another process.
    combine: Callable[[Sequence[Trace], ReadOptions], Trace]  # All files of this format, such as one per rank.


@dataclasses.dataclass(frozen=True)
class LogFormat:
    name: str
    # From one block of clean lines (see `lines`) to this format's records, which keep `file` and `line`.
    # It knows nothing of other blocks, and gives the same columns every time.
    scan: Callable[[pl.DataFrame], pl.DataFrame]
    # From the records of one run, in order, and the sources that `file` indexes. None if they amount to nothing.
    build: Callable[[pl.DataFrame, Sequence[Source], ReadOptions], Trace | None]
    # From one file's records to the lines at which its second and later runs begin.
    run_starts: Callable[[pl.DataFrame], list[int]] = lambda records: []
