"""Steps from the iteration lines, each of which gives the mean over one logging interval."""

import polars as pl

from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.io.shapes import NUMBER, number, of_kind
from commtrace.parsers.step_marks import LONGEST_STEP_S, SKIPPED_SHARE, seconds_of, steps_table, warming_up

# A number counts only if something follows it, so a line that was cut short gives none.
# elapsed time per iteration (ms): 1250.0 |     elapsed_time_per_iteration_ms=1250.0 |     (ms): 1250.0/1900.0 |
_MILLISECONDS = rf"per[ _]iteration(?: \(ms\): |_ms=) *({NUMBER})[ /|]"
# elapsed time per iteration (s): 1.25 | (BigScience)
_SECONDS = rf"per iteration \(s\): *({NUMBER})[ |]"
# global batch size:   256 |     global_batch_size: 256 |
_BATCH = r"global[ _]batch[ _]size[:=] *([0-9]+) ?\|"
# [2025-01-01 10:00:00.123456] iteration: core 0.16 added the microseconds.
_CORE_0_16 = r"^\[[^\]]*\.[0-9]+\]"
_STAMP = r"^\[(20[0-9-]{8} [0-9:.]{8,15})\]"
_SKIPPED = r"number[ _]of[ _]skipped[ _]iterations[:=] *([0-9]+) ?\|"


def iterations(records: pl.DataFrame) -> pl.DataFrame:
    """The timed lines in the order printed, with `step`, `duration_s`, `batch`, `skipped` and `cumulative`."""
    line = pl.col("value")
    duration_s = (number(line.str.extract(_MILLISECONDS)) / 1e3).fill_null(number(line.str.extract(_SECONDS)))
    return (
        of_kind(records, Record.ITERATION)
        .with_columns(
            step=number(pl.col("key")).cast(pl.Int64),
            duration_s=duration_s,
            batch=number(line.str.extract(_BATCH)).cast(pl.Int64),
            skipped=number(line.str.extract(_SKIPPED)).fill_null(0),
            end_s=seconds_of(line.str.extract(_STAMP)),
            cumulative=line.str.contains(_CORE_0_16),
        )
        .filter(pl.col("step").is_not_null(), pl.col("duration_s").is_between(0, LONGEST_STEP_S, closed="right"))
    )


def steps_of(lines: pl.DataFrame, log_interval: int | None, begins: bool) -> pl.DataFrame:
    """The Trace's steps. Several ranks, or a redrawn bar, may repeat a line."""
    lines = lines.unique("step", keep="last").sort("step")
    gaps = pl.col("step").diff()
    lines = lines.with_columns(steps=gaps.fill_null(_first_interval(lines, log_interval)))
    if log_interval:  # A longer gap means that lines are missing.
        lines = lines.with_columns(pl.col("steps").clip(upper_bound=log_interval))
    lines = lines.with_columns(duration_s=_own_duration_s())
    is_early = warming_up(begins).first() & _second_line_repeats_first() & (pl.len() > 2)
    is_skipped = pl.col("skipped") >= SKIPPED_SHARE * pl.col("steps")
    left_out = lines.select(is_early | is_skipped | _of_two_batches()).to_series()
    return steps_table(lines, begins).with_columns(pl.col("warmup") | left_out)


def _first_interval(lines: pl.DataFrame, log_interval: int | None) -> int:
    if lines.is_empty():
        return 1
    first, *later = lines["step"].head(2).to_list()
    interval = log_interval or (later[0] - first if later else 1)
    # Core 0.16 also logs the first iteration, wherever in the interval it falls.
    return interval if first >= interval and first % interval == 0 else 1


def _second_line_repeats_first() -> pl.Expr:
    """Core 0.16 does not reset its timers after the line for a run's first iteration."""
    return (pl.int_range(pl.len()) == 1) & pl.col("cumulative") & (pl.col("steps").first() == 1)


def _own_duration_s() -> pl.Expr:
    mean_s, steps = pl.col("duration_s"), pl.col("steps")
    own_s = (mean_s * (steps + 1) - mean_s.first()) / steps
    # A log that begins in mid-run has no such line. The first iteration of a run is always the slower.
    return pl.when(_second_line_repeats_first(), own_s > 0, own_s < mean_s).then(own_s).otherwise(mean_s)


def _of_two_batches() -> pl.Expr:
    """A line whose interval may have begun with the batch of the one before. The last must serve as it is."""
    batch = pl.col("batch").forward_fill()
    return (batch != batch.shift()).fill_null(False) & (pl.col("steps") > 1) & (pl.int_range(pl.len()) < pl.len() - 1)
