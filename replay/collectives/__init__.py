"""How long a collective takes on a cluster. Plain Python, so that pricing one needs no NumPy."""

from commtrace.replay.collectives.cost import Cost, collective_cost
from commtrace.replay.collectives.floor import fastest_s
from commtrace.replay.collectives.placement import Placement, placement_alone, placement_of

__all__ = ["Cost", "Placement", "collective_cost", "fastest_s", "placement_alone", "placement_of"]
