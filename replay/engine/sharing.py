"""Max-min fair sharing of links."""

from typing import Any

import numpy as np

from commtrace.replay.engine.links import Links
from commtrace.replay.workload import Floats, Indices
from commtrace.runtime.jit import kernel

_TOLERANCE = 1e-12


@kernel
def share(links: Links, routes: Indices, speed: Floats, spare: Floats, demand: Floats) -> None:
    """Sets `speed`, from 0 to 1 of full speed, for the flows on `routes`. `spare` and `demand` are per-link scratch.

    Progressive filling: every flow's share of its fullest link rises alike until it runs at full speed or a link
    on its way is full.
    """
    peak = np.zeros(len(routes))
    for flow, route in enumerate(routes):
        speed[flow] = 0.0
        for i in range(links.first[route], links.first[route + 1]):
            peak[flow] = max(peak[flow], links.load[i])
            spare[links.link[i]], demand[links.link[i]] = 1.0, 0.0
    rising: Any = np.arange(len(routes))
    while len(rising):
        for flow in rising:
            for i in range(links.first[routes[flow]], links.first[routes[flow] + 1]):
                demand[links.link[i]] += links.load[i] / peak[flow]
        rise = np.inf
        for flow in rising:
            rise = min(rise, (1.0 - speed[flow]) * peak[flow])
            for i in range(links.first[routes[flow]], links.first[routes[flow] + 1]):
                rise = min(rise, spare[links.link[i]] / demand[links.link[i]])
        for flow in rising:
            speed[flow] += rise / peak[flow]
            for i in range(links.first[routes[flow]], links.first[routes[flow] + 1]):
                spare[links.link[i]] -= rise * links.load[i] / peak[flow]
                demand[links.link[i]] = 0.0
        kept = 0
        for flow in rising:
            free = speed[flow] < 1.0 - _TOLERANCE
            for i in range(links.first[routes[flow]], links.first[routes[flow] + 1]):
                free &= spare[links.link[i]] > _TOLERANCE
            if free:
                rising[kept] = flow
                kept += 1
        rising = rising[:kept]
