"""Jobs take free GPUs in the order of their arrival, with no backfilling, and run under one scheduler."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from commtrace.hardware.cluster import Cluster
from commtrace.replay.contention.placement import Numbers, Request, choose_nodes
from commtrace.replay.contention.tenant import Tenant
from commtrace.replay.engine.policy import Policy
from commtrace.replay.engine.simulation import Simulation


class Seat(NamedTuple):
    nodes: Numbers
    port_loads: list[dict[Hashable, float]]  # Per route.


def dispatch(
    tenants: Sequence[Tenant],
    cluster: Cluster,
    nodes: int,
    policy: Policy,
    seed: int = 0,
    on_passes: Callable[[float], None] = lambda passes: None,
) -> tuple[Simulation, list[Seat]]:
    """The finished simulation, and where each job ran. Every job must fit the empty cluster."""
    simulation = Simulation([tenant.job for tenant in tenants], policy)
    free_gpus, seats = np.full(nodes, cluster.gpus_per_node), dict[int, Seat]()
    waiting, unfinished = deque(sorted(range(len(tenants)), key=lambda job: tenants[job].entry.arrival_s)), len(tenants)
    while unfinished:
        until_s = np.inf
        while waiting:
            job, tenant = waiting[0], tenants[waiting[0]]
            if tenant.entry.arrival_s > simulation.now_s:
                until_s = tenant.entry.arrival_s
                break
            request = Request(tenant.entry.placement, tenant.gpus_by_node, tenant.entry.nodes, (seed, job))
            if (chosen := choose_nodes(request, free_gpus, cluster.nodes_per_rack)) is None:
                break
            free_gpus[chosen] -= tenant.gpus_by_node
            seats[waiting.popleft()] = Seat(chosen, tenant.port_loads(chosen, cluster))
            simulation.start(job, seats[job].port_loads, tenant.rates)
        passes = simulation.passes_done
        for job in simulation.advance(until_s):
            free_gpus[seats[job].nodes] += tenants[job].gpus_by_node
            unfinished -= 1
        on_passes(simulation.passes_done - passes)
    return simulation, [seats[job] for job in range(len(tenants))]
