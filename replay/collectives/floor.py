"""The time that physics allows: the bytes that must cross a link, at that link's sheet rate."""

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.between_sites import crossing_of
from commtrace.replay.collectives.placement import Placement
from commtrace.trace.operations import RING_PASSES, Op


def fastest_s(cluster: Cluster, op: Op, size_bytes: float, placement: Placement) -> float:
    """No algorithm can beat this, so a shorter logged time means a wrong fact or a call that had not finished.

    It grants the group all the NICs of its nodes, and switches that reduce. A link of unknown rate limits nothing.
    """
    if placement.ranks <= 1 or op in (Op.BARRIER, Op.OTHER):
        return 0.0
    floor_s = fastest_on_network_s(cluster, op, size_bytes, placement)
    if cluster.sites:
        floor_s = max(floor_s, crossing_of(cluster, op, size_bytes, placement).size_bytes / cluster.sites.bytes_per_s)
    if cluster.backend == "gloo" or not (scale_up := cluster.scale_up_bytes_per_s):
        return floor_s
    gpu_bytes_per_s = scale_up + (cluster.domain_bytes_per_s if placement.nodes > 1 else 0.0)
    return max(floor_s, size_bytes * _crossing(cluster, op, placement.ranks, placement.ranks) / gpu_bytes_per_s)


def fastest_on_network_s(cluster: Cluster, op: Op, size_bytes: float, placement: Placement) -> float:
    if placement.nodes == 1:
        return 0.0
    return size_bytes * _crossing(cluster, op, placement.ranks, placement.nodes) / cluster.domain_bytes_per_s


def _crossing(cluster: Cluster, op: Op, ranks: int, parts: int) -> float:
    """The share of the buffer that must enter or leave each of the equal `parts` of a group."""
    elsewhere = 1 - 1 / parts
    if op == Op.ALL_TO_ALL:
        return elsewhere * (ranks // parts)
    if op == Op.ALL_REDUCE:
        return 2 * elsewhere if cluster.backend == "gloo" else 1.0
    return elsewhere if op in RING_PASSES else 1.0
