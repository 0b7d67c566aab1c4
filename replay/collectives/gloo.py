"""Gloo: PyTorch's collectives on the CPU, over one TCP socket for each pair of ranks."""

from commtrace.hardware.cluster import Cluster, Link
from commtrace.replay.collectives.constants import Tuning
from commtrace.replay.collectives.option import Option
from commtrace.replay.collectives.paths import UNCALIBRATED
from commtrace.replay.collectives.placement import Placement
from commtrace.trace.operations import RING_PASSES, Op, bus_factor


def gloo_options(cluster: Cluster, op: Op, placement: Placement, tuning: Tuning) -> list[Option]:
    """Gloo has one algorithm for each operation, and runs a reduce-scatter as an all-reduce of the whole buffer."""
    op = Op.ALL_REDUCE if op == Op.REDUCE_SCATTER else op
    gloo, factors, ranks = tuning.gloo, cluster.calibration or UNCALIBRATED, placement.ranks
    on_ring = op in (Op.ALL_REDUCE, Op.ALL_GATHER)
    latency_s = (RING_PASSES[op] * (ranks - 1) if on_ring else 1) * gloo.step_us * 1e-6
    local = bus_factor(op, ranks) / (gloo.socket_gb_per_s * 1e9 * factors.scale_up_bandwidth)
    algorithm = "ring" if on_ring else "direct"
    if placement.nodes == 1:
        return [Option(algorithm, None, Link.SCALE_UP, latency_s * factors.scale_up_latency, local, 1.0)]
    share = gloo.efficiency * (gloo.one_way_share if op in (Op.ALL_GATHER, Op.ALL_TO_ALL) else 1)
    network = _network_s_per_byte(cluster, op, placement) / share
    s_per_byte = (local + network) / factors.network_bandwidth
    return [Option(algorithm, None, Link.NETWORK, latency_s * factors.network_latency, s_per_byte, 1.0)]


def _network_s_per_byte(cluster: Cluster, op: Op, placement: Placement) -> float:
    """At the sheet rate, on the node's NICs or the rack's uplink."""

    def leaving(blocks: int) -> float:
        if op == Op.ALL_TO_ALL:
            return placement.ranks / blocks * (1 - 1 / blocks)
        return bus_factor(op, placement.ranks) if blocks > 1 else 0.0

    nics = cluster.domain_bytes_per_s * placement.nic_share
    uplink = nics * placement.nodes / placement.racks / cluster.oversubscription
    return max(leaving(placement.nodes) / nics, leaving(placement.racks) / uplink)
