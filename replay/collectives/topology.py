"""A cluster's network as tiers, from the GPUs that share a scale-up switch outward."""

import math
from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.cluster import Calibration, Cluster, Link
from commtrace.replay.collectives.constants import Tuning, fitted_constants, tuning_of

# NCCL's hop under LL, LL128 and Simple (src/graph/tuning.cc).
NVLINK_HOP_US, PCIE_HOP_US = (0.6, 1.9, 3.4), (1.0, 2.5, 5.7)
# An A100's NVLink and PCIe, for a cluster whose GPU is unknown.
_PLAIN_BYTES_PER_S = {"switch": 300e9, "mesh": 300e9, "pcie": 31e9}


class Tier(NamedTuple):
    link: Link
    gpus: float  # Consecutive ranks that reach each other without the tier above.
    bytes_per_s: float  # One GPU's share of it, one way, at the sheet rate.
    latency_s: float  # Of one hop across it.


class Topology(NamedTuple):
    domain: Tier  # A node, or a whole rack of NVLink.
    rack: Tier  # Under one leaf switch.
    spine: Tier


@lru_cache(maxsize=1024)
def topology_of(cluster: Cluster, tuning: Tuning | None = None) -> Topology:
    """No measured sweep tells a hop over the spine from one under a leaf, so both have the fabric's latency."""
    tuning, factors = tuning or tuning_of(cluster, fitted_constants()), cluster.calibration or Calibration()
    local_hop_s = (PCIE_HOP_US if cluster.scale_up == "pcie" else NVLINK_HOP_US)[0] * 1e-6 * tuning.node.hop_scale
    local_bytes_per_s = cluster.scale_up_bytes_per_s or _PLAIN_BYTES_PER_S[cluster.scale_up]
    hop_s = tuning.fabric.hop_us * 1e-6 * factors.network_latency
    nic_bytes_per_s = cluster.node_bytes_per_s / cluster.gpus_per_node
    rack_gpus = max(cluster.gpus_per_node * cluster.nodes_per_rack, cluster.domain_gpus)
    return Topology(
        Tier(Link.SCALE_UP, cluster.domain_gpus, local_bytes_per_s, local_hop_s * factors.scale_up_latency),
        Tier(Link.NETWORK, rack_gpus, nic_bytes_per_s, hop_s),
        Tier(Link.NETWORK, math.inf, nic_bytes_per_s / cluster.oversubscription, hop_s),
    )
