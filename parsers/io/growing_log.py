"""A log that is read as it grows. It gives each step as it ends, and remembers only its start and its last steps."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from commtrace.parsers.combine.merge import merge
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.io.lines import DOCKER_RECORD, LineCleaner, WholeLines, unwrapped
from commtrace.parsers.io.logs import ScannedLog, build_logs, runs_in, scan_block
from commtrace.parsers.io.sources import HEAD_BYTES, StreamSource
from commtrace.trace.model import Trace
from commtrace.trace.phases import job_steps

# Enough for every format to tell its steps apart, and to compare a slow one with those before.
KEPT_STEPS = 40
# Whatever its steps, as in a log that marks none.
_MOST_KEPT_LINES = 500_000
_PIECE_BYTES = 2**20
# A dump of settings that spans two pieces is still one record.
_LOOKBACK_LINES = 4000


class Progress(NamedTuple):
    trace: Trace  # Of the run's start and its last steps. Numbers that are counted, not printed, have moved.
    ended: pl.DataFrame  # The rows of `job_steps` that are new, each with its `number` in the whole run.
    restarted: bool


class GrowingLog:
    def __init__(self, name: str, options: ReadOptions) -> None:
        self._name, self._options = name, options
        self._whole_lines, self._docker_lines = WholeLines(name), WholeLines(name)
        self._head, self._lines = b"", 0
        self._begin_run({})

    def _begin_run(self, records: dict[str, pl.DataFrame]) -> None:
        self._records = records
        self._opening: pl.DataFrame | None = None  # The lines before the first step, which are scanned as a whole.
        self._start_end = 0  # The last line of the start, which stays.
        self._last_step, self._moved_by = -1, 0
        self._marks: deque[tuple[int, int]] = deque()  # After each piece: its last line, and the rows of steps so far.
        self._rows = 0

    def read(self, content: bytes) -> Iterator[Progress]:
        """Half a line waits for its end."""
        for start in range(0, len(content), _PIECE_BYTES):
            if (chunk := self._lines_in(content[start : start + _PIECE_BYTES])) and self._scan(chunk):
                runs = runs_in(ScannedLog(self._records, self._lines))
                for number, run in enumerate(runs):
                    if number:
                        self._begin_run(run.records)
                    self._records = run.records
                    yield self._progress(restarted=number > 0)
                self._forget()

    def _lines_in(self, piece: bytes) -> bytes:
        chunk = self._whole_lines.add(piece)
        return self._docker_lines.add(unwrapped(chunk)) if DOCKER_RECORD.match(chunk) else chunk

    def _scan(self, chunk: bytes) -> bool:
        """Whether any format found something."""
        self._head = (self._head + chunk[:HEAD_BYTES])[:HEAD_BYTES]
        first, self._lines = self._lines + 1, self._lines + chunk.count(b"\n")
        numbers = pl.int_range(first, self._lines + 1, dtype=pl.UInt32, eager=True)
        block = LineCleaner(self._source, 0).clean(chunk, numbers)
        if not self._start_end:
            before = [] if self._opening is None else [self._opening.tail(_LOOKBACK_LINES)]
            block = self._opening = pl.concat([*before, block])
        found = {name: records for name, records in scan_block(block).items() if len(records)}
        for name, records in found.items():
            older = [self._records[name].filter(pl.col("line") < block["line"][0])] if name in self._records else []
            self._records[name] = pl.concat([*older, records], rechunk=True)
        return bool(found)

    @property
    def _source(self) -> StreamSource:
        return StreamSource(Path(self._name), self._name, start=self._head)

    def _trace(self) -> Trace:
        return merge(
            build_logs([(self._source, ScannedLog(self._records, self._lines))], [self._source], self._options)
        )

    def _progress(self, restarted: bool) -> Progress:
        trace = self._trace()
        ended = job_steps(trace.steps).filter(pl.col("step") > self._last_step)
        if len(ended):
            self._last_step, self._rows = ended["step"][-1], self._rows + len(ended)
            self._start_end, self._opening = self._start_end or self._lines, None
        self._marks.append((self._lines, self._rows))
        return Progress(trace, ended.with_columns(number=pl.col("step") + self._moved_by), restarted)

    def _forget(self) -> None:
        """Only when there is twice as much as must stay, since it takes a second look at the steps."""

        def is_old(mark: tuple[int, int], factor: int) -> bool:
            return self._rows - mark[1] >= factor * KEPT_STEPS or self._lines - mark[0] >= factor * _MOST_KEPT_LINES

        if not is_old(self._marks[0], 2):
            return
        while is_old(self._marks[0], 1):
            last_line, _ = self._marks.popleft()
        self._start_end = self._start_end or min(last_line, _LOOKBACK_LINES)
        stays = ~pl.col("line").is_between(self._start_end, last_line, closed="right")
        self._records = {name: kept for name, table in self._records.items() if len(kept := table.filter(stays))}
        if len(steps := job_steps(self._trace().steps)):
            self._moved_by += self._last_step - steps["step"][-1]
            self._last_step = steps["step"][-1]
