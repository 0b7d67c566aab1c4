"""Leaves out the links that can decide nothing, so that an event's cost follows what is distinct."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from commtrace.replay.engine.links import Loads

_ROUNDING = 1e-12


def idle_links(loads_by_route: Sequence[Loads], ports: Collection[Any]) -> set[Hashable]:
    """The links for which some other port carries at least as much of every route. Of equal ports, the first stays."""
    columns: dict[Hashable, dict[int, float]] = defaultdict(dict)
    for route, loads in enumerate(loads_by_route):
        for link, load in loads.items():
            columns[link][route] = load

    def covers(port: Hashable, link: Hashable) -> bool:
        return all(columns[port].get(route, 0.0) >= load - _ROUNDING for route, load in columns[link].items())

    kept: dict[int, dict[Hashable, None]] = defaultdict(dict)  # Per route: its ports so far.
    idle: set[Hashable] = set()
    # The fullest first, so that a link meets every port that could cover it.
    fullest_first = sorted(ports, key=lambda port: (-round(sum(columns[port].values()), 9), port))
    for link in (*fullest_first, *(link for link in columns if link not in ports)):
        if any(covers(port, link) for port in kept[next(iter(columns[link]))]):
            idle.add(link)
        elif link in ports:
            for route in columns[link]:
                kept[route][link] = None
    return idle
