"""A job across data centres: how it lies on them, and what it sends between them."""

from collections import Counter, defaultdict

import msgspec
import numpy as np

from commtrace.hardware.cluster import Cluster, Sites
from commtrace.replay.collectives import placement_of
from commtrace.replay.collectives.between_sites import link_share
from commtrace.replay.workload import Workload
from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.units import BYTES_PER_S_PER_GBPS
from commtrace.trace.facts import Facts, SiteAxis
from commtrace.trace.operations import Role
from commtrace.training.frameworks import framework_of
from commtrace.training.mesh import mesh_of

_FIBRE_S_PER_KM = 4.9e-6


class SiteTraffic(msgspec.Struct, frozen=True, kw_only=True):
    across: SiteAxis
    bytes_per_step: float  # On the busiest link between two sites, one way.
    link_s: float  # What those bytes take at its rate.


def sites_of(facts: Facts, cluster: Cluster) -> Sites | None:
    """Raises InputError unless the sites divide the axis, in whole nodes."""
    if (count := facts.sites or 1) == 1:
        return None
    if not facts.site_gbps:
        raise UsageError(f"{count} sites need the rate of the link between two; add --site-gbps")
    mesh, across = mesh_of(facts), facts.across or "dp"
    axis, size = mesh.axis(Role(across)), mesh.pp if across == "pp" else mesh.expert_dp if mesh.ep > 1 else mesh.dp
    if size % count or axis.size % count:
        name = "the experts' dp" if across == "dp" and mesh.ep > 1 else across
        raise InputError(f"{count} sites do not divide {name} = {size}; use another count, axis or layout")
    if (stride := axis.stride * axis.size // count) % min(cluster.gpus_per_node, mesh.gpus):
        raise InputError(f"split by {across}, {count} sites would share a node of {cluster.gpus_per_node} GPUs")
    # An interleaved pipeline goes back to its first stage, which between two sites is over the same link.
    boundaries = 2 if count == 2 and (facts.vpp or 1) > 1 else 1
    return Sites(
        count=count,
        stride=stride,
        bytes_per_s=facts.site_gbps * BYTES_PER_S_PER_GBPS,
        latency_s=(facts.site_km or 0) * _FIBRE_S_PER_KM,
        senders=boundaries * mesh.gpus / mesh.pp if across == "pp" else mesh.gpus / count,
        reduces_within=framework_of(facts).rules.reduces_within_sites,
    )


def traffic_of(workload: Workload, facts: Facts, cluster: Cluster) -> SiteTraffic | None:
    if not (sites := cluster.sites) or (crossing := workload.transfers.site_bytes) is None:
        return None
    routes = workload.routes
    seen = Counter(group for group, _ in {(route.group, route.members[0]) for route in routes})
    sent: dict[tuple[int, ...], float] = defaultdict(float)  # By a send's two sites. A collective uses every link.
    for route, size_bytes in zip(routes, np.bincount(workload.transfers.route, crossing, len(routes)), strict=True):
        if size_bytes:
            # The groups of ranks that were not recorded are taken to be like those that were.
            unseen = 1 / link_share(cluster, placement_of(route.members, cluster)) / seen[route.group]
            way = tuple(map(sites.site_of, route.members)) if route.group == Role.PP and not route.senders[1:] else ()
            sent[way] += size_bytes * (route.groups if route.copies else unseen) / workload.steps
    size_bytes = float(sent.pop((), 0.0) + max(sent.values(), default=0.0))
    return SiteTraffic(across=facts.across or "dp", bytes_per_step=size_bytes, link_s=size_bytes / sites.bytes_per_s)
