"""Choosing a job's nodes among those that have room. Nodes fill the racks in order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

PLACEMENTS = ("packed", "spread", "random")


class Request(NamedTuple):
    placement: str
    gpus_by_node: Numbers  # What the job takes on each of its nodes. Only the last can be less than the first.
    nodes: tuple[int, ...]  # If the user chose them.
    seed: tuple[int, int]


def choose_nodes(request: Request, free_gpus: Numbers, nodes_per_rack: int) -> Numbers | None:
    """None if the job must wait. Chosen nodes are in ascending order, as Slurm hands them out."""
    if request.nodes:
        nodes = np.array(request.nodes)
        return nodes if (free_gpus[nodes] >= request.gpus_by_node).all() else None
    nodes, count = np.flatnonzero(free_gpus >= request.gpus_by_node[0]), len(request.gpus_by_node)
    if len(nodes) < count:
        return None
    rack = nodes // nodes_per_rack
    if request.placement == "packed":
        preferred = _packed(free_gpus[nodes], rack, count)
    elif request.placement == "spread":
        preferred = _spread(free_gpus[nodes], rack)
    else:
        # Drawn over all nodes, so that a job prefers the same ones under every scheduler.
        preferred = np.argsort(np.random.default_rng(request.seed).random(len(free_gpus))[nodes])
    return np.sort(nodes[preferred[:count]])


def _packed(free_gpus: Numbers, rack: Numbers, count: int) -> Numbers:
    """The tightest rack that holds the whole job, or else the roomiest racks; in them, the fullest nodes."""
    room = np.bincount(rack)[rack]
    return np.lexsort((free_gpus, rack, np.abs(room - count), room < count))


def _spread(free_gpus: Numbers, rack: Numbers) -> Numbers:
    """One node from each rack in turn, the roomiest racks and the emptiest nodes first."""
    by_rack = np.lexsort((-free_gpus, rack))
    turn = np.arange(len(rack)) - rack.searchsorted(rack)
    return by_rack[np.lexsort((rack, -np.bincount(rack)[rack], turn))]
