"""Text logs: one pass over each file offers its lines to every log format."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.formats import crash, log_formats
from commtrace.parsers.io.lines import LineCleaner
from commtrace.parsers.io.log_batches import batches
from commtrace.parsers.io.pastes import breaks_words, margin_of, wrap_width
from commtrace.parsers.io.shapes import any_of
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import JOB_FACTS, Clues, Standing
from commtrace.runtime.errors import InputError
from commtrace.trace.model import Input, Trace

_CONDENSE_ROWS = 1_000_000
_MOST_FALSE_STARTS = 8


@dataclasses.dataclass(frozen=True)
class ScannedLog:
    records: dict[str, pl.DataFrame]  # By format, for those that found any.
    lines: int
    warnings: tuple[str, ...] = ()


def scan_log(source: Source, file: int) -> ScannedLog:
    try:
        records, lines = _scan(source, file) if source.is_text else ({}, 0)
    except InputError as error:
        if source.named:
            raise
        return ScannedLog({}, 0, (f"Left out {error}.",))
    # What is wrong with an unrelated file in a folder is of no interest, unless it could not be read at all.
    warnings = tuple(source.warnings) if records or not source.head else ()
    return ScannedLog(records, lines, warnings)


def _scan(source: Source, file: int) -> tuple[dict[str, pl.DataFrame], int]:
    found = {format.name: _Records(format) for format in log_formats()}
    lines = 0
    for batch in batches(source, file, log_formats(), _wrapped_at(source)):
        lines, scanned = batch.last_line, {} if batch.lines is None else scan_block(batch.lines)
        for name, records in found.items():
            records.add(tables[name] for tables in (batch.sifted, scanned) if name in tables)
            records.bound()
    return {name: records.table() for name, records in found.items() if records.parts}, lines


def scan_block(block: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Each format's records. One search finds the markers of all, so a format that is absent costs next to nothing."""
    formats, texts = log_formats(), block["text"]
    markers = [marker for format in formats for marker in format.markers]
    marked = texts.filter(texts.str.contains(any_of(markers)))
    present = (one for one in formats if not one.markers or marked.str.contains_any(list(one.markers)).any())
    return {format.name: format.scan(block) for format in present}


def _wrapped_at(source: Source) -> int | None:
    """Where a terminal broke the lines: at the width of the longest, if the formats read more once they are joined."""
    head = source.head_text
    lines = re.sub(f"(?m){margin_of(head) or '^'}", "", head).splitlines()
    if not (width := wrap_width(lines)):
        return None
    text, numbers = head.encode() + b"\n", pl.int_range(head.count("\n") + 1, dtype=pl.UInt32, eager=True)
    blocks = (LineCleaner(source, 0, at).clean(text, numbers) for at in (None, width))
    apart, joined = (sum(map(len, scan_block(block).values())) for block in blocks)
    return width if joined > apart or (joined == apart and breaks_words(lines, width)) else None


@dataclasses.dataclass
class _Records:
    """One format's records from one file."""

    format: LogFormat
    parts: list[pl.DataFrame] = dataclasses.field(default_factory=list)
    condensed_rows: int = 0

    def add(self, parts: Iterable[pl.DataFrame]) -> None:
        self.parts += [part for part in parts if not part.is_empty()]

    def bound(self) -> None:
        """Waiting until the rows have doubled keeps the time linear, however little condensing achieves."""
        rows = sum(part.height for part in self.parts)
        if self.format.condense and rows > max(_CONDENSE_ROWS, 2 * self.condensed_rows):
            self.parts = [self.table()]
            self.condensed_rows = self.parts[0].height

    def table(self) -> pl.DataFrame:
        table = pl.concat(self.parts)
        return self.format.condense(table) if self.format.condense and table.height > self.condensed_rows else table


def runs_in(log: ScannedLog) -> list[ScannedLog]:
    """A file that a restarted job appended to holds several."""
    by_format = [format.run_starts(log.records[format.name]) for format in log_formats() if format.name in log.records]
    # Of the formats that see the most runs, the one that speaks first in each marks its start.
    most = max(map(len, by_format), default=0)
    starts = map(min, zip(*(starts for starts in by_format if len(starts) == most), strict=True))
    bounds = [1, *starts, log.lines + 1]
    runs = [log.records] if most == 0 else [_between(log.records, *lines) for lines in itertools.pairwise(bounds)]
    launches = (launch for run in runs for launch in _after_false_start(run, log.lines))
    return [dataclasses.replace(log, records=records) for launch in launches for records in _split(launch)]


def _after_false_start(run: dict[str, pl.DataFrame], lines: int) -> list[dict[str, pl.DataFrame]]:
    """Parts a launch that died before its first step from the next, which states its settings again."""
    if crash.FORMAT.name not in run:
        return [run]
    deaths = crash.fatal_lines(run[crash.FORMAT.name])["line"]
    others = [table["line"].cast(pl.UInt32) for name, table in run.items() if name != crash.FORMAT.name]
    spoken = pl.concat([deaths.clear(), *others]).sort()
    # Every rank reports its death, so only the last line before a format speaks again counts.
    ends = deaths.filter(spoken.search_sorted(deaths, "right").is_last_distinct())
    for line in reversed(ends.head(_MOST_FALSE_STARTS)):
        launches = [_between(run, 1, line + 1), _between(run, line + 1, lines + 1)]
        dead, live = (clues_in(ScannedLog(launch, lines)) for launch in launches)
        if dead and live and not dead.has_steps and dead.claims.keys() & live.claims.keys() & set(JOB_FACTS):
            return launches
    return [run]


def _between(records: dict[str, pl.DataFrame], first: int, end: int) -> dict[str, pl.DataFrame]:
    inside = pl.col("line").is_between(first, end, closed="left")
    return {name: kept for name, table in records.items() if not (kept := table.filter(inside)).is_empty()}


def _split(records: dict[str, pl.DataFrame]) -> list[dict[str, pl.DataFrame]]:
    formats = [format for format in log_formats() if format.name in records]
    for format in formats:
        if format.split and not any(other.clues(records[other.name]) for other in formats if other is not format):
            return [records | {format.name: run} for run in format.split(records[format.name])]
    return [records]


def clues_in(log: ScannedLog) -> Clues | None:
    found = (format.clues(log.records[format.name]) for format in log_formats() if format.name in log.records)
    clues = [one for one in found if one]
    # NCCL's lines in a benchmark's output are no sign of a training job. Only a training log has facts or seats.
    benchmarks = [one for one in clues if one.standing is Standing.BENCHMARK]
    if benchmarks and not any(one.begins or one.seats for one in clues if one.standing is Standing.RECORDING):
        clues = benchmarks
    return Clues.together(clues) if clues else None


def build_logs(
    logs: Sequence[tuple[Source, ScannedLog]], sources: Sequence[Source], options: ReadOptions
) -> list[Trace]:
    """A Trace per format, from its records in one job's `logs`, and a last one that accounts for the lines."""
    traces: dict[str, Trace] = {}
    for format in sorted(log_formats(), key=lambda format: (not format.states_layout, format.resort)):
        parts = [log.records[format.name] for _, log in logs if format.name in log.records]
        if parts and (trace := format.build(pl.concat(parts), sources, options)):
            if format.resort and any(map(_times_steady_steps, traces.values())):
                trace = Trace.of(trace.facts)
            traces[format.name] = trace
            options = dataclasses.replace(options, stated=trace.facts) if format.states_layout else options
    inputs = []
    for source, log in logs:
        if formats := tuple(name for name in log.records if name in traces):
            used = _lines_used([log.records[name] for name in formats])
            inputs.append(Input(source.name, formats, used, log.lines - used))
    views = [traces[one.name] for one in sorted(log_formats(), key=lambda one: one.resort) if one.name in traces]
    return [*views, Trace.of(inputs=inputs, warnings=[text for _, log in logs for text in log.warnings])]


def _times_steady_steps(trace: Trace) -> bool:
    return trace.steps.filter(~pl.col("warmup"))["duration_ns"].count() > 0


def _lines_used(tables: list[pl.DataFrame]) -> int:
    further = sum(int(table["repeats"].sum()) - table.height for table in tables if "repeats" in table.columns)
    return pl.concat(table["line"].cast(pl.UInt32) for table in tables).n_unique() + further
