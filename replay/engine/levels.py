"""Max-min fair rates that follow each change locally, after Charny, Clark and Jain, ICC 1995.

A link's level is the rate at which its flows fill it, given what their other links allow them. A flow runs at the
lowest level on its way. Updating one level at a time ends at the max-min rates, and stops where nothing changes.
"""

from typing import NamedTuple

import numpy as np

from commtrace.replay.engine.compiling import bare_kernel, inlined_kernel, int64
from commtrace.replay.engine.links import Links
from commtrace.replay.workload import Flags, Floats, Indices

_TOLERANCE = 1e-12
_FRONT, _BACK, _MOVED = range(3)


class Levels(NamedTuple):
    level: Floats  # Per link; infinite while it has room.
    first_user: Indices  # Link l carries the routes `user[first_user[l]:first_user[l + 1]]`.
    user: Indices
    weight: Floats  # Per entry of `user`: the share of the link that one flow fills for a unit of rate.
    allowed: Floats  # Per entry of `user`: the route's rate by its other links.
    entry: Indices  # Of `user`, for each entry of `Links.link`.
    rate: Floats  # Per route.
    pending: Indices  # A ring of the links to update.
    is_pending: Flags
    moved: Indices  # The routes whose speed may have changed.
    has_moved: Flags
    counts: np.typing.NDArray[np.int64]  # The ring's two ends, and the length of `moved`.


def levels_of(links: Links) -> Levels:
    """With every link and route yet to be looked at."""
    routes = len(links.rate)
    route = np.repeat(np.arange(routes, dtype=np.int32), np.diff(links.first))
    by_link = np.argsort(links.link, kind="stable")
    return Levels(
        np.full(links.links, np.inf),
        links.link[by_link].searchsorted(np.arange(links.links + 1)).astype(np.int32),
        route[by_link],
        (links.load / links.rate[route])[by_link],
        links.rate[route][by_link],
        np.argsort(by_link).astype(np.int32),
        links.rate.copy(),
        np.arange(links.links, dtype=np.int32),
        np.ones(links.links, np.bool_),
        np.arange(routes, dtype=np.int32),
        np.ones(routes, np.bool_),
        np.array([0, links.links, routes], np.int64),
    )


@inlined_kernel
def _mark_link(levels: Levels, link: int) -> None:
    if not levels.is_pending[link]:
        levels.is_pending[link], levels.pending[levels.counts[_BACK] % len(levels.pending)] = True, link
        levels.counts[_BACK] += 1


@inlined_kernel
def _mark_route(levels: Levels, route: int) -> None:
    if not levels.has_moved[route]:
        levels.has_moved[route], levels.moved[levels.counts[_MOVED]] = True, route
        levels.counts[_MOVED] += 1


@bare_kernel
def disturb(levels: Levels, links: Links, route: int) -> None:
    """Tells that the number of the route's flows has changed."""
    _mark_route(levels, route)
    _follow_levels(levels, links, route)
    for link in links.link[links.first[route] : links.first[route + 1]]:
        _mark_link(levels, int64(link))


@bare_kernel
def relax(levels: Levels, links: Links, sending: Floats) -> int:
    """Updates the levels until they hold, and gives the number of routes in `moved`. `sending` counts their flows."""
    counts = levels.counts
    while counts[_FRONT] < counts[_BACK]:
        link = int64(levels.pending[counts[_FRONT] % len(levels.pending)])
        old, new = levels.level[link], _level(levels, sending, link)
        if min(old, new) < max(old, new) * (1 - _TOLERANCE):
            levels.level[link] = new
            for i in range(levels.first_user[link], levels.first_user[link + 1]):
                if sending[levels.user[i]]:
                    _follow_levels(levels, links, int64(levels.user[i]))
        levels.is_pending[link] = False
        counts[_FRONT] += 1
    moved: int = counts[_MOVED]
    for route in levels.moved[:moved]:
        levels.has_moved[route] = False
    counts[_MOVED] = 0
    return moved


@inlined_kernel
def _follow_levels(levels: Levels, links: Links, route: int) -> None:
    """A link need not hear of a change that stays above its level, nor of a fall while it has room."""
    lowest = second = links.rate[route]
    for i in range(links.first[route], links.first[route + 1]):
        level = levels.level[links.link[i]]
        lowest, second = min(lowest, level), min(second, max(lowest, level))
    if lowest != levels.rate[route]:
        levels.rate[route] = lowest
        _mark_route(levels, route)
    for i in range(links.first[route], links.first[route + 1]):
        level, old = levels.level[links.link[i]], levels.allowed[levels.entry[i]]
        levels.allowed[levels.entry[i]] = new = second if level == lowest else lowest
        if new != old and (new > old if level == np.inf else min(old, new) < level):
            _mark_link(levels, int64(links.link[i]))


@inlined_kernel
def _level(levels: Levels, sending: Floats, link: int) -> float:
    """The flows that other links hold below the level keep their rates, and the rest share what is left."""
    first, end, wanted = levels.first_user[link], levels.first_user[link + 1], 0.0
    for i in range(first, end):
        wanted += sending[levels.user[i]] * levels.weight[i] * levels.allowed[i]
    if wanted <= 1 + _TOLERANCE:
        return np.inf
    level = 0.0
    while True:
        spare, demand = 1.0, 0.0
        for i in range(first, end):
            weight, is_held = sending[levels.user[i]] * levels.weight[i], levels.allowed[i] < level
            spare, demand = spare - is_held * weight * levels.allowed[i], demand + (not is_held) * weight
        if not spare / demand > level:
            return level
        level = spare / demand
