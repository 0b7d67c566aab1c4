"""What a collective sends between data centres. Sites pass data on in a ring, so each link carries the same."""

from typing import NamedTuple

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.placement import Placement
from commtrace.trace.operations import RING_PASSES, Op, bus_factor


class Crossing(NamedTuple):
    """Of one group on one link, one way."""

    size_bytes: float = 0.0
    wire_s: float = 0.0
    latency_s: float = 0.0
    follows: bool = False  # It comes after the work inside each site, and not beside it.


def link_share(cluster: Cluster, placement: Placement) -> float:
    """The groups beside this one use the rest."""
    assert cluster.sites
    return min(1.0, placement.ranks / placement.sites / cluster.sites.senders)


def crossing_of(cluster: Cluster, op: Op, size_bytes: float, placement: Placement) -> Crossing:
    if not (sites := cluster.sites) or (count := placement.sites) == 1:
        return Crossing()
    op, size_bytes = (Op.ALL_REDUCE, 0) if op == Op.BARRIER else (op, size_bytes)
    # NCCL's own trees reduce within each site. Its rings pass the whole buffer round.
    follows = op == Op.ALL_REDUCE or (op in (Op.ALL_GATHER, Op.REDUCE_SCATTER) and sites.reduces_within)
    if op == Op.ALL_TO_ALL:
        share, hops = placement.ranks / count**2, 1
    elif follows:
        share, hops = bus_factor(op, count), RING_PASSES[op] * (count - 1)
    else:
        share, hops = bus_factor(op, placement.ranks), count if op in RING_PASSES else count - 1
    nics = cluster.node_bytes_per_s / cluster.gpus_per_node * placement.ranks / count
    rate = min(sites.bytes_per_s * link_share(cluster, placement), nics)
    return Crossing(size_bytes * share, size_bytes * share / rate, hops * sites.latency_s, follows)


def within_a_site(placement: Placement) -> Placement:
    ranks, nodes, racks = (-(-count // placement.sites) for count in placement[:3])
    return Placement(ranks, nodes, racks, placement.nic_share)
