"""Where a group's ranks sit, as far as the cost of its collectives cares."""

from collections.abc import Sequence
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster


class Placement(NamedTuple):
    ranks: int
    nodes: int  # Scale-up domains, strictly: an NVL72 rack counts as one.
    racks: int
    nic_share: float  # Of one domain's NICs. The groups beside it, which run at the same time, use the rest.

    @property
    def ranks_per_node(self) -> int:
        return -(-self.ranks // self.nodes)


def placement_of(members: Sequence[int], cluster: Cluster) -> Placement:
    """For global ranks that fill the nodes in order. A `range` of any length costs nothing."""
    nodes = _blocks_touched(members, cluster.domain_gpus)
    racks = _blocks_touched(members, max(cluster.gpus_per_node * cluster.nodes_per_rack, cluster.domain_gpus))
    return Placement(len(members), nodes, racks, min(1.0, -(-len(members) // nodes) / cluster.domain_gpus))


def _blocks_touched(members: Sequence[int], block: int) -> int:
    if isinstance(members, range):
        return min(len(members), members[-1] // block - members[0] // block + 1)
    return len({rank // block for rank in members})
