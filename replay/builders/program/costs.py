"""The times of a step's operations: kernels by the roofline, and transfers by the collective model."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster, Link
from commtrace.replay.builders.program.graph import Duty
from commtrace.replay.collectives import Cost as CallCost
from commtrace.replay.collectives import Placement, collective_cost, placement_of
from commtrace.replay.collectives.fan_out import fan_out_cost
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.offload import host_copy_s, offload_s
from commtrace.replay.compute.roofline import KernelTimes, beside_host_s, by_library, kernel_times, slowest_of
from commtrace.trace.operations import Op, Role
from commtrace.training.job import Job
from commtrace.training.mesh import Axis, Mesh
from commtrace.training.ops import Collective, Phase, merged
from commtrace.training.program import Chunk, Stage
from commtrace.training.schedules import Pass
from commtrace.training.units import Works


class Column(NamedTuple):
    """One kind of operation. Groups along different axes cross different links, so each has its own."""

    duty: Duty
    role: Role | None = None
    axis: Axis | None = None


class Cost(NamedTuple):
    """Of one cell of the table."""

    compute_s: float = 0.0
    latency_s: float = 0.0
    wire_s: float = 0.0
    size_bytes: float = 0.0
    calls: float = 0.0
    on_network: bool = False
    site_s: float = 0.0  # A part of `wire_s`.
    site_bytes: float = 0.0

    @classmethod
    def of(cls, cost: CallCost, size_bytes: float, calls: float = 1, skew: float = 1) -> "Cost":
        times_s, crossing = (calls * cost.latency_s, calls * cost.wire_s * skew), cost.crossing
        between_sites = calls * crossing.wire_s, calls * crossing.size_bytes
        return cls(0.0, *times_s, calls * size_bytes, calls, cost.link == Link.NETWORK, *between_sites)

    @property
    def comm_s(self) -> float:
        return self.latency_s + self.wire_s

    def plus(self, other: "Cost") -> "Cost":
        latency_s, wire_s = self.latency_s + other.latency_s, self.wire_s + other.wire_s
        size_bytes, calls = self.size_bytes + other.size_bytes, self.calls + other.calls
        between_sites = self.site_s + other.site_s, self.site_bytes + other.site_bytes
        return Cost(0.0, latency_s, wire_s, size_bytes, calls, self.on_network or other.on_network, *between_sites)

    def hiding(self, hidden_s: float) -> "Cost":
        """What is left once `hidden_s` of it has run beside compute."""
        left = max(0.0, 1 - hidden_s / self.comm_s)
        return Cost(self.compute_s, self.latency_s * left, self.wire_s * left, *self[3:])


# A judgement: the host's work for a collective, with its events and streams.
_LAUNCHES_PER_CALL = 3

Costs = dict[Column, Cost]
_COMPUTE, _INTERFERENCE = Column(Duty.COMPUTE), Column(Duty.INTERFERENCE)


class _Blocking(NamedTuple):
    """Of some work on a cluster."""

    costs: Costs
    hideable_s: Mapping[tuple[Column, str], float]  # By the kernels beside which it can run.


class Parts(NamedTuple):
    """Of a pass. The last two run beside the rest."""

    compute_s: float
    exposed: Costs
    host_s: float
    copy_s: float


class Pricer:
    def __init__(self, job: Job, cluster: Cluster, constants: Constants) -> None:
        self._job, self._cluster, self._constants = job, cluster, constants
        self._launch_s = by_library(constants.host_s, job.kernels) * (not job.kernels.are_graphed)
        self._gpus = min(job.mesh.gpus, cluster.domain_gpus)  # All that a group's placement asks of the job's size.
        self._slowest = slowest_of(job.mesh.gpus, job.sharding.meets_every_layer, constants)

    def of_pass(self, chunk: Chunk, kind: Pass) -> Costs:
        """Without its send."""
        slowdown, sharding, traffic, phases = (
            self._constants.overlap_slowdown,
            self._job.sharding,
            chunk.traffic,
            kind.phases,
        )
        compute_s, costs = self.alone(chunk, phases)
        if kind in (Pass.PAIRED_FORWARD, Pass.PAIRED_BACKWARD):
            compute_s += slowdown * self._hide_experts(costs, chunk)
        beside_s = once_s = 0.0
        forward, weight = Phase.FORWARD in phases, Phase.BACKWARD_WEIGHT in phases
        gathers = traffic.gathers if forward else traffic.regathers if Phase.BACKWARD_INPUT in phases else ()
        beside_s += self._add(costs, Duty.GATHER, gathers) * sharding.prefetches
        beside_s += self._add(costs, Duty.REDUCE, traffic.reductions if weight else ()) * sharding.overlap_dp
        if forward and sharding.gathers_beside_forward:
            once_s = self._add(costs, Duty.FIRST_GATHER, traffic.step_gathers)
        if weight and sharding.overlap_dp:
            once_s = self._add(costs, Duty.LAST_REDUCE, traffic.step_reductions)
        if once_s:
            costs[_INTERFERENCE] = Cost(slowdown * min(once_s, compute_s))
        costs[_COMPUTE] = Cost(compute_s + slowdown * min(beside_s, compute_s))
        return costs

    def of_stage(self, stage: Stage, chunks: Sequence[Chunk]) -> Costs:
        """What opens and closes its step."""
        sharding = self._job.sharding
        costs = {
            Column(Duty.STALL): Cost(offload_s(self._job, stage.units, self._cluster)),
            Column(Duty.DRAIN): Cost(),
            Column(Duty.NORM): Cost(),
            Column(Duty.OPTIMIZER): Cost(self._slowest * self._times(((stage.optimizer, 1),)).busy_s),
        }
        self._add(costs, Duty.MIRROR, stage.mirrored)
        if not sharding.overlap_dp:
            self._add(costs, Duty.LATE_REDUCE, (call for chunk in chunks for call in chunk.traffic.step_reductions))
        if not sharding.gathers_beside_forward:
            self._add(costs, Duty.LATE_GATHER, (call for chunk in chunks for call in chunk.traffic.step_gathers))
        return costs

    def of_send(self, size_bytes: int, placement: Placement) -> Cost:
        return Cost.of(collective_cost(self._cluster, Op.SEND_RECV, size_bytes, placement), size_bytes)

    def _times(self, works: Works) -> KernelTimes:
        assert self._cluster.gpu
        return kernel_times(works, self._cluster.gpu, self._job.kernels, self._constants)

    def alone(self, chunk: Chunk, phases: tuple[Phase, ...]) -> tuple[float, Costs]:
        """A pass's compute, with its waits for the host, and what stays exposed of the transfers that block it."""
        compute_s, costs, host_s, copy_s = self.parts(chunk, phases)
        exposed_s = sum(cost.comm_s for cost in costs.values())
        return max(beside_host_s(compute_s + exposed_s, host_s), copy_s) - exposed_s, costs

    def parts(self, chunk: Chunk, phases: tuple[Phase, ...]) -> Parts:
        job, constants, works = self._job, self._constants, sum((chunk.work[phase] for phase in phases), ())
        busy_s, attention_s, launches, copied_bytes = self._times(works)
        blocking = _blocking(_collectives(works), self._gpus, self._cluster)
        compute_s, costs = self._slowest * busy_s, dict(blocking.costs)
        tp_hidden = (
            constants.tp_hidden if job.overlap_tp else constants.tp_backward_hidden * (Phase.FORWARD not in phases)
        )
        # Each of a ring's rounds but one runs beside a round of attention.
        rooms = {"matmul": (tp_hidden, compute_s / 2), "attention": (1.0, attention_s * (1 - 1 / job.mesh.cp))}
        for (column, kernels), hideable_s in blocking.hideable_s.items():
            share, room_s = rooms[kernels]
            if hidden_s := min(share * hideable_s, room_s):
                costs[column] = costs[column].hiding(hidden_s)
                compute_s += constants.overlap_slowdown * hidden_s
        launches += _LAUNCHES_PER_CALL * sum(cost.calls for cost in costs.values())
        return Parts(compute_s, costs, launches * self._launch_s, host_copy_s(copied_bytes, self._cluster))

    def _hide_experts(self, costs: Costs, chunk: Chunk) -> float:
        """Takes a pair's share out of the expert traffic in `costs`, and gives how much that was."""
        pair = [self.alone(chunk, kind.phases) for kind in (Pass.FORWARD, Pass.BACKWARD)]
        traffic_s = sum(cost.comm_s for _, own in pair for column, cost in own.items() if column.role == Role.EP)
        share = (
            min(self._constants.pair_hidden, sum(compute_s for compute_s, _ in pair) / traffic_s) if traffic_s else 0.0
        )
        hidden_s = {column: share * cost.comm_s for column, cost in costs.items() if column.role == Role.EP}
        costs.update({column: costs[column].hiding(time_s) for column, time_s in hidden_s.items()})
        return sum(hidden_s.values())

    def _add(self, costs: Costs, duty: Duty, collectives: Iterable[Collective]) -> float:
        """Gives their time."""
        total_s = 0.0
        for collective in collectives:
            column, cost = (
                Column(duty, collective.role, collective.axis),
                _cost(collective, self._gpus, self._cluster),
            )
            costs[column] = costs[column].plus(cost) if column in costs else cost
            total_s += cost.comm_s
        return total_s


@lru_cache(maxsize=2**14)
def _collectives(works: Works) -> tuple[Collective, ...]:
    return merged(collective.times(count) for work, count in works for collective in work.collectives)


@lru_cache(maxsize=2**14)
def _blocking(collectives: tuple[Collective, ...], gpus: int, cluster: Cluster) -> _Blocking:
    costs: Costs = {}
    hideable_s: dict[tuple[Column, str], float] = {}
    for collective in collectives:
        column, cost = Column(Duty.BLOCKING, collective.role, collective.axis), _cost(collective, gpus, cluster)
        costs[column] = costs[column].plus(cost) if column in costs else cost
        if kernels := collective.hides_behind:
            hideable_s[column, kernels] = hideable_s.get((column, kernels), 0.0) + cost.comm_s
    return _Blocking(costs, hideable_s)


@lru_cache(maxsize=2**15)
def _cost(collective: Collective, gpus: int, cluster: Cluster) -> Cost:
    """The busiest rank sets the pace, but the bytes are the mean rank's."""
    placement, calls = _worst_placement(collective.axis, collective.role, gpus, cluster), collective.calls
    if collective.fan_out:
        cost = fan_out_cost(cluster, collective.fan_out, placement)
    else:
        cost = collective_cost(cluster, collective.op, collective.size_bytes, placement)
    return Cost.of(cost, collective.size_bytes, calls, collective.skew)


def _widest(placements: Iterable[Placement]) -> Placement:
    return max(placements, key=lambda placement: (placement.nodes, placement.racks))


@lru_cache(maxsize=4096)
def _worst_placement(axis: Axis, role: Role, gpus: int, cluster: Cluster) -> Placement:
    """Where groups do not tile the nodes, the worst is the one on the first node boundary."""
    ranks = (0,) if role in (Role.EMBEDDING, Role.PP) else (0, gpus - 1)
    return _widest(placement_of(axis.group_of(rank), cluster) for rank in ranks)


@lru_cache(maxsize=2**14)
def hop_between(mesh: Mesh, sender: int, receiver: int, cluster: Cluster) -> Placement:
    """Between two stages: the worse of their first and last ranks' pairs."""
    first, second = mesh.first_rank(sender), mesh.first_rank(receiver)
    return _widest(placement_of((first + end, second + end), cluster) for end in (0, mesh.axis(Role.PP).stride - 1))
