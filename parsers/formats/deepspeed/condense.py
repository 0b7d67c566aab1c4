"""Keeps a long log's records few. Windows of it stay line by line: its start, its end, and samples between.

Elsewhere, calls that are alike are rolled up into one record. Which windows stay depends on the log alone, and a longer
log keeps no old window that a shorter one dropped. So the result is the same in whatever pieces the log was read.
"""

import itertools

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, Record, is_record, with_all_columns
from commtrace.parsers.formats.deepspeed.runs import run_starts
from commtrace.parsers.formats.deepspeed.steps import with_step_stamps
from commtrace.parsers.formats.deepspeed.times import are_running_totals, own_ms

# A run of up to this many calls stays whole. Of a longer one, the start, the samples and the end each keep some lines.
KEPT_CALLS, KEPT_LINES = 100_000, 24_000
# A window holds this many steps, within these numbers of lines.
WINDOW_STEPS, WINDOW_LINES = 4, (3_000, 96_000)
# Of each kind of line that comes with every step, this many stay apart; then a record stands for a hundred.
KEPT_STEP_LINES, THINNING = 20_000, 100
# Times that agree to this many digits are alike. Their mean is kept, so totals stay exact.
_TIME_DIGITS = 3
_ROUTINE = is_record(*STEP_ENDS, Record.OTHER_TIMERS, Record.OVERFLOW)
_LINE = pl.col("line")


def condense(records: pl.DataFrame) -> pl.DataFrame:
    if records.height <= min(KEPT_CALLS, KEPT_STEP_LINES):
        return _in_order(records)
    is_call = records["record"] == Record.CALL
    calls, others = _in_order(records.filter(is_call)), _in_order(records.filter(~is_call))
    starts = [0, *run_starts(others), 2**32 - 1]
    runs = zip(_parts(calls, starts), _parts(others, starts), strict=True)
    return _in_order(pl.concat(part for run in runs for part in _condense_run(*run)))


def _in_order(records: pl.DataFrame) -> pl.DataFrame:
    return records if records["line"].is_sorted() else records.sort("line", maintain_order=True)


def _parts(records: pl.DataFrame, edges: list[int]) -> list[pl.DataFrame]:
    rows = records["line"].search_sorted(pl.Series(edges, dtype=pl.UInt32), "left")
    return [records[start:end] for start, end in itertools.pairwise(rows)]


def _condense_run(calls: pl.DataFrame, others: pl.DataFrame) -> list[pl.DataFrame]:
    others = with_step_stamps(others, calls, "line")
    if calls.is_empty() and others.is_empty():
        return [others]
    edges = _windows(calls, others)
    others = others.with_columns(is_fence=_is_fence(edges))
    fences = pl.concat([others.filter("is_fence")["line"], pl.Series(edges, dtype=pl.UInt32)]).sort()
    others = _thinned(others)
    if int(calls["repeats"].sum()) <= KEPT_CALLS:
        return [calls, others]
    parts = _parts(calls, edges)
    if are_running_totals(parts[0]):
        gaps = _parts(calls.with_columns(rolled_ms=own_ms(running_totals=True)), edges)[1::2]
    else:
        gaps = parts[1::2]
    return [*parts[::2], *([_rolled_up(pl.concat(gaps), fences)] if gaps else []), others]


def _windows(calls: pl.DataFrame, others: pl.DataFrame) -> list[int]:
    """The first line of each window that stays, and the line after it."""
    lines = [line for part in (calls, others) for line in (*part["line"].head(1), *part["line"].tail(1))]
    ends = others.filter(is_record(*STEP_ENDS), ~is_record(Record.MICRO_TIMERS, Record.MICRO_STEP))
    early = ends.group_by("record").head(WINDOW_STEPS + 1).group_by("record").agg(pl.len(), _LINE.max() - _LINE.min())
    spans = early.filter(pl.col("len") > WINDOW_STEPS)["line"]
    size = min(max(min(spans, default=WINDOW_LINES[1]), WINDOW_LINES[0]), WINDOW_LINES[1])
    first, each = min(lines), max(1, KEPT_LINES // size)
    last = (max(lines) - first) // size
    stride = 1 << (last // max(2, each)).bit_length()
    numbers = {*range(each), *range(0, last, stride), *range(max(0, last - each), last + 1)}
    return [first + edge * size for edge in sorted(numbers ^ {number + 1 for number in numbers})]


def _is_fence(edges: list[int]) -> pl.Expr:
    """The lines that no rolled-up record may span.

    Some put calls in a phase, or set them against a table. The others end the steps that touch a window, which so keep
    all their calls however long they are.
    """
    place = pl.lit(pl.Series(edges, dtype=pl.UInt32)).search_sorted(_LINE, "right")
    is_beside_window = (place.ne_missing(place.shift()) | place.ne_missing(place.shift(-1))).over("record")
    return ~_ROUTINE | (place % 2 == 1) | is_beside_window


def _thinned(others: pl.DataFrame) -> pl.DataFrame:
    repeats, time = pl.col("repeats"), pl.col("printed_ms")
    beyond = repeats.cast(pl.Int64).cum_sum().over("record") - KEPT_STEP_LINES - 1
    bundled = others.with_columns(
        bundle=pl.when(~pl.col("is_fence"), beyond >= 0).then(beyond // THINNING),
        stretch=pl.col("is_fence").cum_sum().over("record"),
    )
    if bundled["bundle"].count() == 0:
        return others.drop("is_fence")
    bundles = (
        bundled.drop("text")
        .drop_nulls("bundle")
        .group_by("record", "stretch", "bundle")
        .agg(
            pl.col("file", "line", "stamp_ms", "step", "skipped").last(),
            pl.col("printed_bytes").max(),
            repeats.sum(),
            printed_ms=(time * repeats).sum() / (time.is_not_null() * repeats).sum(),
        )
        .with_columns(time.fill_nan(None))
    )
    # A string is a view that keeps its whole block of the log in memory; joining makes a copy.
    kept = bundled.filter(pl.col("bundle").is_null()).with_columns(pl.col("text") + "")
    return _in_order(pl.concat([with_all_columns(kept), with_all_columns(bundles)]))


def _rolled_up(calls: pl.DataFrame, fences: pl.Series) -> pl.DataFrame:
    time, repeats = pl.col("time_ms"), pl.col("repeats")
    alike = ["stretch", "label", "members", "printed_bytes"]
    figures = [
        _LINE.min(),
        pl.col("printed_ms", "last_line").max(),
        pl.col("repeats", "algbw_gbps", "busbw_gbps").sum(),
    ]
    # Equal times go together first, which leaves few to be rounded.
    rolled = (
        calls.lazy()
        .with_columns(
            pl.col("algbw_gbps", "busbw_gbps") * repeats,
            pl.col("last_line").fill_null(_LINE),
            stretch=fences.search_sorted(calls["line"], "right"),
            time_ms=own_ms(running_totals=False),
        )
        .group_by(*alike, time)
        .agg(figures)
        .group_by(*alike, time.round_sig_figs(_TIME_DIGITS))
        .agg(*figures, rolled_ms=(time * repeats).sum())
        .with_columns(pl.col("rolled_ms", "algbw_gbps", "busbw_gbps") / repeats)
        .with_columns(file=calls["file"].first(), record=pl.lit(Record.CALL.value))
    )
    return with_all_columns(rolled.collect())
