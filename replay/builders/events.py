"""Workloads built from what a run recorded: a profiler's kernels, or a log's timed collectives."""

import polars as pl

from commtrace.replay.builders.calls.builder import CallsBuilder
from commtrace.replay.builders.contract import Builder, Setup
from commtrace.replay.builders.timeline.builder import TimelineBuilder
from commtrace.replay.compute.constants import Constants
from commtrace.trace.facts import HARDWARE_FACTS
from commtrace.trace.model import Trace
from commtrace.trace.schema import Kind, Phase, Timing

__all__ = ["events_builder", "what_ifs_from_events"]


def _has_timed(trace: Trace, kind: Kind) -> bool:
    timed = (pl.col("kind") == kind) & pl.col("duration_ns").is_not_null() & (pl.col("timing") != Timing.BENCHMARK)
    timed &= pl.col("phase") == Phase.TRAINING
    return bool(trace.events.select(timed.any()).item())


def _has_timeline(trace: Trace) -> bool:
    return _has_timed(trace, Kind.COMPUTE) and trace.events["calls"].max() == 1


def what_ifs_from_events(trace: Trace) -> frozenset[str] | None:
    """The facts that can change without rebuilding the run from its facts; None if the events are no basis at all.

    Where some traffic had to be derived, as in a Megatron log, the events are only a part of the run.
    """
    if trace.events["calls_per_step"].is_not_null().any():
        return None
    if _has_timeline(trace):
        return frozenset((*HARDWARE_FACTS, "precision"))
    if _has_timed(trace, Kind.COMM):
        # In one stage's log the bubble looks like any other wait, but it does not grow with the batch.
        batch = ["global_batch"] if (trace.facts.pp or 1) == 1 else []
        return frozenset((*HARDWARE_FACTS, *batch, "comms_logger", "overlap_dp", "overlap_gather"))
    return None


def events_builder(trace: Trace, recorded: Setup, constants: Constants) -> Builder:
    return (TimelineBuilder if _has_timeline(trace) else CallsBuilder)(trace, recorded, constants)
