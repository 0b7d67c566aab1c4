"""One set of jobs under each of some schedulers."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from commtrace.hardware.cluster import Cluster
from commtrace.replay.contention.dispatch import dispatch
from commtrace.replay.contention.jobs_file import JobsFile, in_file_terms
from commtrace.replay.contention.metrics import outcome_of
from commtrace.replay.contention.outcome import Contention, Outcome
from commtrace.replay.contention.tenant import Tenant
from commtrace.replay.engine.policy import Policy
from commtrace.replay.engine.simulation import MAX_CHUNKS, check_chunks
from commtrace.runtime.errors import InputError
from commtrace.runtime.progress import progress
from commtrace.runtime.units import format_number

_MAX_PASSES = 10_000_000


def check_length(tenant: Tenant) -> None:
    passes = tenant.job.passes
    if passes > _MAX_PASSES or passes * len(tenant.workload.duration_s) > 10 * MAX_CHUNKS:
        raise InputError(
            f"steps = {tenant.entry.steps} would replay {passes * len(tenant.workload.duration_s):,} "
            "operations; use fewer, since slowdowns settle within some hundred steps"
        )


def study(tenants: Sequence[Tenant], file: JobsFile, cluster: Cluster, policies: Mapping[str, Policy]) -> Contention:
    jobs, outcomes = [tenant.job for tenant in tenants], []
    for policy in policies.values():
        check_chunks(jobs, policy)
    with progress("Replaying", len(policies) * sum(job.passes for job in jobs)) as advance:
        for name, policy in policies.items():
            simulation, seats = dispatch(tenants, cluster, file.nodes, policy, file.seed, advance)
            outcomes.append(outcome_of(name, policy, simulation, tenants, seats, cluster))
    return Contention(
        cluster=cluster.facts() | {"nodes": file.nodes, "racks": math.ceil(file.nodes / cluster.nodes_per_rack)},
        seed=file.seed,
        outcomes=outcomes,
        assumptions=[*_model_assumptions(policies), *_by_job({t.entry.name: _assumptions(t) for t in tenants})],
        warnings=[*_warnings(outcomes), *_by_job({t.entry.name: t.warnings for t in tenants})],
    )


def _model_assumptions(policies: Mapping[str, Policy]) -> list[str]:
    lines = [
        "Links are shared as fluids, with no packet loss or hash collisions. A node's NICs are one pool, and rings "
        "follow rank order. No measurement of contending jobs backs these figures."
    ]
    if by_need := [policy for policy in policies.values() if policy.ordering == "need"]:
        lines.append(f"Reordering schedulers send asynchronous collectives {by_need[0].within_job}.")
    return lines


def _assumptions(tenant: Tenant) -> list[str]:
    lines = list(tenant.assumptions)
    if abs(tenant.steps - tenant.entry.steps) >= 0.5:
        lines.append(
            f"The recording of {format_number(tenant.workload.steps)} steps repeats whole, so "
            f"{format_number(tenant.steps)} steps run, not {tenant.entry.steps}."
        )
    return lines


def _by_job(lines_by_job: Mapping[str, Sequence[str]]) -> list[str]:
    """Each line once, after the jobs of which it holds."""
    jobs = defaultdict(list)
    for job, lines in lines_by_job.items():
        for line in lines:
            jobs[in_file_terms(line)].append(job)
    everyone = len(lines_by_job) > 1
    return [
        f"{'All jobs' if everyone and len(names) == len(lines_by_job) else ', '.join(names)}: {line}"
        for line, names in jobs.items()
    ]


def _warnings(outcomes: Sequence[Outcome]) -> list[str]:
    lines = []
    if not any(len(link.utilisation_by_job) > 1 for outcome in outcomes for link in outcome.links) and all(
        outcome.worst_slowdown < 1.001 for outcome in outcomes if outcome.settings["ordering"] == "recorded"
    ):
        lines.append("No two jobs meet on a busy link, so there is nothing to schedule between them.")
    if any(outcome.lossy for outcome in outcomes):
        lines.append("Compression is lossy, and what it does to the trained model is not modelled.")
    return lines
