"""Steps from tqdm's bars. Their rate is smoothed and their clock has whole seconds, so each checks the other."""

import polars as pl

from commtrace.parsers.io.shapes import Shape, number
from commtrace.parsers.step_marks import steps_between

# Steps:   4%|▍         | 12/300 [01:37<29:17,  6.49s/it, loss=1.42]     Other output may follow on the same line.
_BAR = (
    r"(?<key>[\w /.-]{0,60}:)? *[0-9]{1,3}%\|[^|]*\| "
    r"(?<value>[0-9]{1,12}/[0-9]{1,12} \[[0-9:]{5,11}<[^,\]]*, *[0-9.]+(?:s/it|it/s)[^\]]*)\]"
)
BAR = Shape("bar", ("s/it", "it/s"), _BAR, glued=True)
_TRAINING = r"(?i)step|train|epoch|iter"
_OTHER_WORK = r"(?i)load|eval|valid|fetch|(?:\b|_)(?:test|map|tokeniz|tokenis|generat|sav|pars|sanity)"
# The weight that tqdm gives the latest update.
_SMOOTHING = 0.3
# Of a time that is worked out from rates with two decimals.
_ROUNDING = 0.01


def training_bar(bars: pl.DataFrame, total: int | None, logs_loss: bool) -> pl.DataFrame:
    """The `step`, `end_s` and `smoothed_s` of each update. Loading and evaluation have bars too."""
    text, title = pl.col("value"), pl.col("key").fill_null("")
    rate = number(text.str.extract(r", *([0-9.]+)(?:s/it|it/s)"))
    clock = text.str.extract(r"\[([0-9:]+)<").str.split(":").list.eval(number(pl.element())).list
    updates = bars.filter(~title.str.contains(_OTHER_WORK), ~text.str.contains("train_step_timing")).select(
        step=text.str.extract("^([0-9]+)").cast(pl.Int64),
        total=text.str.extract("/([0-9]+)").cast(pl.Int64),
        end_s=sum(60**n * clock.get(-1 - n, null_on_oob=True).fill_null(0) for n in range(3)),
        smoothed_s=pl.when(text.str.contains("s/it")).then(rate).when(rate > 0).then(1 / rate),
        is_named=title.str.contains(_TRAINING) | text.str.contains("loss") | ((title == "") & logs_loss),
        is_bare=title == "",
    )
    if total:
        updates = updates.filter(total=total)
    else:
        named = updates.filter("is_named")
        updates = named if len(named) or updates["total"].n_unique() > 1 else updates.filter("is_bare")
        # Evaluation's bars come and go within training's, which so runs the longest.
        updates = updates.filter(pl.col("total") == pl.col("total").sort_by("end_s").last())
    return updates.filter(pl.col("step") > 0).select("step", "end_s", "smoothed_s")


def steps_in(updates: pl.DataFrame) -> pl.DataFrame:
    """`step`, `steps` and `duration_s`. Where each epoch has a bar of its own, the last that is as long as any."""
    step = pl.col("step")
    epoch = (
        ((step < step.shift()) & (pl.col("end_s") < pl.col("end_s").shift()) & (step <= 2)).fill_null(False).cum_sum()
    )
    updates = updates.with_columns(epoch=epoch).filter(
        pl.col("epoch") == pl.col("epoch").sort_by("step", "epoch").last()
    )
    # A bar is drawn again after each line of metrics, and with its overall rate as it closes.
    updates = updates.unique("step", keep="first").sort("step").with_columns(steps=step.diff().fill_null(1))
    exact = [
        rows for rows in (_unsmoothed(updates, from_nothing) for from_nothing in (True, False)) if rows is not None
    ]
    return exact[0] if exact else steps_between(updates, tick_s=1.0)


def _unsmoothed(updates: pl.DataFrame, from_nothing: bool) -> pl.DataFrame | None:
    """Each update's own time, if these add up to the clock's.

    The rate is the ratio of two moving means, of seconds and of steps. Since tqdm 4.55 both start from nothing.
    """
    steps, end_s, row = pl.col("steps").cast(pl.Float64), pl.col("end_s"), pl.int_range(pl.len())
    first = pl.when(row == 0).then(steps * _SMOOTHING).otherwise(steps) if from_nothing else steps
    mean_s = pl.col("smoothed_s") * first.ewm_mean(alpha=_SMOOTHING, adjust=False)
    own_s = (mean_s - (1 - _SMOOTHING) * mean_s.shift()) / _SMOOTHING
    rows = updates.with_columns(own_s=own_s)
    drift_s = pl.col("own_s").fill_null(0).cum_sum() - end_s
    fits = (drift_s.max() - drift_s.min() <= 1 + _ROUNDING * (end_s.max() - end_s.min())) & (pl.col("own_s").min() > 0)
    if not rows.select(fits & (pl.col("own_s").null_count() == 1)).item():
        return None
    duration_s = (pl.col("own_s") / steps).fill_null(pl.when(pl.col("step") == 1).then("smoothed_s"))
    return rows.select("step", "steps", duration_s=duration_s)
