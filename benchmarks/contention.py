"""Speed of the scheduled engine with 32 contending jobs, and how it grows with the steps and the jobs.

    python benchmarks/contention.py

A transfer event is a transfer becoming ready, or a chunk going on the wire or leaving it.
Times are CPU seconds. They include placing the jobs and preparing their graphs, but not reading inputs or compiling.
"""

import dataclasses
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np

from commtrace import api
from commtrace.replay.contention.dispatch import dispatch
from commtrace.replay.contention.jobs_file import JobsFile, read_jobs_file
from commtrace.replay.contention.tenant import Tenant, shared_cluster, tenant_of
from commtrace.replay.engine.simulation import Simulation
from commtrace.replay.schedulers import policies_for
from commtrace.replay.workload import Floats

JOBS = 32
SPAN_S = 40
REPEATS = 2
LEAST_EVENTS_PER_S = 500_000
MOST_GROWTH = 13

SAMPLES = Path(__file__).parent.parent / "sample_logs" / "contention"
CLUSTER = """
[cluster]
gpu = "a100-sxm-80gb"
nodes = 160
nodes_per_rack = 20
node_gbps = 400
oversubscription = 8
"""


def jobs_file() -> JobsFile:
    """The example's three models in turn, all running at once on random nodes."""
    inputs = [SAMPLES / f"{name}.toml" for name in ("llm", "fsdp", "small")]
    tables = (f"[[job]]\ninput = '{inputs[job % 3]}'\nsteps = 1\nplacement = 'random'\n" for job in range(JOBS))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "jobs.toml").write_text(CLUSTER + "".join(tables))
        return read_jobs_file(path)


def with_steps(tenant: Tenant, steps: float) -> Tenant:
    return dataclasses.replace(tenant, entry=msgspec.structs.replace(tenant.entry, steps=max(1, round(steps))))


def simulated(file: JobsFile, tenants: list[Tenant], scheduler: str) -> tuple[Simulation, Floats]:
    """The simulation, and when each job ended."""
    cluster, policy = shared_cluster(file, api.hardware()), policies_for(scheduler)[scheduler]
    simulation, _ = dispatch(tenants, cluster, file.nodes, policy)
    assert not any(simulation.marks_s(job)[0] for job in range(JOBS)), "every job must start at once"
    return simulation, np.array([simulation.marks_s(job)[-1] for job in range(JOBS)])


def balanced_tenants(file: JobsFile) -> list[Tenant]:
    """With steps that make them end together, since a job that has left makes the others' events cheaper."""
    traces = {inputs: api.load(inputs) for inputs in {entry.inputs for entry in file.jobs}}
    tenants = [tenant_of(entry, traces[entry.inputs], file, api.hardware()) for entry in file.jobs]
    for _ in range(4):
        _, ends_s = simulated(file, tenants, "sincronia")
        tenants = [with_steps(each, each.steps * SPAN_S / end_s) for each, end_s in zip(tenants, ends_s, strict=True)]
    return tenants


def measure(file: JobsFile, tenants: list[Tenant], scheduler: str, factor: int) -> tuple[int, float]:
    times_s = []
    for _ in range(REPEATS):
        fresh, began_s = [with_steps(tenant, factor * tenant.steps) for tenant in tenants], time.process_time()
        simulation, ends_s = simulated(file, fresh, scheduler)
        times_s.append(time.process_time() - began_s)
    events, cpu_s = simulation.events, min(times_s)
    print(
        f"{scheduler:13} {simulation.passes_done:6,} steps, {ends_s.sum() / ends_s.max():4.1f} jobs at a time: "
        f"{events:9,} events in {cpu_s:5.2f} s, {events / cpu_s:9,.0f} a second"
    )
    return events, cpu_s


def growth_with_jobs(models: list[str], placement: str, counts: tuple[int, int] = (20, 200)) -> float:
    """Of the whole of `contend`, on a cluster that grows with the jobs."""
    times_s = []
    for jobs in (1, *counts):  # The first loads the kernels.
        inputs = (SAMPLES / f"{models[job % len(models)]}.toml" for job in range(jobs))
        tables = (f"[[job]]\ninput = '{path}'\nsteps = 10\nplacement = '{placement}'\n" for path in inputs)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "jobs.toml").write_text(CLUSTER.replace("160", str(8 * jobs)) + "".join(tables))
            began_s = time.process_time()
            api.contend(path)
        times_s.append(time.process_time() - began_s)
    print(f"{counts} jobs of {', '.join(models)}, {placement}: {times_s[1]:.2f} s and {times_s[2]:.2f} s")
    return times_s[2] / times_s[1]


def main() -> int:
    file = jobs_file()
    tenants = balanced_tenants(file)
    measure(file, tenants, "bytescheduler", 1)  # The same chunks with no ranking, as a baseline.
    (_, short_s), (events, long_s) = (measure(file, tenants, "sincronia", factor) for factor in (1, 10))
    print(f"{events / long_s:,.0f} events per second (target: at least {LEAST_EVENTS_PER_S:,})")
    print(f"ten times the steps: {long_s / short_s:.1f} times the time (target: at most {MOST_GROWTH})")
    cases = [(models, way) for models in (["small"], ["llm", "fsdp", "small"]) for way in ("packed", "random")]
    growths = [growth_with_jobs(*case) for case in cases]
    print(f"ten times the jobs: {', '.join(f'{growth:.1f}' for growth in growths)} times the time (target: at most 15)")
    return int(max(growths) > 15 or events / long_s < LEAST_EVENTS_PER_S or long_s / short_s > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
