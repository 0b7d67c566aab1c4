"""How long a step takes in the steady state."""

import msgspec
import polars as pl

from commtrace.runtime.units import format_seconds
from commtrace.trace.model import Trace
from commtrace.trace.phases import Cause, RunPhase, job_steps, phased, phases_of
from commtrace.trace.schema import Phase, Timing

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


def steady_step_times(trace: Trace) -> pl.DataFrame:
    """The rows of `phases.phased` in the last phase, or all of them if the input ends within its warm-up."""
    rows = trace.phased_steps
    return rows.filter(pl.col("phase") == pl.col("phase").max()) if rows["phase"].count() else rows


def steps_with_events(trace: Trace) -> pl.DataFrame | None:
    """The steady steps that hold their timed events. None if there are none, or a summary adds calls to them."""
    timed = trace.events.lazy().filter(pl.col("duration_ns").is_not_null(), pl.col("phase") == Phase.TRAINING)
    of_totals = pl.col("step").is_null() & (pl.col("calls") > 1) & (pl.col("timing") != Timing.CALL)
    seen = timed.select("step", of_totals=of_totals).unique().collect()
    steps = steady_step_times(trace).join(seen, on="step", how="semi")
    return None if steps.is_empty() or seen["of_totals"].any() else steps


def steady_timers(trace: Trace) -> pl.DataFrame:
    """Each timer's `name` and `kind`, with its median `min_s` and `max_s` in the last phase."""
    if trace.timers.is_empty():
        return trace.timers.drop("step")
    steady = trace.timers.join(steady_step_times(trace), on="step", how="semi")
    timers = (trace.timers if steady.is_empty() else steady).drop_nulls("max_s")
    return timers.group_by("name", "kind").agg(pl.col("min_s", "max_s").median())


def run_phases(trace: Trace) -> list[RunPhase]:
    """With those of the earlier attempts."""
    earlier = trace.attempts.sort("attempt").partition_by("attempt")
    tables = [*map(phased, earlier), trace.phased_steps]
    return [phase for number, rows in enumerate(tables) for phase in phases_of(rows, resumed=number > 0)]


def standing_of(trace: Trace) -> str | None:
    """Which steps a prediction stands on, where the log holds others that are no warm-up."""
    if not trace.phased_steps["phase"].max() or trace.facts.step_s is not None:
        return None
    phases = phases_of(trace.phased_steps)
    last = phases[-1]
    then, now = (
        format_seconds(phase.median_s) + (f" at a batch of {phase.global_batch:,}" if last.cause == Cause.BATCH else "")
        for phase in phases[-2:]
    )
    return f"The figures stand on the last steady phase, steps {last.range}, which take {now}; before, {then}."


def step_stats(trace: Trace, every_pace: bool = False) -> StepStats:
    """Of the last phase, or of all with its batch. The user's `step_s` and `steps` take the place of the input's."""
    count = trace.facts.steps or int(job_steps(trace.steps)["steps"].sum()) or None
    steady = steady_step_times(trace)
    if every_pace and steady["phase"].max():
        steady = trace.phased_steps.drop_nulls("phase").filter(pl.col("batch").eq_missing(pl.col("batch").last()))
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
