"""How long a step takes in the steady state."""

import msgspec
import polars as pl

from commtrace.trace.model import Trace

# Below this, the mean's lead over the median is ordinary jitter and not worth a remark.
_STALL_THRESHOLD = 0.05


class StepStats(msgspec.Struct, frozen=True):
    count: int | None = None  # Steps that the input covers, warm-up included.
    median_s: float | None = None
    mean_s: float | None = None
    min_s: float | None = None
    max_s: float | None = None
    std_s: float | None = None

    @property
    def stall_s(self) -> float:
        """Time per step that stalls add to a whole run."""
        if self.mean_s is None or self.median_s is None or self.mean_s <= self.median_s * (1 + _STALL_THRESHOLD):
            return 0.0
        return self.mean_s - self.median_s


def step_times(trace: Trace) -> pl.DataFrame:
    """The job's `step`, `steps`, `warmup` and `duration_s`, in order.

    Ranks do not begin a step together, but over several steps none can outrun the others, so their mean is taken.
    """
    return (
        trace.steps.group_by("step")
        .agg(pl.col("steps").max(), pl.col("warmup").any(), duration_s=pl.col("duration_ns").mean() / 1e9)
        .sort("step")
    )


def steady_step_times(trace: Trace) -> pl.DataFrame:
    """The timed rows of `step_times` after the warm-up, or all of them if the input ends within it."""
    timed = step_times(trace).filter(pl.col("duration_s") > 0)
    steady = timed.filter(~pl.col("warmup"))
    return timed if steady.is_empty() else steady


def step_stats(trace: Trace) -> StepStats:
    """The user's `step_s` and `steps` take the place of the input's own."""
    count = trace.facts.steps or int(step_times(trace)["steps"].sum()) or None
    steady = steady_step_times(trace)
    if trace.facts.step_s is not None or steady.is_empty():
        return StepStats(count, trace.facts.step_s, trace.facts.step_s)
    duration, steps = pl.col("duration_s"), pl.col("steps")
    figures = steady.select(
        median_s=duration.median(),
        mean_s=(duration * steps).sum() / steps.sum(),
        min_s=duration.min(),
        max_s=duration.max(),
        std_s=duration.std().round(9),
    )
    return StepStats(count, **figures.row(0, named=True))
