"""Text logs: one pass over each file offers its lines to every log format."""

import dataclasses
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats import log_formats
from commtrace.parsers.lines import line_blocks
from commtrace.parsers.sources import Source
from commtrace.runtime.errors import UsageError
from commtrace.trace.model import Input, Trace


@dataclasses.dataclass(frozen=True)
class ScannedLog:
    records: dict[str, pl.DataFrame]  # By format, for those that found any.
    lines: int
    warnings: tuple[str, ...] = ()


def scan_log(source: Source, file: int, options: ReadOptions) -> ScannedLog:
    found: dict[str, list[pl.DataFrame]] = {}
    lines = 0
    for block in line_blocks(source, file):
        lines = block["line"][-1]
        for format in log_formats():
            if not (records := format.scan(block)).is_empty():
                found.setdefault(format.name, []).append(records)
    return _one_run(ScannedLog({name: pl.concat(parts) for name, parts in found.items()}, lines), source, options.run)


def _one_run(log: ScannedLog, source: Source, run: int | None) -> ScannedLog:
    by_format = [format.run_starts(log.records[format.name]) for format in log_formats() if format.name in log.records]
    bounds = [1, *max(by_format, key=len, default=[]), log.lines + 1]
    runs = len(bounds) - 1
    if runs == 1:
        return log
    if run is not None and not 1 <= run <= runs:
        raise UsageError(f"{source.name} holds {runs} runs; give --run from 1 to {runs}")
    chosen = run or runs
    inside = pl.col("line").is_between(bounds[chosen - 1], bounds[chosen], closed="left")
    records = {name: kept for name, table in log.records.items() if not (kept := table.filter(inside)).is_empty()}
    notice = f"{source.name} holds {runs} runs; this is run {chosen}. Choose another with --run."
    return ScannedLog(records, log.lines, (notice,))


def build_logs(sources: Sequence[Source], logs: Sequence[ScannedLog], options: ReadOptions) -> list[Trace]:
    """A Trace per format, from its records in all the files, and a last one that accounts for the lines."""
    traces = {}
    for format in log_formats():
        parts = [log.records[format.name] for log in logs if format.name in log.records]
        if parts and (trace := format.build(pl.concat(parts), sources, options)):
            traces[format.name] = trace
    inputs = []
    for source, log in zip(sources, logs, strict=True):
        if formats := tuple(name for name in log.records if name in traces):
            used = pl.concat(log.records[name]["line"] for name in formats).n_unique()
            inputs.append(Input(source.name, formats, used, log.lines - used))
    return [*traces.values(), Trace.of(inputs=inputs, warnings=[text for log in logs for text in log.warnings])]
