"""Keeps a long log's records few: after a run's first steps, calls that are alike are rolled up into one record."""

import itertools

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, Record, is_record, with_all_columns
from commtrace.parsers.formats.deepspeed.runs import run_starts
from commtrace.parsers.formats.deepspeed.steps import with_step_stamps
from commtrace.parsers.formats.deepspeed.times import are_running_totals, own_ms

# Calls stay apart until there are this many and they cover this many steps, but never past the last figure.
KEPT_CALLS, KEPT_STEPS, MOST_KEPT_CALLS = 100_000, 12, 500_000
# Of each kind of line that comes with every step, this many stay apart; then a record stands for a hundred.
KEPT_STEP_LINES, THINNING = 20_000, 100
# Times that agree to this many digits are alike. Their mean is kept, so totals stay exact.
_TIME_DIGITS = 3
_ROUTINE = is_record(*STEP_ENDS, Record.OTHER_TIMERS, Record.OVERFLOW)


def condense(records: pl.DataFrame) -> pl.DataFrame:
    if records.height <= min(KEPT_CALLS, KEPT_STEP_LINES):
        return _in_order(records)
    is_call = records["record"] == Record.CALL
    calls, others = _in_order(records.filter(is_call)), _in_order(records.filter(~is_call))
    starts = pl.Series([0, *run_starts(others), 2**32 - 1], dtype=pl.UInt32)
    runs = zip(_parts(calls, starts), _parts(others, starts), strict=True)
    return _in_order(pl.concat(part for run in runs for part in _condense_run(*run)))


def _in_order(records: pl.DataFrame) -> pl.DataFrame:
    return records if records["line"].is_sorted() else records.sort("line", maintain_order=True)


def _parts(records: pl.DataFrame, starts: pl.Series) -> list[pl.DataFrame]:
    return [records[start:end] for start, end in itertools.pairwise(records["line"].search_sorted(starts, "left"))]


def _condense_run(calls: pl.DataFrame, others: pl.DataFrame) -> list[pl.DataFrame]:
    others = with_step_stamps(others, calls, "line")
    others = _thinned(others)
    kept = _kept_calls(calls, others)
    if kept >= calls.height:
        return [calls, others]
    totals = are_running_totals(calls.head(kept))
    timed = calls.with_columns(rolled_ms=own_ms(totals)) if totals else calls
    return [calls.head(kept), _rolled_up(timed[kept:], _fences(others)), others]


def _thinned(others: pl.DataFrame) -> pl.DataFrame:
    repeats, time = pl.col("repeats"), pl.col("printed_ms")
    beyond = repeats.cast(pl.Int64).cum_sum().over("record") - KEPT_STEP_LINES - 1
    bundled = others.with_columns(bundle=pl.when(_ROUTINE & (beyond >= 0)).then(beyond // THINNING))
    if bundled["bundle"].count() == 0:
        return others
    bundles = (
        bundled.drop("text")
        .drop_nulls("bundle")
        .group_by("record", "bundle")
        .agg(
            pl.col("file", "line", "stamp_ms", "step", "skipped").last(),
            pl.col("printed_bytes").max(),
            repeats.sum(),
            printed_ms=(time * repeats).sum() / (time.is_not_null() * repeats).sum(),
        )
        .with_columns(time.fill_nan(None))
    )
    # A string is a view that keeps its whole block of the log in memory; joining makes a copy.
    kept = bundled.filter(pl.col("bundle").is_null()).drop("bundle").with_columns(pl.col("text") + "")
    return _in_order(pl.concat([kept, with_all_columns(bundles)]))


def _kept_calls(calls: pl.DataFrame, others: pl.DataFrame) -> int:
    if calls["rolled_ms"].count():
        return int(calls["rolled_ms"].is_not_null().arg_true()[0])
    ends = others.filter(is_record(*STEP_ENDS), ~is_record(Record.MICRO_TIMERS, Record.MICRO_STEP))
    enough = ends.filter(pl.int_range(pl.len()).over("record") == KEPT_STEPS)["line"]
    for_steps = MOST_KEPT_CALLS if enough.is_empty() else calls["line"].search_sorted(enough[0])
    return min(max(KEPT_CALLS, for_steps), MOST_KEPT_CALLS)


def _fences(others: pl.DataFrame) -> pl.Series:
    """The lines that no rolled-up record may span: those by which calls are put in a phase or set against a table."""
    return others.filter(~_ROUTINE | pl.col("record").is_last_distinct())["line"]


def _rolled_up(calls: pl.DataFrame, fences: pl.Series) -> pl.DataFrame:
    time, repeats = pl.col("time_ms"), pl.col("repeats")
    alike = ["stretch", "label", "members", "printed_bytes"]
    figures = [pl.col("line").min(), pl.col("printed_ms").max(), pl.col("repeats", "algbw_gbps", "busbw_gbps").sum()]
    # Equal times go together first, which leaves few to be rounded.
    rolled = (
        calls.lazy()
        .with_columns(
            pl.col("algbw_gbps", "busbw_gbps") * repeats,
            stretch=fences.search_sorted(calls["line"], "right"),
            time_ms=own_ms(running_totals=False),
        )
        .group_by(*alike, time)
        .agg(figures)
        .group_by(*alike, time.round_sig_figs(_TIME_DIGITS))
        .agg(*figures, rolled_ms=(time * repeats).sum())
        .with_columns(pl.col("rolled_ms", "algbw_gbps", "busbw_gbps") / repeats)
        .with_columns(file=calls["file"][0], record=pl.lit(Record.CALL.value))
    )
    return with_all_columns(rolled.collect())
