"""A lasting slowdown, steps that lengthen over the run, and steps that stall."""

import statistics
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from commtrace.analysis.compare.noise import Sample, noise_s
from commtrace.analysis.findings.evidence import MATERIAL, Evidence
from commtrace.analysis.results import Finding, PhaseChange
from commtrace.analysis.wording import change_text
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.runtime.words import listed
from commtrace.trace.phases import LEAST_CHANGE, Cause
from commtrace.trace.steps import steady_step_times

_LEAST_FOR_DRIFT = 6
_DRIFT_FROM, _STEADY_RISE = 0.05, 0.9
_LEAST_FOR_STALLS = 8
# A stall is this much longer than the steps around it, and far outside their jitter.
_STALL_FROM = 0.2
_STALL_DEVIATIONS = 8
# Beside real stalls, hiccups of under this share of their length would only hide the period.
_MINOR = 0.1
_NEIGHBOURS = 21
_LEAST_FOR_PERIOD = 3


def find(evidence: Evidence) -> Iterator[Finding]:
    steps = steady_step_times(evidence.run.trace)
    yield from _slowdown(evidence.changes, evidence.run.stats.median_s)
    if steps.height >= _LEAST_FOR_DRIFT:
        yield from _drift(steps)
    if steps.height >= _LEAST_FOR_STALLS:
        yield from _stalls(steps[1:], evidence)  # The first may still be warming up.


def _slowdown(changes: list[PhaseChange], step_s: float | None) -> Iterator[Finding]:
    """One that the run has not recovered from, against its quickest phase with the same batch."""
    alike = [change for change in changes if change.after.global_batch == changes[-1].after.global_batch]
    if not (alike and step_s):
        return
    worst = max(alike, key=lambda change: change.after.median_s - change.before.median_s)
    best = min((change.before for change in alike), key=lambda phase: phase.median_s)
    last = alike[-1].after
    if last.median_s < (1 + LEAST_CHANGE) * best.median_s:
        return
    yield Finding(
        kind="slowdown",
        message=change_text(worst),
        lost_s=step_s * (1 - best.median_s / last.median_s),
        evidence=[
            f"The median is {format_seconds(best.median_s)} in steps {best.range}, and "
            f"{format_seconds(last.median_s)} in steps {last.range}."
        ],
        remedy="Compare the nodes and settings of the two attempts."
        if worst.after.cause == Cause.RESTART
        else f"`commtrace compare LOG --steps-a {best.range} --steps-b {last.range}` shows each part. Look for what "
        "happened then: a link that went down, a throttled GPU, another job on the network.",
    )


def _drift(steps: pl.DataFrame) -> Iterator[Finding]:
    first, last = steps.head(count := max(3, steps.height // 4)), steps.tail(count)
    early, late = Sample.of(first["duration_s"]), Sample.of(last["duration_s"])
    growth_s = late.median - early.median
    # Steps that rise all along scatter within each part too, so their order is evidence of its own.
    rises = steps.select(pl.corr("step", "duration_s", method="spearman")).item() > _STEADY_RISE
    if growth_s > max(_DRIFT_FROM * early.median, 0 if rises else 2 * (noise_s(early, late) or 0)):
        ranges = [f"{part['step'][0]}:{part['step'][-1]}" for part in (first, last)]
        yield Finding(
            kind="step_drift",
            message=f"Steps grew {format_percent(growth_s / early.median)} longer over the run.",
            lost_s=growth_s,
            evidence=[
                f"The median is {format_seconds(early.median)} in steps {ranges[0]}, and "
                f"{format_seconds(late.median)} in steps {ranges[1]}."
            ],
            remedy=f"`commtrace compare LOG --steps-a {ranges[0]} --steps-b {ranges[1]}` shows which part grew. "
            "Suspect GPU temperature, memory fragmentation or garbage collection.",
        )


def _stalls(steps: pl.DataFrame, evidence: Evidence) -> Iterator[Finding]:
    duration_s, excess_s = pl.col("duration_s"), pl.col("excess_s")
    steps = steps.with_columns(excess_s=duration_s - duration_s.rolling_median(_NEIGHBOURS, min_samples=1, center=True))
    stalled = steps.filter(
        excess_s > _STALL_FROM * (duration_s - excess_s), excess_s > _STALL_DEVIATIONS * excess_s.abs().median()
    )
    stalled = stalled.filter(excess_s >= _MINOR * excess_s.quantile(0.9, "lower"))
    lost_s = float((stalled["excess_s"] * stalled["steps"]).sum()) / float(steps["steps"].sum())
    if lost_s < MATERIAL * Sample.of(steps["duration_s"]).median:
        return
    numbers, period = stalled["step"].to_list(), _period(stalled["step"].to_list(), max(stalled["steps"]))
    times = f"{len(numbers):,} times" if len(numbers) > 1 else "once"
    each = format_seconds(statistics.median(stalled["excess_s"] * stalled["steps"]))
    yield Finding(
        kind="periodic_stalls" if period else "stalls",
        message=f"Every {period} steps the job stalls for about {each}."
        if period
        else f"The job stalled {times}, for about {each}.",
        lost_s=lost_s,
        evidence=[f"Slow steps: {listed([str(number) for number in numbers])}."],
        remedy=f"Find what runs every {period} steps (checkpoints, evaluation, logging, garbage collection), and "
        f"run it less often or in the background{evidence.how('async_checkpoints')}."
        if period
        else "Look in the log at those steps for a checkpoint, an evaluation, a new epoch or slow storage.",
    )


def _period(numbers: list[int], interval: int) -> int | None:
    """Lines that follow each other are one long stall, whatever the `interval` of steps between them."""
    if len(numbers) < _LEAST_FOR_PERIOD:
        return None
    gap, count = Counter(later - earlier for earlier, later in pairwise(numbers)).most_common(1)[0]
    return gap if gap > interval and count >= max(2, 0.6 * (len(numbers) - 1)) else None
