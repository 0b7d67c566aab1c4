"""NeMo's steps. Its `train_step_timing` may be a moving mean, or the time of one micro-batch."""

import polars as pl

from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.io.shapes import NUMBER, number, of_kind
from commtrace.parsers.step_marks import LONGEST_STEP_S, seconds_of, steps_between

# train_step_timing in s: 1.25, or =1.250 in the bar, or as DLLogger has it. The line may end there.
_SECONDS = rf'train_step_timing(?: in s)?"? ?[:=] *({NUMBER})(?:[ ,|\]}}]|$)'
_BATCH = r"global_batch_size: *([0-9]+) ?\|"
# A first step that is this many times the usual one shows whether the next lines still hold a share of it.
_TELLING_START, _SHARE_TOLERANCE = 1.5, 0.2


def nemo_lines(records: pl.DataFrame) -> pl.DataFrame:
    """The `step`, `duration_s` and `batch` of each line, the `update` of a bar, and the `end_s` that DLLogger adds."""
    line = pl.col("value")
    lines = of_kind(records, Record.NEMO_STEP, Record.NEMO_RECORD).select(
        step=number(pl.col("key")).cast(pl.Int64),
        is_rounded=pl.col("key").str.contains("e"),
        duration_s=number(line.str.extract(_SECONDS)),
        batch=number(line.str.extract(_BATCH)).cast(pl.Int64),
        update=line.str.extract(r"\| ([0-9]{1,12})/[0-9]+ \[").cast(pl.Int64),
        end_s=pl.when(pl.col("kind") == Record.NEMO_RECORD.value).then(
            seconds_of(line.str.extract(r"[0-9-]{10} [0-9:]{8}\.[0-9]+", 0))
        ),
    )
    return lines.filter(
        pl.col("step").is_not_null(), pl.col("duration_s").is_between(0, LONGEST_STEP_S, closed="right")
    )


def nemo_steps(lines: pl.DataFrame, window: int | None) -> pl.DataFrame:
    """`step`, `steps`, `duration_s` and `batch`. `window` is the length of the moving mean, if the log states it."""
    stamped = lines.drop_nulls("end_s").unique("step", keep="first").sort("step")
    if len(stamped) > 1:
        first_s = pl.when(pl.col("step") == 0).then(stamped["duration_s"][0])
        return steps_between(stamped, 1e-6).with_columns(pl.col("duration_s").fill_null(first_s), batch=None)
    steps = _of_bar(lines) if lines["update"].count() else lines.unique("step", keep="last")
    steps = steps.sort("step").select("step", "duration_s", "batch")
    window = window or _window(steps)
    if window > 1 and (steps["step"].diff().drop_nulls() == 1).all():
        # Means that share no step, of which the first may be of fewer.
        steps = steps.filter((pl.col("step").last() - pl.col("step")) % window == 0)
    gaps = pl.col("step").diff()
    return steps.with_columns(
        steps=gaps.fill_null(pl.min_horizontal(pl.col("step") + 1, gaps.shift(-1).fill_null(window)))
    )


def _of_bar(lines: pl.DataFrame) -> pl.DataFrame:
    """Each update is drawn twice, first with the values of the one before. Its own number is never rounded."""
    step, update = pl.col("step"), pl.col("update")
    lines = lines.drop_nulls("update").filter(update != update.shift(-1, fill_value=-1))
    starts = lines.filter(~pl.col("is_rounded"), step.is_first_distinct()).slice(1)
    per_step = round(starts.select((update.diff() / step.diff()).median()).item() or 1)
    if per_step > 1:  # The bar counts micro-batches.
        sums = lines.group_by("step").agg(
            pl.col("duration_s").mean() * per_step, pl.col("batch").last(), updates=pl.len()
        )
        return sums.filter(2 * pl.col("updates") > per_step)
    offset = pl.when(~pl.col("is_rounded")).then(step - update).forward_fill().fill_null(-1)
    return lines.with_columns(step=update + offset).unique("step", keep="first")


def _window(steps: pl.DataFrame) -> int:
    """While a slow first step is in the mean, the k-th line is above the usual time by a k-th of its excess."""
    times_s = steps["duration_s"].to_list()
    usual_s = min(times_s, default=0)
    if not times_s or steps["step"][0] != 0 or times_s[0] < _TELLING_START * usual_s:
        return 1
    shares = ((time_s - usual_s) * k / (times_s[0] - usual_s) for k, time_s in enumerate(times_s, start=1))
    window = next((k for k, share in enumerate(shares) if abs(share - 1) > _SHARE_TOLERANCE), 1)
    return window if window > 2 else 1
