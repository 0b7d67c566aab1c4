"""Leaves out the shared links that can decide nothing, so that an event's cost follows what is distinct."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from commtrace.replay.engine.links import Loads


def deciding_ports(loads_by_route: Sequence[Loads], ports: Collection[Any]) -> list[Hashable]:
    """In sorted order. A port is left out if another carries at least as much of every route that uses it."""
    columns: dict[Hashable, dict[int, float]] = defaultdict(dict)
    for route, loads in enumerate(loads_by_route):
        for port, load in loads.items():
            if port in ports:
                columns[port][route] = load
    distinct = {tuple(columns[port].items()): port for port in sorted(ports, reverse=True)}
    by_route: dict[int, list[Any]] = defaultdict(list)
    for port in distinct.values():
        for route in columns[port]:
            by_route[route].append(port)

    def covered(port: Hashable) -> bool:
        own = columns[port]
        rivals = (columns[other] for other in by_route[next(iter(own))] if other != port)
        return any(all(rival.get(route, 0.0) >= load for route, load in own.items()) for rival in rivals)

    return sorted(port for port in distinct.values() if not covered(port))
