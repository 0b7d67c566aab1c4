"""The links that jobs share, and how much of each a route fills.

A node's NICs are one pool. A rack's uplink and downlink each carry its nodes' NIC bandwidth over the oversubscription.
A workload's wire times already hold the sharing of a node among the job's own groups, so each sending GPU counts for
its share of the pool; they hold no oversubscription, which is charged here.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from commtrace.hardware.cluster import Cluster
from commtrace.replay.contention.folding import real_groups
from commtrace.replay.contention.placement import Numbers
from commtrace.replay.workload import Floats, Route
from commtrace.trace.operations import Role

NIC, UPLINK, DOWNLINK = "nic", "uplink", "downlink"


class Port(NamedTuple):
    kind: str
    number: int  # Of the node, or the rack.

    @property
    def name(self) -> str:
        return f"node {self.number} NICs" if self.kind == NIC else f"rack {self.number} {self.kind}"

    def bytes_per_s(self, cluster: Cluster) -> float:
        return cluster.node_bytes_per_s * (1 if self.kind == NIC else _rack_nodes(cluster))


class Usage(NamedTuple):
    """How a route's groups use the network."""

    gpu_share: float  # Of a node's NICs, that one sending GPU fills at full speed.
    all_to_all: bool


def _rack_nodes(cluster: Cluster) -> float:
    """A rack's uplink, in nodes' worth of NICs."""
    return cluster.nodes_per_rack / cluster.oversubscription


def port_loads(route: Route, usage: Usage, node_of_rank: Numbers, cluster: Cluster) -> dict[Hashable, float]:
    """Empty for a route that stays inside nodes."""
    # A recorded group can name ranks beyond a job that a what-if has shrunk.
    nodes = node_of_rank[real_groups(route) % len(node_of_rank)]
    nodes = nodes[(nodes != nodes[:, :1]).any(axis=1)]
    if not nodes.size or not usage.gpu_share:
        return {}
    racks, beside = nodes // cluster.nodes_per_rack, _alike_in_row(nodes)
    sends = np.ones(nodes.shape)
    if route.group == Role.PP and len(route.senders) == 1 and len(route.members) == 2:
        sends[:, 1] = 0
    if usage.all_to_all:
        leaving = arriving = (nodes.shape[1] - _alike_in_row(racks)) / (nodes.shape[1] - beside)
    else:
        # A ring in rank order: each node's last member carries the node's traffic to the next node.
        leaving = sends * beside * (racks != np.roll(racks, -1, axis=1))
        arriving = np.roll(leaving, 1, axis=1)
    rack_share = usage.gpu_share / _rack_nodes(cluster)
    return (
        _summed(NIC, nodes, sends * usage.gpu_share)
        | _summed(UPLINK, racks, leaving * rack_share)
        | _summed(DOWNLINK, racks, arriving * rack_share)
    )


def _alike_in_row(values: Numbers) -> Numbers:
    """For each entry, how many in its row equal it."""
    keys = values + np.arange(len(values))[:, None] * (values.max() + 1)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse].reshape(values.shape)


def _summed(kind: str, numbers: Numbers, loads: Floats) -> dict[Hashable, float]:
    totals = np.bincount(numbers.ravel(), loads.ravel())
    return {Port(kind, number): float(totals[number]) for number in np.flatnonzero(totals).tolist()}
