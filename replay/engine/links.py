"""Which links each route fills, as arrays for the kernels."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.replay.workload import Floats, Route

Unsigned = NDArray[np.uint32]  # An index that cannot be negative spares Numba a test at every use.
Loads = Mapping[Hashable, float]

FLAGGED_LINKS = 63  # As many as a signed word has bits for.


class Links(NamedTuple):
    """Route r fills `link[i]` to the share `load[i]` at full speed, for i from `first[r]` up to `first[r + 1]`."""

    first: Unsigned
    link: Unsigned
    load: Floats
    rate: Floats  # Per route: one GPU's rate at full speed, which is what fair sharing equalises.
    bits: NDArray[np.int64]  # Per route: `1 << link` for each of its links below FLAGGED_LINKS.
    links: int
    ports: int  # The links numbered below this are those that jobs can share.


def links_from(loads_by_route: Sequence[Loads], rates: Sequence[float], ports: Sequence[Hashable] = ()) -> Links:
    numbers = {name: number for number, name in enumerate(ports)}
    by_route = [[numbers.setdefault(name, len(numbers)) for name in loads] for loads in loads_by_route]
    return Links(
        np.cumsum([0, *map(len, loads_by_route)], dtype=np.uint32),
        np.array([link for own in by_route for link in own], np.uint32),
        np.array([load for loads in loads_by_route for load in loads.values()], np.float64),
        np.array(rates, np.float64),
        np.array([sum(1 << link for link in own if link < FLAGGED_LINKS) for own in by_route], np.int64),
        len(numbers),
        len(ports),
    )


def own_loads(routes: Sequence[Route]) -> list[Loads]:
    """A job alone: every rank has its scale-up link and its share of the node's NICs.

    A link that only one lane uses is never contended, and leaving it out lets the engine skip its transfers' events.
    """
    lanes: dict[Hashable, set[str | None]] = defaultdict(set)
    for route in routes:
        for rank in route.senders:
            lanes[rank, route.link].add(route.lane)
    contended = {name for name, users in lanes.items() if len(users) > 1 or None in users}
    return [
        {name: route.load for rank in route.senders if route.load and (name := (rank, route.link)) in contended}
        for route in routes
    ]


def own_links(routes: Sequence[Route]) -> Links:
    """Routes that come as a tuple are shared by many workloads, so their links are kept."""
    return _own_links(routes) if isinstance(routes, tuple) else _own_links.__wrapped__(routes)


@lru_cache(maxsize=2048)
def _own_links(routes: Sequence[Route]) -> Links:
    return links_from(own_loads(routes), [route.load for route in routes])
