"""Where a group's ranks sit, as far as the cost of its collectives cares."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.topology import topology_of

# The facts give no NIC count. A node with less than this per GPU is taken to have fewer NICs than GPUs.
SMALLEST_NIC_GBPS = 100


class Placement(NamedTuple):
    ranks: int
    nodes: int  # Scale-up domains, strictly: an NVL72 rack counts as one.
    racks: int
    nic_share: float  # Of one domain's NICs. The groups beside it, which run at the same time, use the rest.
    sites: int = 1

    @property
    def ranks_per_node(self) -> int:
        return -(-self.ranks // self.nodes)


def placement_of(members: Sequence[int], cluster: Cluster) -> Placement:
    """One group of a job whose global ranks fill the nodes in order. A `range` of any length costs nothing.

    Each rank brings its own share of the NICs, so the domain with the fewest members sets the group's pace.
    """
    domain, rack, _ = topology_of(cluster)
    by_size = domain.gpus > cluster.gpus_per_node and len(members) > 2
    nodes, fewest = (_packed if by_size else _spread)(members, int(domain.gpus))
    racks = nodes if by_size and rack.gpus == domain.gpus else _spread(members, int(rack.gpus))[0]
    sites = len(set(map(cluster.sites.site_of, members))) if cluster.sites else 1
    return Placement(len(members), max(nodes, sites), max(min(racks, nodes), sites), fewest / domain.gpus, sites)


def placement_alone(members: Sequence[int], cluster: Cluster) -> Placement:
    """A group that has its nodes to itself, as in a benchmark. It shares no NIC, but reaches only its own GPUs'."""
    placement = placement_of(members, cluster)
    one_nic = min(1.0, SMALLEST_NIC_GBPS / cluster.node_gbps) * cluster.gpus_per_node / cluster.domain_gpus
    return placement._replace(nic_share=max(placement.nic_share, one_nic))


def _packed(members: Sequence[int], block: int) -> tuple[int, int]:
    """As `_spread`, for domains of many nodes. A job takes about as many GPUs from each, so only sizes count."""
    ends = (members[0], members[-1]) if isinstance(members, range) else members
    stride = (max(ends) - min(ends)) / (len(members) - 1)
    blocks = min(len(members), math.ceil(len(members) * stride / block - 1e-9))
    return blocks, len(members) // blocks


def _spread(members: Sequence[int], block: int) -> tuple[int, int]:
    """How many blocks of consecutive ranks hold a member, and the fewest members in one of them."""
    if not isinstance(members, range) or members.step < 0:
        counts = Counter(rank // block for rank in members)
        return len(counts), min(counts.values())
    first, last, step = members[0], members[-1], members.step
    blocks = min(len(members), last // block - first // block + 1)
    if blocks == 1:
        return 1, len(members)
    fewest = 1 + min(block - 1 - first % block, last % block) // step
    # Between the two ends, the blocks are full and differ by one member at most.
    at_ends = 2 + (block - 1 - first % block) // step + last % block // step
    return blocks, min(fewest, (len(members) - at_ends) // (blocks - 2)) if blocks > 2 else fewest
