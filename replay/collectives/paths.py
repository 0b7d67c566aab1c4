"""What the links offer one group under NCCL or RCCL: the rates that it really reaches, and its share of them."""

from typing import NamedTuple

from commtrace.hardware.cluster import Calibration, Cluster
from commtrace.replay.collectives.constants import Tuning
from commtrace.replay.collectives.placement import SMALLEST_NIC_GBPS, Placement
from commtrace.replay.collectives.topology import topology_of
from commtrace.runtime.units import BYTES_PER_S_PER_GBPS

UNCALIBRATED = Calibration()

_PCIE_4_GB_PER_S = 32
# Up to four cards share a CPU socket. Eight reach 0.40 of PCIe's rate (RTX PRO 6000) where two reach 0.65 (L40S).
_GPUS_PER_SOCKET, _TWO_SOCKET_SHARE = 4, 0.40 / 0.65
# A V100 of the hybrid cube-mesh has four neighbours, and NVIDIA's later boards without a switch hold four GPUs.
_VOLTA_NEIGHBOURS, _BOARD_NEIGHBOURS = 4, 3


class Paths(NamedTuple):
    """Rates are in bytes per second and per direction."""

    local: float  # One GPU's links to the members in its domain, at the sheet rate.
    local_peer: float  # The part of them that leads to one member.
    local_share: float  # `local` over all of the GPU's links.
    nics: float  # What the group gets of a domain's NICs.
    rails: float  # The part of that which the channels of a ring or tree can use.
    nic: float  # The part of it that one rank can use.
    uplink: float  # What the group gets of a rack's way out.
    hop_s: float  # Across the network, under LL.


def paths_of(cluster: Cluster, placement: Placement, tuning: Tuning) -> Paths:
    factors, fabric, gpu = cluster.calibration or UNCALIBRATED, tuning.fabric, cluster.gpu
    old_host = fabric.plug_in and gpu is not None and gpu.pcie_gb_per_s <= _PCIE_4_GB_PER_S
    efficiency = fabric.efficiency * (tuning.shared.old_host_share if old_host else 1) * factors.network_bandwidth
    domain, rack, spine = topology_of(cluster, tuning)
    node, per_gpu = cluster.node_bytes_per_s, rack.bytes_per_s
    inlet = min(inlet_bytes_per_s(cluster), fabric.node_ceiling_gb_per_s * 1e9 / cluster.gpus_per_node)
    share = per_gpu * domain.gpus * placement.nic_share
    nics = min(share, inlet * placement.ranks_per_node)
    rails = min(nics, max(node, per_gpu * tuning.shared.rack_nics))
    nic = min(nics, inlet, max(per_gpu, min(node, SMALLEST_NIC_GBPS * BYTES_PER_S_PER_GBPS)))
    uplink = spine.bytes_per_s * domain.gpus * placement.nic_share * placement.nodes / placement.racks
    sheet = domain.bytes_per_s
    local_share, peer_share = _local_shares(cluster, placement.ranks_per_node)
    return Paths(
        sheet * local_share * factors.scale_up_bandwidth,
        sheet * peer_share * factors.scale_up_bandwidth,
        local_share,
        nics * efficiency,
        rails * efficiency,
        nic * efficiency,
        uplink * efficiency if placement.racks > 1 and spine.bytes_per_s < rack.bytes_per_s else float("inf"),
        (spine if placement.racks > 1 else rack).latency_s,
    )


def inlet_bytes_per_s(cluster: Cluster) -> float:
    """The most that a GPU can take from NICs: its PCIe link, unless the node in which it is sold gives it more."""
    if (gpu := cluster.gpu) is None:
        return float("inf")
    return max(gpu.pcie_gb_per_s * 1e9, gpu.node_gbps * BYTES_PER_S_PER_GBPS / gpu.gpus_per_node)


def _local_shares(cluster: Cluster, members: int) -> tuple[float, float]:
    """Of a GPU's links: what leads to all the other members, and what to one of them."""
    if cluster.scale_up == "mesh":
        link = 1 / _mesh_neighbours(cluster)
        return min(1.0, link * max(1, members - 1)), link
    share = _TWO_SOCKET_SHARE if cluster.scale_up == "pcie" and members > _GPUS_PER_SOCKET else 1.0
    return share, share


def _mesh_neighbours(cluster: Cluster) -> int:
    """A mesh splits a GPU's links among its neighbours, whether or not they are in the group."""
    if cluster.gpu is None or cluster.gpu.scale_up != "mesh":
        return max(_BOARD_NEIGHBOURS, cluster.gpus_per_node - 1)
    return _VOLTA_NEIGHBOURS if cluster.gpu.generation == "volta" else max(1, cluster.gpu.gpus_per_node - 1)
