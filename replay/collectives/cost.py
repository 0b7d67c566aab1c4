"""The time of one collective: that of the quickest option, which is how NCCL chooses too."""

from functools import lru_cache
from typing import NamedTuple

from commtrace.hardware.cluster import Cluster, Link
from commtrace.replay.collectives.between_sites import Crossing, crossing_of, within_a_site
from commtrace.replay.collectives.constants import Tuning, fitted_constants, tuning_of
from commtrace.replay.collectives.floor import fastest_s
from commtrace.replay.collectives.gloo import gloo_options
from commtrace.replay.collectives.nccl import nccl_options
from commtrace.replay.collectives.option import Option
from commtrace.replay.collectives.placement import Placement
from commtrace.trace.operations import POINT_TO_POINT, Op

_NOTHING = (Option("none", None, Link.SCALE_UP, 0.0, 0.0, 1.0),)


class Cost(NamedTuple):
    latency_s: float  # Paid whatever else is on the links.
    wire_s: float  # Stretches when the limiting link is shared.
    link: Link
    algorithm: str
    protocol: str | None = None
    crossing: Crossing = Crossing()  # What is between sites, of the times above.

    @property
    def time_s(self) -> float:
        return self.latency_s + self.wire_s


@lru_cache(maxsize=2**16)
def collective_cost(cluster: Cluster, op: Op, size_bytes: float, placement: Placement) -> Cost:
    """`size_bytes` is the whole buffer. An operation of unknown kind is priced as a broadcast."""
    if placement.sites > 1:
        return _across_sites(cluster, op, size_bytes, placement)
    options = _shipped_options(cluster, op, placement)
    times_s = [option.time_s(size_bytes) for option in options]
    time_s = min(times_s)
    best = options[times_s.index(time_s)]
    wire_s = size_bytes * best.s_per_byte
    return Cost(time_s - wire_s, wire_s, best.link, best.algorithm, best.protocol)


def _across_sites(cluster: Cluster, op: Op, size_bytes: float, placement: Placement) -> Cost:
    crossing = crossing_of(cluster, op, size_bytes, placement)
    local = within_a_site(placement) if crossing.follows else placement._replace(sites=1)
    own = collective_cost(cluster, op, size_bytes, local)
    wire_s = own.wire_s + crossing.wire_s if crossing.follows else max(own.wire_s, crossing.wire_s)
    return own._replace(
        latency_s=own.latency_s + crossing.latency_s, wire_s=wire_s, link=Link.NETWORK, crossing=crossing
    )


def options_of(cluster: Cluster, op: Op, placement: Placement, tuning: Tuning) -> tuple[Option, ...]:
    """Every way to run `op`. Whatever the constants and the calibration say, none beats the wire."""
    if placement.ranks <= 1:
        return _NOTHING
    backend_options = gloo_options if cluster.backend == "gloo" else nccl_options
    if op == Op.BARRIER:  # PyTorch runs it as an all-reduce of one element.
        options = backend_options(cluster, Op.ALL_REDUCE, placement, tuning)
        return tuple(option._replace(s_per_byte=0.0) for option in options)
    op = Op.SEND_RECV if op in POINT_TO_POINT else op
    floor = fastest_s(cluster, op, 1.0, placement)
    options = backend_options(cluster, op, placement, tuning)
    for found in cluster.calibration.measured if cluster.calibration else ():
        if (found.op, found.ranks, found.nodes) == (op, placement.ranks, placement.nodes):
            options = [option.scaled(found.latency, found.bandwidth) for option in options]
    return tuple(option if option.s_per_byte >= floor else option._replace(s_per_byte=floor) for option in options)


@lru_cache(maxsize=2**14)
def _shipped_options(cluster: Cluster, op: Op, placement: Placement) -> tuple[Option, ...]:
    return options_of(cluster, op, placement, tuning_of(cluster, fitted_constants()))
