"""Where the collective model has no measurement to lean on."""

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.constants import fitted_constants, tuning_of
from commtrace.replay.collectives.paths import inlet_bytes_per_s
from commtrace.replay.collectives.placement import Placement
from commtrace.runtime.units import BYTES_PER_S_PER_GBPS
from commtrace.trace.operations import Op

_REMEDY = "`commtrace calibrate` fits the model to your own measurements."
_MEASURED_PCIE_GPUS = 2
_MEASURED_GLOO_GBPS = 1.6
_HUGE_RANKS = 1024


def caveats_of(cluster: Cluster, op: Op, placement: Placement) -> list[str]:
    """Reasons to doubt a time more than usual, as sentences."""
    lines = link_caveats(cluster, placement)
    if placement.ranks >= _HUGE_RANKS and op != Op.BARRIER and not cluster.calibration:
        lines.append("Measured collectives over a thousand ranks or more often took twice the model's time.")
    return lines


def link_caveats(cluster: Cluster, placement: Placement) -> list[str]:
    """Those that hold for every operation."""
    if cluster.calibration or placement.ranks <= 1:
        return []
    lines = [f"No measurement backs the model for {what}. {_REMEDY}" for what in _unmeasured(cluster, placement)]
    ceiling_gbps = tuning_of(cluster, fitted_constants()).fabric.node_ceiling_gb_per_s * 1e9 / BYTES_PER_S_PER_GBPS
    if placement.nodes > 1 and cluster.backend != "gloo" and cluster.node_gbps > ceiling_gbps:
        lines.append(
            f"The fabric {cluster.fabric} means TCP sockets, which are taken to carry at most {ceiling_gbps:g} of the "
            f"node's {cluster.node_gbps:g} Gb/s. Ethernet with RDMA is the fabric roce."
        )
    return lines


def is_capped_by_pcie(cluster: Cluster) -> bool:
    return cluster.node_bytes_per_s / cluster.gpus_per_node > inlet_bytes_per_s(cluster)


def pcie_limit(cluster: Cluster, placement: Placement) -> list[str]:
    if placement.nodes == 1 or not is_capped_by_pcie(cluster):
        return []
    usable_gbps = inlet_bytes_per_s(cluster) * cluster.gpus_per_node / BYTES_PER_S_PER_GBPS
    return [f"PCIe lets a node's GPUs use only {usable_gbps:,.0f} of its {cluster.node_gbps:,.0f} Gb/s."]


def _unmeasured(cluster: Cluster, placement: Placement) -> list[str]:
    constants, found = fitted_constants(), []
    if cluster.backend == "gloo":
        beyond = placement.nodes > 1 and (placement.ranks > 2 or cluster.node_gbps > _MEASURED_GLOO_GBPS)
        return [f"gloo across nodes beyond two ranks or {_MEASURED_GLOO_GBPS} Gb/s"] if beyond else []
    if cluster.scale_up == "pcie":
        found += ["more than two GPUs on PCIe"] if placement.ranks_per_node > _MEASURED_PCIE_GPUS else []
    elif cluster.gpu and cluster.gpu.generation not in constants.nodes:
        found.append(f"the links of {cluster.gpu.generation} GPUs")
    if placement.nodes > 1 and (cluster.fabric not in constants.fabrics or cluster.fabric == "ethernet"):
        found.append(f"the fabric {cluster.fabric}")
    if placement.racks > 1 and cluster.oversubscription > 1:
        found.append("an oversubscribed network")
    if placement.nodes > 1 and cluster.topology == "rail-only":
        found.append("a rail-only network")
    return [" or ".join(found)] if found else []
