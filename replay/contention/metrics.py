"""From a finished simulation to its figures."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from commtrace.hardware.cluster import Cluster
from commtrace.replay.contention.dispatch import Seat
from commtrace.replay.contention.outcome import JobOutcome, LinkUse, Outcome
from commtrace.replay.contention.tenant import Tenant
from commtrace.replay.engine.policy import Policy
from commtrace.replay.engine.simulation import Simulation
from commtrace.runtime.units import SECONDS_PER_HOUR

_STRETCHES = 500
_LINKS = 64


def outcome_of(
    name: str, policy: Policy, simulation: Simulation, tenants: Sequence[Tenant], seats: list[Seat], cluster: Cluster
) -> Outcome:
    jobs = [_job(simulation, job, tenant, seats[job], cluster) for job, tenant in enumerate(tenants)]
    makespan_s = max(job.end_s for job in jobs) - min(job.arrival_s for job in jobs)
    costs = [job.usd for job in jobs if job.usd is not None]
    held_gpu_s = sum(job.gpus * job.completion_s for job in jobs)
    return Outcome(
        scheduler=name,
        settings=policy.settings(),
        summary=policy.summary,
        makespan_s=makespan_s,
        gpu_utilisation=sum(job.gpus * job.compute_s * job.steps for job in jobs) / held_gpu_s,
        mean_slowdown=statistics.fmean(job.slowdown for job in jobs),
        worst_slowdown=max(job.slowdown for job in jobs),
        usd=sum(costs) if len(costs) == len(jobs) else None,
        lossy=any(job.compressed_bytes for job in jobs),
        plain_bytes=sum(job.plain_bytes for job in jobs),
        compressed_bytes=sum(job.compressed_bytes for job in jobs),
        transfer_events=simulation.events,
        jobs=jobs,
        links=_links(simulation, jobs, seats, cluster, makespan_s),
    )


def _job(simulation: Simulation, job: int, tenant: Tenant, seat: Seat, cluster: Cluster) -> JobOutcome:
    marks_s, run, price = simulation.marks_s(job), simulation.state.runs[job], tenant.usd_per_gpu_hour
    start_s, end_s = float(marks_s[0]), float(marks_s[-1])
    step_s, alone_step_s = (end_s - start_s) / tenant.steps, tenant.alone_step_s(seat.port_loads)
    cuts = np.unique(np.linspace(0, len(marks_s) - 1, _STRETCHES + 1).round().astype(np.int64))
    return JobOutcome(
        name=tenant.entry.name,
        gpus=tenant.gpus,
        nodes=seat.nodes.tolist(),
        racks=np.unique(seat.nodes // cluster.nodes_per_rack).tolist(),
        steps=tenant.steps,
        arrival_s=tenant.entry.arrival_s,
        start_s=start_s,
        end_s=end_s,
        wait_s=max(0.0, start_s - tenant.entry.arrival_s),
        completion_s=end_s - start_s,
        step_s=step_s,
        alone_step_s=alone_step_s,
        slowdown=step_s / alone_step_s,
        compute_s=tenant.compute_s,
        exposed_comm_s=max(0.0, step_s - tenant.job.unhindered.step_s),
        usd=price * tenant.gpus * (end_s - start_s) / SECONDS_PER_HOUR if price else None,
        plain_bytes=float(run["plain_bytes"]),
        compressed_bytes=float(run["compressed_bytes"]),
        stretch_ends_s=marks_s[cuts[1:]].tolist(),
        stretch_steps_s=(np.diff(marks_s[cuts]) / np.diff(cuts) / tenant.workload.steps).tolist(),
    )


def _links(
    simulation: Simulation, jobs: list[JobOutcome], seats: list[Seat], cluster: Cluster, makespan_s: float
) -> list[LinkUse]:
    use: dict[Any, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for job, seat in enumerate(seats):
        for served_s, loads in zip(simulation.ways(job)["served_s"].tolist(), seat.port_loads, strict=True):
            for port, load in loads.items():
                use[port][jobs[job].name] += served_s * load / makespan_s
    busiest = sorted(use, key=lambda port: (-round(sum(use[port].values()), 9), port))[:_LINKS]
    return [
        LinkUse(
            name=port.name,
            kind=port.kind,
            number=port.number,
            bytes_per_s=port.bytes_per_s(cluster),
            utilisation=sum(use[port].values()),
            utilisation_by_job=dict(use[port]),
        )
        for port in busiest
    ]
