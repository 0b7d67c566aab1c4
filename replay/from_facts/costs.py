"""The times of a step's operations: kernels by the roofline, and transfers by the collective model."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives import Placement, collective_cost, placement_of
from commtrace.replay.constants import Constants
from commtrace.replay.from_facts.graph import BLOCKING, Slot
from commtrace.replay.offload import offload_s
from commtrace.replay.roofline import attention_s, kernels_s, rates_of, slowest_of
from commtrace.replay.workload import Floats, Link
from commtrace.trace.operations import Op, Role
from commtrace.training.demands import Closing, Pass, demands_of
from commtrace.training.flops import Kernels
from commtrace.training.job import Job
from commtrace.training.layout import Axis, Layout
from commtrace.training.traffic import Calls, pipeline_bytes


class Price(NamedTuple):
    """Of one cell of the table."""

    compute_s: float = 0.0
    latency_s: float = 0.0
    wire_s: float = 0.0
    size_bytes: float = 0.0
    calls: float = 0.0
    on_network: bool = False

    @property
    def comm_s(self) -> float:
        return self.latency_s + self.wire_s

    def hiding(self, hidden_s: float) -> "Price":
        """What is left once `hidden_s` of it has run beside compute."""
        left = 1 - hidden_s / self.comm_s
        return Price(self.compute_s, self.latency_s * left, self.wire_s * left, *self[3:])


_FREE = Price()


def cost_table(job: Job, cluster: Cluster, constants: Constants) -> Floats:
    """A Price for every (chunk, backward, slot). A stage's closing is in the backward pass of its first chunk."""
    pricer, demands, pp = _Pricer(job, cluster, constants), demands_of(job), job.layout.pp
    passes = [pricer.of_pass(pair[backward], backward) for pair in demands.passes for backward in (False, True)]
    table = np.zeros((job.chunks, 2, len(Slot), len(Price._fields)))
    table[:, :, : Slot.LATE_REDUCE] = _array(passes).reshape(len(demands.passes), 2, -1, len(_FREE))[
        demands.kind_of_chunk
    ]
    table[:pp, 1, Slot.LATE_REDUCE :] = _array([pricer.of_closing(part) for part in demands.closings])[
        demands.kind_of_stage
    ]
    if job.offload != "none":
        table[:pp, 0, Slot.STALL, 0] = [offload_s(job, stage, cluster) for stage in range(pp)]
    if pp > 1:
        hops = _array([[pricer.of_hop(placement) for placement in _hops(job.layout, cluster)]])[0]
        onward = np.arange(job.chunks) % pp
        table[:, 0, Slot.SEND], table[:, 1, Slot.SEND] = hops[onward], hops[onward - 1]
    return table


def _array(rows: list[list[Price]]) -> Floats:
    flat = chain.from_iterable(chain.from_iterable(rows))
    return np.fromiter(flat, np.float64).reshape(len(rows), -1, len(_FREE))


class _Pricer:
    def __init__(self, job: Job, cluster: Cluster, constants: Constants) -> None:
        assert cluster.gpu
        self.job, self.cluster, self.constants = job, cluster, constants
        self.rates = rates_of(cluster.gpu, job.precision, job.kernels, constants)
        self.slowest = slowest_of(job.layout.gpus, job.zero, constants)

    def of_pass(self, demand: Pass, backward: bool) -> list[Price]:
        """The slots up to REDUCE."""
        job, constants, kernels = self.job, self.constants, demand.kernels
        compute_s = self._kernels_s(kernels)
        tp, cp, ep = [self._price(demand.blocking.get(role)) for role in BLOCKING]
        tp_hidden = constants.tp_hidden if job.overlap_tp else constants.tp_backward_hidden * backward
        if hidden_s := min(tp_hidden * tp.comm_s, compute_s / 2):
            tp, compute_s = tp.hiding(hidden_s), compute_s + constants.overlap_slowdown * hidden_s
        # Each of a ring's rounds but one runs beside a round of attention.
        ring_s = attention_s(kernels, job.seq, self.rates, constants) * (1 - 1 / job.layout.cp) * (job.cp_comm == "p2p")
        if hidden_s := min(cp.comm_s, ring_s):
            cp, compute_s = cp.hiding(hidden_s), compute_s + constants.overlap_slowdown * hidden_s
        compute_s = max(compute_s, kernels.launches * constants.host_s - tp.comm_s - cp.comm_s - ep.comm_s)
        gather, reduce = self._price(demand.gathers), self._price(demand.reduces)
        beside_s = gather.comm_s * job.overlap_gather + reduce.comm_s * job.overlap_dp
        interference = Price(constants.overlap_slowdown * min(beside_s, compute_s))
        return [_FREE, gather, Price(compute_s), interference, tp, cp, ep, _FREE, reduce]

    def of_closing(self, demand: Closing) -> list[Price]:
        """The slots from LATE_REDUCE on."""
        optimizer = Price(self._kernels_s(demand.optimizer))
        return [self._price(demand.reduces), self._price(demand.tied_embedding), optimizer, self._price(demand.gathers)]

    def of_hop(self, placement: Placement) -> Price:
        size_bytes = pipeline_bytes(self.job)
        cost = collective_cost(self.cluster, Op.SEND_RECV, size_bytes, placement)
        return Price(0.0, cost.latency_s, cost.wire_s, size_bytes, 1, cost.link == Link.NETWORK)

    def _kernels_s(self, kernels: Kernels) -> float:
        return self.slowest * kernels_s(kernels, self.job.seq, self.job.kernels, self.rates, self.constants)

    def _price(self, rows: list[Calls] | None) -> Price:
        if not rows:
            return _FREE
        latency_s = wire_s = size_bytes = calls = 0.0
        on_network = False
        for row in rows:
            placement = _worst_placement(row.axis, row.role, self.job.layout.gpus, self.cluster)
            cost = collective_cost(self.cluster, row.op, row.size_bytes, placement)
            latency_s += row.calls * cost.latency_s
            wire_s += row.calls * cost.wire_s
            size_bytes += row.calls * row.size_bytes
            calls += row.calls
            on_network |= cost.link == Link.NETWORK
        return Price(0.0, latency_s, wire_s, size_bytes, calls, on_network)


def _widest(placements: Iterable[Placement]) -> Placement:
    return max(placements, key=lambda placement: (placement.nodes, placement.racks))


@lru_cache(maxsize=4096)
def _worst_placement(axis: Axis, role: Role, gpus: int, cluster: Cluster) -> Placement:
    """Where groups do not tile the nodes, the worst is the one on the first node boundary."""
    ranks = (0,) if role == Role.EMBEDDING else (0, min(cluster.domain_gpus, gpus) - 1)
    return _widest(placement_of(axis.group_of(rank), cluster) for rank in ranks)


@lru_cache(maxsize=1024)
def _hops(layout: Layout, cluster: Cluster) -> list[Placement]:
    """From each stage to the next, and from the last to the first: the worse of their first and last ranks' pairs."""
    firsts, ends = [layout.first_rank(stage) for stage in range(layout.pp)], (0, layout.axis(Role.PP).stride - 1)
    return [
        _widest(placement_of((sender + end, receiver + end), cluster) for end in ends)
        for sender, receiver in zip(firsts, firsts[1:] + firsts[:1], strict=True)
    ]
