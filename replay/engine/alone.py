"""One job under a scheduler, with no other on its links."""

import numpy as np

from commtrace.replay.engine.job import Job
from commtrace.replay.engine.policy import Policy
from commtrace.replay.engine.run import run
from commtrace.replay.workload import Timeline, Workload

_AS_RECORDED = ("recorded", None)


def effect_alone(workload: Workload, policy: Policy) -> tuple[str, int | None]:
    """The ordering and chunk size: all that is left of a policy with no other jobs to rank, exclude or yield to."""
    movable = workload.transfers.movable
    if not movable.any():
        return _AS_RECORDED
    chunk_bytes = policy.chunk_bytes
    splits = chunk_bytes is not None and workload.transfers.size_bytes[movable].max() > chunk_bytes
    ordering = policy.ordering
    if ordering == "ready" and _one_stream_per_queue(workload):
        ordering = "recorded"
    return ordering, chunk_bytes if splits else None


def _one_stream_per_queue(workload: Workload) -> bool:
    """Whether the streams already send in ready order, one at a time. Freeing a transfer moves its delay."""
    job, graph, movable = Job(workload), workload.graph, workload.transfers.movable
    is_movable = np.append(movable, False)[graph.transfer]
    queue = job.sender_sets[graph.transfer[is_movable]].astype(np.int64)
    pairs = np.unique(queue * len(graph.stream_rank) + graph.stream[is_movable])
    one_to_one = len(pairs) == len(np.unique(queue)) == len(np.unique(graph.stream[is_movable]))
    return one_to_one and not workload.delay_s[is_movable].any()


def run_alone(workload: Workload, policy: Policy) -> Timeline:
    if (policy.ordering, policy.chunk_bytes) == _AS_RECORDED or effect_alone(workload, policy) == _AS_RECORDED:
        return run(workload)
    from commtrace.replay.engine.simulation import Simulation

    within_job = Policy(policy.summary, ordering=policy.ordering, chunk_bytes=policy.chunk_bytes)
    simulation = Simulation([Job(workload)], within_job)
    simulation.start(0, [{}] * len(workload.routes), [route.load for route in workload.routes])
    while not simulation.advance():
        pass
    return simulation.timeline(0)
