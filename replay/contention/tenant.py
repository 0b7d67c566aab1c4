"""A job of a jobs file, replayed for the shared cluster and ready to be placed on it."""

import dataclasses
from collections import Counter
from collections.abc import Hashable
from functools import cached_property

import msgspec
import numpy as np

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster import Cluster, cluster_of
from commtrace.replay.breakdown import busy_s
from commtrace.replay.collectives import collective_cost, placement_of
from commtrace.replay.contention.folding import unfolded, with_unrecorded_ranks
from commtrace.replay.contention.jobs_file import JobEntry, JobsFile
from commtrace.replay.contention.network import Usage, port_loads
from commtrace.replay.contention.placement import Numbers
from commtrace.replay.engine import run
from commtrace.replay.engine.job import Job
from commtrace.replay.engine.links import links_from, own_loads
from commtrace.replay.replayer import Replayer
from commtrace.replay.workload import NO_TRANSFER, Link, Work, Workload
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import BYTES_PER_S_PER_GBPS
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, Role

_LOGGER_ON = (
    "DeepSpeed's logger blocks every collective, so no scheduler can move one; for the run as it is launched without "
    "the logger, add what_if = { comms_logger = false }."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Tenant:
    entry: JobEntry
    workload: Workload
    gpus: int
    gpus_per_node: int
    usages: list[Usage]  # Per route.
    usd_per_gpu_hour: float | None = None
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @cached_property
    def job(self) -> Job:
        """A recording of several steps runs whole, as often as comes closest to the steps asked for."""
        return Job(self.workload, max(1, round(self.entry.steps / self.workload.steps)))

    @property
    def steps(self) -> float:
        return self.job.passes * self.workload.steps

    @cached_property
    def compute_s(self) -> float:
        """Per step, on the mean GPU."""
        return busy_s(self.job.unhindered, Work.COMPUTE, Work.COPY)

    @cached_property
    def gpus_by_node(self) -> Numbers:
        return np.bincount(np.arange(self.gpus) // self.gpus_per_node)

    @property
    def rates(self) -> list[float]:
        return [usage.gpu_share or 1.0 for usage in self.usages]

    def port_loads(self, nodes: Numbers, cluster: Cluster) -> list[dict[Hashable, float]]:
        node_of_rank, routes = nodes.repeat(self.gpus_by_node), self.workload.routes
        return [port_loads(route, use, node_of_rank, cluster) for route, use in zip(routes, self.usages, strict=True)]

    def alone_step_s(self, shared_loads: list[dict[Hashable, float]]) -> float:
        """On the same nodes, as recorded, with no other job."""
        routes = self.workload.routes
        loads = [{**own, **shared} for own, shared in zip(own_loads(routes), shared_loads, strict=True)]
        return run(self.workload, links_from(loads, self.rates)).step_s


def shared_cluster(file: JobsFile, catalog: Catalog) -> Cluster:
    return _with_plain_nodes(cluster_of(file.cluster.facts, catalog, file.cluster.calibration))


def _with_plain_nodes(cluster: Cluster) -> Cluster:
    if cluster.domain_gpus > cluster.gpus_per_node:
        raise InputError(
            f"the scale-up domain of {cluster.domain_gpus} GPUs spans nodes; describe a whole domain as one node, with "
            f"gpus_per_node = {cluster.domain_gpus} and the node_gbps of all its NICs"
        )
    return cluster


def tenant_of(entry: JobEntry, trace: Trace, file: JobsFile, catalog: Catalog, unfold: bool = False) -> Tenant:
    cluster = shared_cluster(file, catalog)
    gpus_per_node = entry.gpus_per_node or cluster.gpus_per_node
    if gpus_per_node > cluster.gpus_per_node:
        raise InputError(f"gpus_per_node = {gpus_per_node}, but a node has {cluster.gpus_per_node}; use fewer")
    node_gbps = cluster.node_gbps
    if cluster.gpu and gpus_per_node < cluster.gpus_per_node:  # A few GPUs reach the NICs no faster than their PCIe.
        node_gbps = min(node_gbps, gpus_per_node * cluster.gpu.pcie_gb_per_s * 1e9 / BYTES_PER_S_PER_GBPS)

    implied = {name: getattr(cluster, name) for name in ("gpus_per_node", "scale_up", "fabric", "node_gbps")}
    hardware = file.cluster.facts.forget("oversubscription").fill(Origin.ASSUMED, **implied)
    replayer = Replayer(trace, catalog, msgspec.structs.replace(file.cluster, facts=hardware))
    share = {"gpus_per_node": gpus_per_node, "node_gbps": node_gbps, "oversubscription": 1.0}
    replay = replayer.replay(entry.what_if.learn(Origin.ASSUMED, **share))
    facts, own_cluster = replay.setup.facts, _with_plain_nodes(replay.setup.cluster)
    if facts.gpus is None:
        raise InputError("the input does not say how many GPUs ran it; add assume = { gpus = ... }")

    workload = with_unrecorded_ranks(replay.forecast.workload, facts.gpus)
    if unfold and replay.forecast.workload.stands_for:
        workload = unfolded(workload)
    prediction, recorded = replayer.prediction_of(replay), replay.builder.name == "events"
    warnings = [*prediction.warnings, *([_LOGGER_ON] if facts.comms_logger else [])]
    return Tenant(
        entry,
        workload,
        facts.gpus,
        min(gpus_per_node, facts.gpus),
        usages_of(workload, own_cluster, node_gbps / cluster.node_gbps, recorded),
        prediction.usd_per_gpu_hour,
        tuple(replay.forecast.assumptions),
        tuple(warnings),
    )


def usages_of(workload: Workload, cluster: Cluster, nic_share: float = 1.0, recorded: bool = False) -> list[Usage]:
    """`cluster` is as the job sees it, with `nic_share` of a real node's NICs. Recorded times may hold waiting."""
    graph, transfers, count = workload.graph, workload.transfers, len(workload.routes)
    members = np.flatnonzero(graph.transfer != NO_TRANSFER)
    activity = np.zeros(count, np.int64)
    activity[transfers.route[graph.transfer[members]]] = graph.activity[members]
    calls, size_bytes, wire_s = (
        np.bincount(transfers.route, column, count).tolist()
        for column in (transfers.calls, transfers.size_bytes, transfers.wire_s)
    )
    usages = []
    for number, route in enumerate(workload.routes):
        op, placement, filled = graph.activities[activity[number]].op, placement_of(route.members, cluster), route.load
        if route.link == Link.SCALE_UP and placement.nodes > 1 and cluster.scale_up_bytes_per_s:
            filled *= min(1.0, cluster.scale_up_bytes_per_s / (cluster.node_bytes_per_s * placement.nic_share))
        if recorded and op and size_bytes[number] and wire_s[number]:
            needed_s = (
                calls[number] * collective_cost(cluster, op, size_bytes[number] / calls[number], placement).wire_s
            )
            filled *= min(1.0, needed_s / wire_s[number])
        usages.append(Usage(filled * nic_share / cluster.gpus_per_node, op == Op.ALL_TO_ALL or route.group == Role.EP))
    return usages


def check_placement(tenant: Tenant, cluster_nodes: int) -> None:
    nodes, needed = tenant.entry.nodes, len(tenant.gpus_by_node)
    need = f"its {tenant.gpus} GPUs at {tenant.gpus_per_node} a node need {needed} nodes"
    if needed > cluster_nodes:
        raise InputError(
            f"{need}, and the cluster has {cluster_nodes}; add nodes, or shrink it with what_if = {{ gpus = ... }}"
        )
    if nodes and len(nodes) != needed:
        raise InputError(f"nodes lists {len(nodes)}, but {need}; list that many, or set its gpus_per_node")
    if nodes and max(nodes) >= cluster_nodes:
        raise InputError(f"nodes names node {max(nodes)}, but the cluster's are 0 to {cluster_nodes - 1}")
    if repeated := [node for node, times in Counter(nodes).items() if times > 1]:
        raise InputError(f"nodes names node {repeated[0]} twice; name each once")
