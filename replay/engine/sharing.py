"""Max-min fair sharing of links."""

import numpy as np

from commtrace.replay.engine.board import Records
from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel, int64
from commtrace.replay.engine.links import FLAGGED_LINKS, Links
from commtrace.replay.workload import Indices

_TOLERANCE = 1e-12

# A transfer, or its current chunk, on its way. Only a scheduled replay uses the fields from `job` on.
FLOW = np.dtype(
    [
        ("left_s", "f8"),  # At full speed.
        ("speed", "f8"),  # From 0 to 1 of full speed.
        ("transfer", "i8"),
        ("route", "u4"),
        ("job", "u4"),
        ("queue", "i8"),
        ("stage", "i8"),
        ("next", "i8"),  # The same job's next flow.
        ("rest_s", "f8"),  # Wire time of the chunks yet to begin.
        ("on_wire_s", "f8"),  # When its latency has passed.
    ]
)
CAPACITY = np.dtype([("spare", "f8"), ("demand", "f8")])


@inlined_kernel
def take_all(links: Links, route: int, capacity: Records, full: int) -> tuple[float, int]:
    """`share` for one flow, which is the usual case under priorities. Gives its speed, and the new `full`.

    `full` flags links known to have nothing left, as in `Links.bits`. Most flows meet one, and are done at once.
    """
    if links.bits[route] & full:
        return 0.0, full
    speed = 1.0
    for i in range(links.first[route], links.first[route + 1]):
        speed = min(speed, capacity[links.link[i]]["spare"] / links.load[i])
    for i in range(links.first[route], links.first[route + 1]):
        link = int64(links.link[i])
        spare = capacity[link]["spare"] - speed * links.load[i]
        capacity[link]["spare"] = spare if spare > _TOLERANCE else 0.0
        full |= 1 << link if spare <= _TOLERANCE and link < FLAGGED_LINKS else 0
    return speed, full


@bare_kernel
def share(links: Links, flows: Records, rising: Indices, capacity: Records) -> None:
    """Sets the speeds of the flows listed in `rising`, which it overwrites, and takes them from each link's `spare`.

    Progressive filling: every sending GPU's rate rises alike until its flow runs at full speed or a link on its way
    is full.
    """
    count = len(rising)
    for flow in rising:
        flows[flow]["speed"] = 0.0
    while count:
        for flow in rising[:count]:
            route = flows[flow]["route"]
            for i in range(links.first[route], links.first[route + 1]):
                capacity[links.link[i]]["demand"] += links.load[i] / links.rate[route]
        rise = np.inf
        for flow in rising[:count]:
            route = flows[flow]["route"]
            rise = min(rise, (1.0 - flows[flow]["speed"]) * links.rate[route])
            for i in range(links.first[route], links.first[route + 1]):
                rise = min(rise, capacity[links.link[i]]["spare"] / capacity[links.link[i]]["demand"])
        for flow in rising[:count]:
            route = flows[flow]["route"]
            flows[flow]["speed"] += rise / links.rate[route]
            for i in range(links.first[route], links.first[route + 1]):
                link = capacity[links.link[i]]
                spare = link["spare"] - rise * link["demand"]
                link["spare"], link["demand"] = spare if spare > _TOLERANCE else 0.0, 0.0
        kept = 0
        for flow in rising[:count]:
            route, free = flows[flow]["route"], flows[flow]["speed"] < 1.0 - _TOLERANCE
            for i in range(links.first[route], links.first[route + 1]):
                free &= capacity[links.link[i]]["spare"] > 0
            if free:
                rising[kept], kept = flow, kept + 1
        count = kept


@inlined_kernel
def share_all(links: Links, flows: Records, rising: Indices, capacity: Records) -> None:
    """`share` among all `flows` on empty links. Within one job they seldom meet, and then none needs slowing."""
    crowded = False
    for flow in flows:
        for i in range(links.first[flow["route"]], links.first[flow["route"] + 1]):
            capacity[links.link[i]]["demand"] += links.load[i]
            crowded |= capacity[links.link[i]]["demand"] > 1.0
    for index, flow in enumerate(flows):
        rising[index], flow["speed"] = index, 1.0
        for i in range(links.first[flow["route"]], links.first[flow["route"] + 1]):
            capacity[links.link[i]]["spare"], capacity[links.link[i]]["demand"] = 1.0, 0.0
    if crowded:
        share(links, flows, rising[: len(flows)], capacity)
