"""Where a group's ranks sit, as far as the cost of its collectives cares."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster

# The facts give no NIC count. A node with less than this per GPU is taken to have fewer NICs than GPUs.
SMALLEST_NIC_GBPS = 100


class Placement(NamedTuple):
    ranks: int
    nodes: int  # Scale-up domains, strictly: an NVL72 rack counts as one.
    racks: int
    nic_share: float  # Of one domain's NICs. The groups beside it, which run at the same time, use the rest.

    @property
    def ranks_per_node(self) -> int:
        return -(-self.ranks // self.nodes)


def placement_of(members: Sequence[int], cluster: Cluster) -> Placement:
    """One group of a job whose global ranks fill the nodes in order. A `range` of any length costs nothing.

    Each rank brings its own share of the NICs, so the domain with the fewest members sets the group's pace.
    """
    nodes, fewest = _spread(members, cluster.domain_gpus)
    racks, _ = _spread(members, max(cluster.gpus_per_node * cluster.nodes_per_rack, cluster.domain_gpus))
    return Placement(len(members), nodes, racks, fewest / cluster.domain_gpus)


def placement_alone(members: Sequence[int], cluster: Cluster) -> Placement:
    """A group that has its nodes to itself, as in a benchmark. It shares no NIC, but reaches only its own GPUs'."""
    placement = placement_of(members, cluster)
    one_nic = min(1.0, SMALLEST_NIC_GBPS / cluster.node_gbps) * cluster.gpus_per_node / cluster.domain_gpus
    return placement._replace(nic_share=max(placement.nic_share, one_nic))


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
