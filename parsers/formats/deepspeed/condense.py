"""Keeps a long log's records few: after a run's first steps, calls that are alike are rolled up into one record."""

import itertools

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, TIMERS, Record, is_record, with_all_columns
from commtrace.parsers.formats.deepspeed.runs import run_starts
from commtrace.parsers.formats.deepspeed.steps import with_step_stamps
from commtrace.parsers.formats.deepspeed.times import are_running_totals, own_ms

# Calls stay apart until there are this many and they cover this many steps, but never past the last figure.
KEPT_CALLS, KEPT_STEPS, MOST_KEPT_CALLS = 100_000, 12, 500_000
KEPT_TIMER_LINES = 50_000
# Times that agree to this many digits are alike. Their mean is kept, so totals stay exact.
_TIME_DIGITS = 3


def condense(records: pl.DataFrame) -> pl.DataFrame:
    if records.height <= min(KEPT_CALLS, KEPT_TIMER_LINES):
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
    late_timers = is_record(*TIMERS) & (is_record(*TIMERS).cum_sum() > KEPT_TIMER_LINES)
    others = others.with_columns(pl.when(~late_timers).then("text"))
    kept = _kept_calls(calls, others)
    if kept >= calls.height:
        return [calls, others]
    totals = are_running_totals(calls.head(kept))
    timed = calls.with_columns(rolled_ms=own_ms(totals)) if totals else calls
    return [calls.head(kept), _rolled_up(timed[kept:], _fences(others)), others]


def _kept_calls(calls: pl.DataFrame, others: pl.DataFrame) -> int:
    if calls["rolled_ms"].count():
        return int(calls["rolled_ms"].is_not_null().arg_true()[0])
    ends = others.filter(is_record(*STEP_ENDS), ~is_record(Record.MICRO_TIMERS, Record.MICRO_STEP))
    enough = ends.filter(pl.int_range(pl.len()).over("record") == KEPT_STEPS)["line"]
    for_steps = MOST_KEPT_CALLS if enough.is_empty() else calls["line"].search_sorted(enough[0])
    return min(max(KEPT_CALLS, for_steps), MOST_KEPT_CALLS)


def _fences(others: pl.DataFrame) -> pl.Series:
    """The lines that no rolled-up record may span: those by which calls are put in a phase or set against a table."""
    routine = is_record(*STEP_ENDS, Record.OTHER_TIMERS)
    return others.filter(~routine | pl.col("record").is_last_distinct())["line"]


def _rolled_up(calls: pl.DataFrame, fences: pl.Series) -> pl.DataFrame:
    time, repeats = own_ms(running_totals=False), pl.col("repeats")
    sums = {name: pl.col(name) * repeats for name in ("algbw_gbps", "busbw_gbps")} | {"rolled_ms": time * repeats}
    # Both are in order, so each fence is looked up among the calls, and not each call among the fences.
    bounds = [0, *calls["line"].search_sorted(fences, "left").unique(maintain_order=True), calls.height]
    lengths = pl.Series([end - start for start, end in itertools.pairwise(bounds)])
    stretch = pl.select(pl.int_range(lengths.len(), dtype=pl.UInt32).repeat_by(lengths).explode().drop_nulls())
    rolled = (
        calls.lazy()
        .with_columns(stretch.to_series().alias("stretch"), alike=time.round_sig_figs(_TIME_DIGITS), **sums)
        .group_by("stretch", "label", "members", "printed_bytes", "alike")
        .agg(pl.col("line").min(), pl.col("printed_ms").max(), pl.col("repeats", *sums).sum())
        .with_columns(pl.col(*sums) / repeats, file=calls["file"][0], record=pl.lit(Record.CALL.value))
        .collect()
    )
    return with_all_columns(rolled)
