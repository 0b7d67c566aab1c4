"""Where a replayed step goes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from commtrace.replay.workload import NO_TRANSFER, Timeline, Work, Workload
from commtrace.trace.exposure import exposure_of

_ROUNDING = 1e-9


class Breakdown(NamedTuple):
    """Means over the ranks, per step. They add up to the step."""

    compute_s: float
    exposed_comm_s: float  # What the step would lose if transfers were instant.
    bubble_s: float  # Waiting for other ranks' compute, as a pipeline does while it fills and drains.
    unexplained_s: float


def breakdown_of(timeline: Timeline, without_communication: Timeline) -> Breakdown:
    free = without_communication
    compute_s = busy_s(free, Work.COMPUTE, Work.COPY)
    occupied_s = busy_s(free, Work.COMPUTE, Work.COPY, Work.HOST) if _has_host_time(free.workload) else compute_s
    parts_s = (compute_s, timeline.step_s - free.step_s, free.step_s - occupied_s, occupied_s - compute_s)
    return Breakdown(*(part_s if part_s > _ROUNDING * timeline.step_s else 0.0 for part_s in parts_s))


def as_measured(timeline: Timeline, steps: int) -> Breakdown:
    """For a timeline of kernels: split as `analyze` splits the recording, by what each GPU runs at each moment."""
    graph = timeline.workload.graph
    meets, computes = graph.transfer != NO_TRANSFER, np.array([a.work == Work.COMPUTE for a in graph.activities])
    times_s = {"start_ns": timeline.start_s, "duration_ns": timeline.end_s - timeline.start_s}
    ops = pl.DataFrame({name: time_s * 1e9 for name, time_s in times_s.items()}).with_columns(rank=graph.rank)
    transfer_s = timeline.end_s[meets] - timeline.transfer_start_s[graph.transfer[meets]]
    comm = ops.filter(meets).with_columns(transfer_ns=transfer_s * 1e9)
    exposure = exposure_of(ops.filter(computes[graph.activity]).cast(pl.Int64), comm.cast(pl.Int64))
    totals_ns = (exposure.compute["own_ns"], exposure.comm["exposed_transfer_ns"], exposure.comm["exposed_wait_ns"])
    parts_s = np.array([total.sum() for total in totals_ns]) / 1e9 / ops["rank"].n_unique() / steps
    compute_s, comm_s, waiting_s = (parts_s * min(1.0, timeline.step_s / (parts_s.sum() or 1))).tolist()
    return Breakdown(compute_s, comm_s, waiting_s, max(0.0, timeline.step_s - compute_s - comm_s - waiting_s))


def _has_host_time(workload: Workload) -> bool:
    on_host = np.array([activity.work == Work.HOST for activity in workload.graph.activities])
    return bool(workload.delay_s.any() or workload.duration_s[on_host.take(workload.graph.activity)].any())


def busy_s(timeline: Timeline, *works: Work) -> float:
    """Per step, the mean rank's time with at least one operation of these kinds running. Delays count as the host's."""
    graph = timeline.workload.graph
    ops = np.flatnonzero(np.array([activity.work in works for activity in graph.activities]).take(graph.activity))
    start_s, end_s = timeline.start_s[ops], timeline.end_s[ops]
    if Work.HOST in works:
        start_s -= timeline.workload.delay_s[ops]
    ranks = graph.stream_rank[np.bincount(graph.stream[ops], minlength=len(graph.stream_rank)) > 0].tolist()
    if len(set(ranks)) < len(ranks):
        # Streams of one rank may overlap. Laying the ranks end to end lets one sweep take all their unions.
        offset_s = np.unique(graph.rank[ops], return_inverse=True)[1] * timeline.makespan_s
        order = np.argsort(start_s + offset_s, kind="stable")
        start_s, end_s = (start_s + offset_s)[order], np.maximum.accumulate((end_s + offset_s)[order])
        start_s[1:] = np.maximum(start_s[1:], end_s[:-1])
    return float(np.sum(end_s - start_s)) / len(set(graph.stream_rank.tolist())) / timeline.workload.steps
