"""The times of a step's operations: kernels by the roofline, and transfers by the collective model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives import Placement, collective_cost, placement_of
from commtrace.replay.constants import Constants
from commtrace.replay.from_facts.graph import BLOCKING, Slot
from commtrace.replay.roofline import attention_s, kernels_s, rates_of, slowest_of
from commtrace.replay.workload import Floats, Link
from commtrace.trace.operations import Op, Role
from commtrace.training import flops, traffic
from commtrace.training.flops import Kernels
from commtrace.training.job import Job
from commtrace.training.layout import Axis
from commtrace.training.traffic import Calls


class Price(NamedTuple):
    """Of one cell of the table."""

    compute_s: float = 0.0
    latency_s: float = 0.0
    wire_s: float = 0.0
    size_bytes: float = 0.0
    on_network: bool = False

    @property
    def comm_s(self) -> float:
        return self.latency_s + self.wire_s

    @property
    def link(self) -> Link:
        return Link.NETWORK if self.on_network else Link.SCALE_UP

    def hiding(self, hidden_s: float) -> "Price":
        """What is left once `hidden_s` of it has run beside compute."""
        left = 1 - hidden_s / self.comm_s if self.comm_s else 1
        return self._replace(latency_s=self.latency_s * left, wire_s=self.wire_s * left)


def cost_table(job: Job, cluster: Cluster, constants: Constants) -> Floats:
    """A Price for every (chunk, backward, slot)."""
    pricer, pp = _Pricer(job, cluster, constants), job.layout.pp
    table = np.zeros((job.chunks, 2, len(Slot), len(Price._fields)))
    # Most chunks and stages are alike, so each kind is priced once.
    first_alike: dict[tuple[object, ...], int] = {}
    for chunk, layers in enumerate(job.chunk_layers):
        kind = (layers, chunk == 0, chunk == job.chunks - 1, job.recomputed_share(chunk % pp))
        if (like := first_alike.setdefault(kind, chunk)) != chunk:
            table[chunk] = table[like]
            continue
        for backward in (False, True):
            for slot, price in pricer.of_pass(chunk, backward).items():
                table[chunk, int(backward), slot] = price
    for stage in range(pp):
        if (like := first_alike.setdefault((job.stage_params(stage),), stage)) != stage:
            table[stage, 1, Slot.LATE_REDUCE :] = table[like, 1, Slot.LATE_REDUCE :]
        else:
            table[stage, 1, Slot.LATE_REDUCE :] = pricer.of_closing(stage)
        if pp > 1:
            after = (stage + 1) % pp
            table[stage::pp, 0, Slot.SEND] = table[after::pp, 1, Slot.SEND] = pricer.of_hop(stage, after)
    return table


class _Pricer:
    def __init__(self, job: Job, cluster: Cluster, constants: Constants) -> None:
        assert cluster.gpu
        self.job, self.cluster, self.constants = job, cluster, constants
        self.rates = rates_of(cluster.gpu, job.precision, job.kernels, constants)
        self.layer = [flops.layer_kernels(job, backward) for backward in (False, True)]
        self.slowest = slowest_of(job.layout.gpus, constants)
        self.placements: dict[Axis, Placement] = {}

    def of_pass(self, chunk: int, backward: bool) -> dict[Slot, Price]:
        job, constants = self.job, self.constants
        kernels, params = self._pass_kernels(chunk, backward), job.chunk_params(chunk)
        compute_s, calls = self._kernels_s(kernels), traffic.pass_calls(job, chunk, backward)
        prices = {slot: self._price(row for row in calls if row.role == role) for role, slot in BLOCKING.items()}
        tp_hidden = constants.tp_hidden if job.overlap_tp else constants.tp_backward_hidden * backward
        can_hide_s = {
            Slot.TP: min(tp_hidden * prices[Slot.TP].comm_s, compute_s / 2),
            # Each of the ring's rounds but one runs beside a round of attention.
            Slot.CP: attention_s(kernels, job.seq, self.rates, constants) * (1 - 1 / job.layout.cp),
        }
        for slot, limit_s in can_hide_s.items():
            hidden_s = min(limit_s, prices[slot].comm_s)
            prices[slot] = prices[slot].hiding(hidden_s)
            compute_s += constants.overlap_slowdown * hidden_s
        launching_s = kernels.launches * constants.host_s
        compute_s = max(compute_s, launching_s - sum(price.comm_s for price in prices.values()))
        gather = self._price(traffic.weight_calls(job, params, backward) if job.zero == 3 or not backward else [])
        reduce = self._price(traffic.gradient_calls(job, params) if backward else [])
        beside_s = gather.comm_s * job.overlap_gather + reduce.comm_s * job.overlap_dp
        return prices | {
            Slot.COMPUTE: Price(compute_s),
            Slot.INTERFERENCE: Price(constants.overlap_slowdown * min(beside_s, compute_s)),
            Slot.GATHER: gather,
            Slot.REDUCE: reduce,
        }

    def of_closing(self, stage: int) -> list[Price]:
        """The slots from LATE_REDUCE on."""
        job, params = self.job, self.job.stage_params(stage)
        return [
            self._price(traffic.gradient_calls(job, params)),
            self._price(traffic.tied_embedding_calls(job)),
            Price(self._kernels_s(flops.optimizer_kernels(job, params))),
            self._price(traffic.weight_calls(job, params)),
        ]

    def of_hop(self, stage: int, other: int) -> Price:
        """The stages' last ranks are the first to have a node boundary between them."""
        layout = self.job.layout
        pair = [layout.first_rank(side + 1) - 1 for side in (stage, other)]
        size_bytes = traffic.pipeline_bytes(self.job)
        cost = collective_cost(self.cluster, Op.SEND_RECV, size_bytes, placement_of(pair, self.cluster))
        return Price(0.0, cost.latency_s, cost.wire_s, size_bytes, cost.link == Link.NETWORK)

    def _pass_kernels(self, chunk: int, backward: bool) -> Kernels:
        job, layers = self.job, self.job.chunk_layers[chunk]
        kernels = Kernels().plus(self.layer[backward], layers)
        if chunk == job.chunks - 1:
            kernels = kernels.plus(flops.output_kernels(job, backward))
        if backward:
            kernels = kernels.plus(self.layer[False], layers * job.recomputed_share(chunk % job.layout.pp))
            kernels = kernels.plus(flops.accumulation_kernels(job, job.chunk_params(chunk)))
        return kernels

    def _kernels_s(self, kernels: Kernels) -> float:
        return self.slowest * kernels_s(kernels, self.job.seq, self.job.kernels, self.rates, self.constants)

    def _price(self, calls: Iterable[Calls]) -> Price:
        latency_s = wire_s = size_bytes = 0.0
        on_network = False
        for row in calls:
            cost = collective_cost(self.cluster, row.op, row.size_bytes, self._placement(row.axis, row.role))
            latency_s += row.calls * cost.latency_s
            wire_s += row.calls * cost.wire_s
            size_bytes += row.calls * row.size_bytes
            on_network |= cost.link == Link.NETWORK
        return Price(0.0, latency_s, wire_s, size_bytes, on_network)

    def _placement(self, axis: Axis, role: Role) -> Placement:
        """That of the worst group: where groups do not tile the nodes, the one on the first node boundary."""
        if axis not in self.placements:
            boundary = min(self.cluster.domain_gpus, self.job.layout.gpus) - 1
            ranks = (0,) if role == Role.EMBEDDING else (0, boundary)
            groups = (placement_of(axis.group_of(rank), self.cluster) for rank in ranks)
            self.placements[axis] = max(groups, key=lambda placement: placement.nodes)
        return self.placements[axis]
