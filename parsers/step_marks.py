"""Steps from the lines that a training loop prints now and then."""

import polars as pl

# Between marks that are this many ticks of their clock apart, rounding is a small error. Below the second, it is all.
_ENOUGH_TICKS, _FEWEST_TICKS = 40, 10
# Starting up never leaves a first step this close to the others' time.
_SLOW_START = 1.2
# About four months. Anything longer is a torn line, and could overflow a count of nanoseconds.
LONGEST_STEP_S = 1e7
# A step that overflows runs no optimizer. A row with this share of such steps is not one of training.
SKIPPED_SHARE = 0.1


def steps_between(marks: pl.DataFrame, tick_s: float) -> pl.DataFrame:
    """With `steps` and `duration_s`, from the `end_s` of each `step` in order. The first row has no time.

    On a coarse clock a row spans several marks.
    """
    step, end_s = pl.col("step"), pl.col("end_s")
    window = (end_s - end_s.first()) // (_ENOUGH_TICKS * tick_s)
    is_kept = window.is_first_distinct() & ((window < window.max()) | (window == 0)) | (step == step.last())
    kept = marks.filter(is_kept) if (marks["end_s"].diff() < _ENOUGH_TICKS * tick_s).any() else marks
    duration_s = pl.when(end_s.diff() >= _FEWEST_TICKS * tick_s).then(end_s.diff() / step.diff())
    return kept.select(step, end_s, steps=step.diff().fill_null(1), duration_s=duration_s)


def warming_up(begins: bool) -> pl.Expr:
    """A run's first row, and its second step if there is more to go by: allocators are still growing.

    A paste from the middle of a run has neither, as its first number shows, unless it starts with a resumed run.
    """
    first, duration_s, steps = pl.int_range(pl.len()) == 0, pl.col("duration_s"), pl.col("steps")
    starts = pl.lit(begins) | (pl.col("step").first() <= steps.first())
    starts |= (duration_s.first() > _SLOW_START * duration_s.slice(1).median()).fill_null(False)
    return starts & (first | ((steps.cum_sum() <= 2) & (pl.len() > 2)))


def steps_table(rows: pl.DataFrame, begins: bool) -> pl.DataFrame:
    """As `schema.STEPS`, from `step`, `steps` and `duration_s`, and from `end_s` and `batch` if they are there."""
    duration_s, end_s = pl.col("duration_s"), pl.col("end_s") if "end_s" in rows else pl.lit(None, pl.Float64)
    sane_s = pl.when(duration_s.is_between(0, LONGEST_STEP_S, closed="right")).then(duration_s)
    return rows.select(
        "step",
        "steps",
        pl.col("^batch$"),
        start_ns=((end_s - sane_s * pl.col("steps")) * 1e9).cast(pl.Int64, strict=False),
        duration_ns=(sane_s * 1e9).round(),
        warmup=warming_up(begins),
    )


def seconds_of(stamp: pl.Expr, layout: str = "%F %T%.f") -> pl.Expr:
    """Since 1970, in whatever time zone the log uses. Python's logger puts a comma before its milliseconds."""
    moment = stamp.str.replace(",", ".", literal=True).str.to_datetime(layout, time_unit="us", strict=False)
    return moment.to_physical() / 1e6
