"""The time of one collective."""

from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.placement import Placement
from commtrace.replay.workload import Link
from commtrace.trace.operations import RING_PASSES, Op, bus_factor

_RING_EFFICIENCY = 0.8
_HOP_S = 3e-6


class Cost(NamedTuple):
    latency_s: float  # Paid whatever else is on the links.
    wire_s: float  # Stretches when the limiting link is shared.
    link: Link
    algorithm: str

    @property
    def time_s(self) -> float:
        return self.latency_s + self.wire_s


@lru_cache(maxsize=2**16)
def collective_cost(cluster: Cluster, op: Op, size_bytes: float, placement: Placement) -> Cost:
    """A ring over the slower of the two links. `size_bytes` is the whole buffer."""
    rates = {Link.SCALE_UP: cluster.scale_up_bytes_per_s or 300e9}
    if placement.nodes > 1:
        rates[Link.NETWORK] = cluster.node_bytes_per_s * placement.nic_share
    link = min(rates, key=rates.__getitem__)
    wire_s = size_bytes * bus_factor(op, placement.ranks) / (_RING_EFFICIENCY * rates[link])
    return Cost(RING_PASSES.get(op, 1) * (placement.ranks - 1) * _HOP_S, wire_s, link, "ring")
