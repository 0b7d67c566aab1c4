"""One job, prepared for a scheduled replay."""

import dataclasses
from functools import cached_property

import numpy as np

from commtrace.replay.engine.board import Records
from commtrace.replay.engine.policy import Policy
from commtrace.replay.engine.release import awaited_with, movable_ops
from commtrace.replay.engine.run import run
from commtrace.replay.engine.state import NONE, TASK, WATCH
from commtrace.replay.workload import NO_TRANSFER, Floats, Indices, Timeline, Work, Workload


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    workload: Workload
    passes: int = 1  # Over the workload, one after another.

    @cached_property
    def unhindered(self) -> Timeline:
        """The replay with instant transfers."""
        return run(self.workload.without_communication())

    @cached_property
    def rank_gpus(self) -> Floats:
        """Per rank: the real GPUs that it stands for."""
        ranks = range(self.workload.graph.stream_rank.max(initial=-1) + 1)
        return np.array([len(self.workload.stands_for.get(rank, (rank,))) for rank in ranks], np.float64)

    @cached_property
    def _stream_compute_s(self) -> Floats:
        graph = self.workload.graph
        computes = np.array([activity.work == Work.COMPUTE for activity in graph.activities], np.bool_)[graph.activity]
        return np.bincount(graph.stream, self.workload.duration_s * computes, len(graph.stream_rank)).astype(np.float64)

    @cached_property
    def compute_gpu_s(self) -> float:
        """Per pass."""
        return float(self._stream_compute_s @ self.rank_gpus[self.workload.graph.stream_rank])

    @cached_property
    def route_wire_s(self) -> Floats:
        """Per route and pass."""
        transfers = self.workload.transfers
        return np.bincount(transfers.route, transfers.wire_s, len(self.workload.routes)).astype(np.float64)

    @cached_property
    def watches(self) -> Records:
        """For each rank, on its stream with the most compute."""
        graph = self.workload.graph
        streams, first_ops = np.unique(graph.stream, return_index=True)
        busiest_first = np.argsort(-self._stream_compute_s[streams], kind="stable")
        ranks, chosen = np.unique(graph.stream_rank[streams[busiest_first]], return_index=True)
        watches = np.zeros(len(ranks), WATCH)
        watches["first_op"], watches["gpus"] = first_ops[busiest_first[chosen]], self.rank_gpus[ranks]
        return watches

    @cached_property
    def sender_sets(self) -> Indices:
        """Per transfer: a number for the ranks that send it. Transfers with the same senders can take turns."""
        numbers: dict[frozenset[int], int] = {}
        of_route = [numbers.setdefault(frozenset(route.senders), len(numbers)) for route in self.workload.routes]
        return np.array(of_route, np.int32)[self.workload.transfers.route]

    @cached_property
    def transfer_stream(self) -> Indices:
        """Per transfer: the lowest of its members' streams."""
        graph = self.workload.graph
        members = np.flatnonzero(graph.transfer != NO_TRANSFER)
        stream = np.full(len(self.workload.transfers.route), len(graph.stream_rank), np.int32)
        np.minimum.at(stream, graph.transfer[members], graph.stream[members])
        return stream

    @cached_property
    def _need(self) -> tuple[Floats, Floats]:
        """Per transfer: its place in the order of need among those of its senders, and that as a share of one step."""
        workload, graph, free = self.workload, self.workload.graph, self.unhindered
        is_movable = movable_ops(workload)
        needed_s = np.append(np.where(is_movable, np.inf, free.start_s), np.inf)
        np.minimum.at(needed_s, graph.before, free.start_s[graph.after])
        transfer_needed_s = np.full(len(workload.transfers.route), np.inf)
        np.minimum.at(transfer_needed_s, graph.transfer[is_movable], needed_s[awaited_with(workload)[is_movable]])

        movable = np.flatnonzero(workload.transfers.movable)
        senders = self.sender_sets[movable]
        in_order = np.lexsort((-movable, -free.transfer_start_s[movable], transfer_needed_s[movable], senders))
        senders, counts = senders[in_order], np.bincount(senders)
        place, depth = np.zeros((2, len(transfer_needed_s)))
        place[movable[in_order]] = np.arange(len(movable)) - (np.cumsum(counts) - counts)[senders]
        depth[movable[in_order]] = place[movable[in_order]] * max(1, round(workload.steps)) / counts[senders] % 1
        return place, depth

    def chunk_counts(self, policy: Policy) -> Floats:
        transfers = self.workload.transfers
        whole = np.ceil(transfers.size_bytes / (policy.chunk_bytes or np.inf) - 1e-9)
        return np.where(transfers.movable, np.maximum(1, whole), 1)

    def tasks(self, policy: Policy) -> Records:
        """With its queues numbered from 0."""
        transfers, chunks = self.workload.transfers, self.chunk_counts(policy)
        tasks = np.zeros(len(chunks), TASK)
        queue = self.transfer_stream if policy.ordering == "recorded" else self.sender_sets
        tasks["queue"] = np.where(transfers.movable, queue, NONE)
        tasks["need"], tasks["depth"] = self._need
        tasks["size_bytes"], tasks["chunks"], tasks["chunk_share"] = transfers.size_bytes, chunks, 1.0
        if policy.chunk_bytes:
            tasks["chunk_share"][chunks > 1] = policy.chunk_bytes / transfers.size_bytes[chunks > 1]
        # Every chunk pays a collective's latency, and a merged transfer's is already that of all its calls.
        calls = 1 if transfers.calls is None else np.clip(transfers.calls, 1, chunks)
        tasks["chunk_latency_s"] = transfers.latency_s / calls
        return tasks
