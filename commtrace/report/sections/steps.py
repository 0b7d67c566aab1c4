"""Step times over the run."""

import math

import polars as pl

from commtrace.report import charts
from commtrace.report.document import Chart, Section, section
from commtrace.runtime.units import format_seconds
from commtrace.runtime.words import joined
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.steps import StepStats

_MOST_POINTS, _MOST_MARKERS = 1500, 200
_WARMUP_OFF_SCALE = 2  # Times the slowest steady step.


def steps_section(trace: Trace, stats: StepStats) -> Section:
    times = trace.phased_steps.with_columns(warmup=pl.col("phase").is_null())
    if times.height < 2:
        return section("Steps")
    steady, warmup = times.filter(~pl.col("warmup")), times.filter("warmup").head(_MOST_MARKERS)
    top_s = _WARMUP_OFF_SCALE * (steady if steady.height else times).select(pl.col("duration_s").max()).item()
    off_scale, warmup = warmup.filter(pl.col("duration_s") > top_s), warmup.filter(pl.col("duration_s") <= top_s)
    unit_s, unit = charts.time_unit(top_s / _WARMUP_OFF_SCALE)
    per_point = math.ceil(steady.height / _MOST_POINTS) or 1
    runs = steady.group_by(pl.int_range(pl.len()).floordiv(per_point).alias("run"), maintain_order=True).agg(
        pl.col("step").last(), pl.col("duration_s").median(), slowest_s=pl.col("duration_s").max()
    )
    mode, name = "lines+markers" if runs.height <= _MOST_MARKERS else "lines", f"median of {per_point:,}"
    traces = [
        _series(
            f"slowest of {per_point:,}",
            runs.head(runs.height * (per_point > 1)),
            "slowest_s",
            unit_s,
            "lines",
            "orange",
        ),
        _series(name if per_point > 1 else "step", runs, "duration_s", unit_s, mode, "blue"),
        _series("warm-up", warmup, "duration_s", unit_s, "markers", "grey"),
    ]
    highest_s = pl.concat([steady, warmup]).select(pl.col("duration_s").max()).item()
    layout = {
        "xaxis": charts.step_axis(times["step"].to_list()),
        "yaxis": charts.axis(f"step time ({unit})", range=[0, 1.12 * highest_s / unit_s]),
        "shapes": [charts.rule("y", stats.median_s / unit_s)] if stats.median_s else [],
        "height": 290,
    }
    shown = [trace for trace in traces if trace["x"]]
    return section("Steps", Chart("Steps over time", shown, layout, _note(stats, off_scale)), tag=Origin.MEASURED)


def _series(name: str, steps: pl.DataFrame, column: str, unit_s: float, mode: str, shade: str) -> charts.Spec:
    numbers, times_s = steps["step"].to_list(), steps[column].to_list()
    hover = [f"step {step:,}: {format_seconds(time_s)}" for step, time_s in zip(numbers, times_s, strict=True)]
    style = {"line": {"color": shade, "width": 1.5}, "marker": {"color": shade, "size": 6}}
    return charts.points(name, numbers, [time_s / unit_s for time_s in times_s], hover, mode, **style)


def _note(stats: StepStats, off_scale: pl.DataFrame) -> str:
    figures = {"mean": stats.mean_s, "standard deviation": stats.std_s, "slowest": stats.max_s}
    others = joined(f"{name} {format_seconds(time_s)}" for name, time_s in figures.items() if time_s)
    slow = joined(
        f"step {step:,} took {format_seconds(s)}" for step, s in off_scale.head(3).select("step", "duration_s").rows()
    )
    median = f"The dashed line is the median of the last steady phase, {format_seconds(stats.median_s)}; {others}."
    return median + (f" Warm-up that is off the scale is not drawn: {slow}." if slow else "")
