"""Text logs: one pass over each file offers its lines to every log format."""

import dataclasses
from collections.abc import Iterable, Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.formats import log_formats
from commtrace.parsers.log_batches import batches
from commtrace.parsers.run_choice import chosen_run
from commtrace.parsers.sources import Source
from commtrace.runtime.errors import InputError, UsageError
from commtrace.trace.model import Input, Trace

_CONDENSE_ROWS = 1_000_000


@dataclasses.dataclass(frozen=True)
class ScannedLog:
    records: dict[str, pl.DataFrame]  # By format, for those that found any.
    lines: int
    warnings: tuple[str, ...] = ()
    runs: int = 1


def scan_log(source: Source, file: int, options: ReadOptions) -> ScannedLog:
    try:
        records, lines = _scan(source, file) if source.is_text else ({}, 0)
    except InputError as error:
        if source.named:
            raise
        return ScannedLog({}, 0, (f"Left out {error}.",))
    # What is wrong with an unrelated file in a folder is of no interest, unless it could not be read at all.
    warnings = tuple(source.warnings) if records or not source.head else ()
    return _one_run(ScannedLog(records, lines, warnings), source, options.run)


def _scan(source: Source, file: int) -> tuple[dict[str, pl.DataFrame], int]:
    found = {format.name: _Records(format) for format in log_formats()}
    lines = 0
    for batch in batches(source, file, log_formats()):
        lines = batch.last_line
        for name, records in found.items():
            records.add(batch.sifted.get(name, []))
            if batch.lines is not None:
                records.add([records.format.scan(batch.lines)])
            records.bound()
    return {name: records.table() for name, records in found.items() if records.parts}, lines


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


def _one_run(log: ScannedLog, source: Source, run: int | None) -> ScannedLog:
    by_format = [format.run_starts(log.records[format.name]) for format in log_formats() if format.name in log.records]
    # Of the formats that see the most runs, the one that speaks first in each marks its start.
    most = max(map(len, by_format), default=0)
    starts = map(min, zip(*(starts for starts in by_format if len(starts) == most), strict=True))
    bounds = [1, *starts, log.lines + 1]
    runs = len(bounds) - 1
    if runs == 1:
        return log
    chosen, notices = chosen_run(source.name, runs, run)
    inside = pl.col("line").is_between(bounds[chosen - 1], bounds[chosen], closed="left")
    records = {name: kept for name, table in log.records.items() if not (kept := table.filter(inside)).is_empty()}
    return ScannedLog(records, log.lines, (*log.warnings, *notices), runs)


def build_logs(sources: Sequence[Source], logs: Sequence[ScannedLog], options: ReadOptions) -> list[Trace]:
    """A Trace per format, from its records in all the files, and a last one that accounts for the lines."""
    found = [(source, log) for source, log in zip(sources, logs, strict=True) if log.records]
    if len(found) == 1 and found[0][1].runs == 1 and options.run not in (None, 1):
        raise UsageError(f"{found[0][0].name} holds one run; leave --run out")
    traces = {}
    for format in log_formats():
        parts = [log.records[format.name] for log in logs if format.name in log.records]
        if parts and (trace := format.build(pl.concat(parts), sources, options)):
            traces[format.name] = trace
    inputs = []
    for source, log in zip(sources, logs, strict=True):
        if formats := tuple(name for name in log.records if name in traces):
            used = _lines_used([log.records[name] for name in formats])
            inputs.append(Input(source.name, formats, used, log.lines - used))
    return [*traces.values(), Trace.of(inputs=inputs, warnings=[text for log in logs for text in log.warnings])]


def _lines_used(tables: list[pl.DataFrame]) -> int:
    further = sum(int(table["repeats"].sum()) - table.height for table in tables if "repeats" in table.columns)
    return pl.concat(table["line"].cast(pl.UInt32) for table in tables).n_unique() + further
