"""How long a collective takes on a cluster."""

from commtrace.replay.collectives.cost import Cost, collective_cost
from commtrace.replay.collectives.placement import Placement, placement_of

__all__ = ["Cost", "Placement", "collective_cost", "placement_of"]
