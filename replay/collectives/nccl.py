"""The algorithms and protocols among which NCCL and RCCL choose.

Which of them are allowed, their hop counts and the latency table follow NVIDIA/nccl 2.27.7, src/graph/tuning.cc.
NCCL uses that table only to rank its options, so the constants scale it to measured times.
"""

from typing import NamedTuple

from commtrace.hardware.cluster import Cluster, Link
from commtrace.replay.collectives.constants import Tuning
from commtrace.replay.collectives.option import Option, blend
from commtrace.replay.collectives.paths import UNCALIBRATED, paths_of
from commtrace.replay.collectives.placement import Placement
from commtrace.replay.collectives.topology import NVLINK_HOP_US, PCIE_HOP_US
from commtrace.trace.operations import RING_PASSES, Op, bus_factor

# Microseconds under LL, LL128 and Simple.
_BASE_US = (6.6, 14.0, 8.4)
_LL128_NETWORK_HOPS = 4.0 / 2.7
# LL sends 4 bytes of data in 8, and LL128 120 in 128.
_LL_SHARE, _LL128_SHARE = 4 / 8, 120 / 128
_PAT_SHARE, _PAT_RANK_S = 0.75, 2.8e-6


class _Protocol(NamedTuple):
    """LL and LL128 send flags inside the data, which saves a fence at each hop and costs bandwidth."""

    name: str
    launch_s: float
    local_hop_s: float
    network_hop_s: float
    local_bytes_per_s: float
    network_share: float


def nccl_options(cluster: Cluster, op: Op, placement: Placement, tuning: Tuning) -> list[Option]:
    group = _Group(cluster, placement, tuning)
    if op == Op.SEND_RECV:
        return [group.send()]
    if op in (Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER):
        return [group.exchange(op)]
    options = [group.ring(op, protocol) for protocol in group.protocols]
    if op == Op.ALL_REDUCE and placement.nodes > 1:
        options += map(group.tree, group.protocols)
    if op == Op.ALL_REDUCE and cluster.scale_up == "switch" and tuning.node.nvls_efficiency and group.local > 2:
        options.append(group.nvls())
    if op in (Op.ALL_GATHER, Op.REDUCE_SCATTER) and group.local == 1:
        options.append(group.pat())
    return options


class _Group:
    """Each algorithm counts its hops, and the seconds that one byte of the buffer keeps each link busy."""

    def __init__(self, cluster: Cluster, placement: Placement, tuning: Tuning) -> None:
        self.cluster, self.factors = cluster, cluster.calibration or UNCALIBRATED
        self.node, self.fabric, self.shared = tuning.node, tuning.fabric, tuning.shared
        self.ranks, self.nodes, self.racks = placement.ranks, placement.nodes, placement.racks
        self.local, self.depth = placement.ranks_per_node, (placement.nodes - 1).bit_length()
        self.paths = paths_of(cluster, placement, tuning)
        self.protocols = self._protocols()

    def ring(self, op: Op, protocol: _Protocol) -> Option:
        """Also the chain of a broadcast or reduce. Ranks in order cross each node's and each rack's edge once."""
        passes, sent, paths = RING_PASSES.get(op, 1), bus_factor(op, self.ranks), self.paths
        copied = self._copy_steps() / self.ranks if op in RING_PASSES else 0.0
        if self.nodes == 1:
            latency_s = protocol.launch_s + passes * (self.ranks - 1) * protocol.local_hop_s
            return self._option("ring", protocol, latency_s, (sent + copied) / protocol.local_bytes_per_s)
        network_hop_s = protocol.network_hop_s * self.factors.network_ring_latency
        local_hop_s = max(protocol.local_hop_s, self.shared.relay_hops * network_hop_s)
        pass_s = (self.ranks - self.nodes) * local_hop_s + (self.nodes - 1) * network_hop_s
        # Each GPU is the way out of the node for its share of the channels, which then skip its scale-up link.
        local = sent * (1 - 1 / self.local) / protocol.local_bytes_per_s
        network = sent / min(paths.rails * protocol.network_share, paths.uplink)
        overlap = self.shared.ring_overlap * self.factors.network_ring_overlap
        return self._option("ring", protocol, protocol.launch_s + passes * pass_s, local, network, overlap)

    def tree(self, protocol: _Protocol) -> Option:
        """A chain inside each node, and a double binary tree between the nodes: up, and then down."""
        way_s = (self.local - 1) * protocol.local_hop_s + self.depth * protocol.network_hop_s
        local = 2 * (1 - 1 / self.local) / protocol.local_bytes_per_s
        network = self._tree_s_per_byte(protocol)
        return self._option("tree", protocol, protocol.launch_s + 2 * way_s, local, network, self.shared.tree_overlap)

    def nvls(self) -> Option:
        """The switch reduces, so a GPU sends its buffer once, and then its own shard of the result."""
        simple, shared = self.protocols[-1], self.shared
        rate = self.paths.local * self.node.nvls_efficiency * self.factors.nvls_bandwidth
        if self.local > max(self.cluster.gpus_per_node, 8):
            rate *= shared.rack_nvls_share
        local = (1 + 1 / self.local) / rate
        switch_s = self.node.nvls_us * 1e-6 * self.factors.scale_up_latency
        latency_s = simple.launch_s + switch_s + 2 * self.depth * simple.network_hop_s
        if self.nodes == 1:
            return self._option("NVLS", simple, latency_s, local)
        return self._option("NVLS tree", simple, latency_s, local, self._tree_s_per_byte(simple), shared.tree_overlap)

    def pat(self) -> Option:
        """Parallel aggregated trees: the ring's bytes in a logarithmic number of hops."""
        simple, paths = self.protocols[-1], self.paths
        latency_s = simple.launch_s + self.depth * simple.network_hop_s + self.ranks * _PAT_RANK_S
        network = (1 - 1 / self.ranks) / min(paths.rails * _PAT_SHARE, paths.uplink * self.racks / self.nodes)
        return self._option("PAT", simple, latency_s, 0.0, network, self.shared.ring_overlap)

    def exchange(self, op: Op) -> Option:
        """A message of its own for every peer: from all ranks in an all-to-all, or else to or from one root."""
        shared, paths, remote = self.shared, self.paths, self.ranks - self.local
        local = (self.local - 1 + self._copy_steps()) / self.ranks / self._direct_bytes_per_s(paths.local)
        if self.nodes == 1:
            return self._direct(0.0, local)
        senders = self.local if op == Op.ALL_TO_ALL else 1
        nics = min(paths.nics / senders, paths.nic) * self.fabric.direct_share * self.factors.network_direct_bandwidth
        network = remote / self.ranks / min(nics, remote * self._peer_bytes_per_s())
        if self.cluster.topology == "rail-only":  # What is for another rail first goes to that rail's GPU.
            network += remote / self.ranks * (1 - 1 / self.local) / self._direct_bytes_per_s(paths.local)
        leaving_rack = (1 - 1 / self.racks) * (self.ranks / self.racks if op == Op.ALL_TO_ALL else 1)
        hops = 1 + shared.message_hops * (remote - 1)
        return self._direct(hops, local, max(network, leaving_rack / paths.uplink))

    def send(self) -> Option:
        """Between two ranks, or from each rank of a larger group to the next."""
        if self.nodes == 1:
            return self._direct(0.0, 1 / self._direct_bytes_per_s(self.paths.local_peer))
        local = 1 / self._direct_bytes_per_s(self.paths.local_peer) if self.local > 1 else 0.0
        return self._direct(1.0, local, 1 / min(self.paths.nic, self._peer_bytes_per_s(), self.paths.uplink))

    def _protocols(self) -> list[_Protocol]:
        """Those allowed, with Simple last."""
        node, shared, factors, pcie = self.node, self.shared, self.factors, self.cluster.scale_up == "pcie"
        launch_s = node.launch_us * 1e-6 * factors.launch_latency / _BASE_US[0]
        hop_us, scale = PCIE_HOP_US if pcie else NVLINK_HOP_US, 1e-6 * factors.scale_up_latency
        rate, hop_s = self.paths.local * node.ring_efficiency, self.paths.hop_s
        simple_hops = 1 + self.fabric.fence_us / self.fabric.hop_us
        rows = (
            ("LL", node.hop_scale, 1.0, _LL_SHARE, shared.network_ll_share),
            ("LL128", node.hop_scale, _LL128_NETWORK_HOPS, _LL128_SHARE, self.fabric.ll128_share),
            ("Simple", node.simple_hop_scale, simple_hops, 1.0, 1.0),
        )
        has_ll128 = not pcie and (self.nodes == 1 or self.fabric.ll128_share > 0)
        return [
            _Protocol(name, launch_s * base, local_us * hop_scale * scale, hops * hop_s, rate * share, network_share)
            for (name, hop_scale, hops, share, network_share), base, local_us in zip(
                rows, _BASE_US, hop_us, strict=True
            )
            if has_ll128 or name != "LL128"
        ]

    def _tree_s_per_byte(self, protocol: _Protocol) -> float:
        """Two nodes exchange the buffer once. Among more, a node sends it up and down, and a rack twice that."""
        deep_share = self.shared.deep_tree_share * self.factors.network_tree_bandwidth
        share = protocol.network_share * (deep_share if self.nodes > 2 else 1)
        sent = min(2.0, self.nodes / 2)
        return sent / min(self.paths.rails * share, self.paths.uplink / min(2.0, self.nodes / self.racks))

    def _copy_steps(self) -> float:
        """The copy is no slower where a mesh gives the group only some of its links."""
        return self.node.copy_steps * self.paths.local_share

    def _direct_bytes_per_s(self, sheet_bytes_per_s: float) -> float:
        return sheet_bytes_per_s * self.node.direct_efficiency * self.factors.scale_up_direct_bandwidth

    def _peer_bytes_per_s(self) -> float:
        return self.shared.peer_gb_per_s * 1e9 * self.factors.network_peer_bandwidth

    def _direct(self, network_hops: float, local: float, network: float = 0.0) -> Option:
        simple = self.protocols[-1]
        latency_s = simple.launch_s + network_hops * simple.network_hop_s
        return self._option("direct", simple, latency_s, local, network, self.shared.direct_overlap)

    def _option(
        self, name: str, protocol: _Protocol, latency_s: float, local: float, network: float = 0.0, overlap: float = 1.0
    ) -> Option:
        if not network:
            return Option(name, protocol.name, Link.SCALE_UP, latency_s, local, self.shared.node_overlap)
        link = Link.NETWORK if network >= local else Link.SCALE_UP
        return Option(name, protocol.name, link, latency_s, blend(local, network, self.shared.link_overlap), overlap)
