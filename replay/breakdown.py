"""Where a replayed step goes."""

from typing import NamedTuple

import numpy as np

from commtrace.replay.workload import Timeline, Work, Workload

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
