"""The two shapes that a format can take: a whole file, or lines that may be mixed with other formats' in a log."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    assumed: Facts = dataclasses.field(default_factory=Facts)  # The user's word, which a parser may need to infer more.
    stated: Facts = dataclasses.field(default_factory=Facts)  # What another format's lines in the same log state.
    comm_kernels: tuple[str, ...] = ()  # Further patterns of kernel names that are communication.


@dataclasses.dataclass(frozen=True)
class FileFormat:
    name: str
    detect: Callable[[Source], bool]  # From content, mostly `Source.head`. Never raises on another format's file.
    read: Callable[[Source, ReadOptions], list[Trace]]  # One for each run in the file, perhaps in another process.
    combine: Callable[[Sequence[Trace], ReadOptions], Trace]  # One job's files, such as one per rank.
    clues: Callable[[Trace, Source], Clues | None]  # Which job it is of. None where it shows nothing of that.


class Sifted(NamedTuple):
    """A chunk of raw lines, parted into those that a format took for itself and the rest. Lines count from 0."""

    records: pl.DataFrame  # As `scan` gives them, but for `file`.
    rest: bytes
    rest_lines: pl.Series


@dataclasses.dataclass(frozen=True)
class LogFormat:
    name: str
    # From one block of clean lines (see `lines`) to this format's records, which keep `file` and `line`.
    # It knows nothing of other blocks, and gives the same columns every time.
    scan: Callable[[pl.DataFrame], pl.DataFrame]
    # From the records of one run, in order, and the sources that `file` indexes. None if they amount to nothing.
    build: Callable[[pl.DataFrame, Sequence[Source], ReadOptions], Trace | None]
    # From the records of one run in one file to which job they are of. None if they may be no log at all.
    clues: Callable[[pl.DataFrame], Clues | None]
    # From one file's records to the lines at which its second and later runs begin.
    run_starts: Callable[[pl.DataFrame], list[int]] = lambda records: []
    markers: tuple[str, ...] = ()  # Plain text. If given, a block that holds none of them is not scanned.
    states_layout: bool = False  # It is then built first, and the others get its facts.
    resort: int = 0  # Above 0, its steps count only where no format with a lower number times any after the warm-up.
    # For a format that only accompanies others, whose runs may also be interleaved: each run's records. It is used
    # where a file has no other format to part them.
    split: Callable[[pl.DataFrame], list[pl.DataFrame]] | None = None
    # For large logs: takes the format's commonest lines straight from whole lines of UTF-8, perhaps in several threads
    # at once. No other format sees those lines. None where the chunk has too few of them to be worth it.
    sift: Callable[[bytes], Sifted | None] | None = None
    # Puts one file's records so far in order and makes them fewer, so that memory stays bounded. It is called now and
    # then, on its own result with the new records after it. A record's `repeats` counts the lines that it stands for.
    condense: Callable[[pl.DataFrame], pl.DataFrame] | None = None
