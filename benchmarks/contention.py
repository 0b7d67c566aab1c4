"""Speed of the scheduled engine with 32 contending jobs, and how it grows with the steps.

    python benchmarks/contention.py

A transfer event is a chunk, or a whole transfer, going on the wire or leaving it. Times are CPU seconds, and include
placing the jobs and preparing their graphs, but not reading their inputs or compiling.
"""

import sys
import tempfile
import time
from pathlib import Path

import msgspec

from commtrace import api
from commtrace.replay.contention.dispatch import dispatch
from commtrace.replay.contention.jobs_file import JobsFile, read_jobs_file
from commtrace.replay.contention.tenant import Tenant, shared_cluster, tenant_of
from commtrace.replay.schedulers import policies_for

JOBS = 32
STEPS = 4
REPEATS = 3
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


def tenants_of(file: JobsFile, steps: int) -> list[Tenant]:
    """The slowest job takes `steps` steps and the others more, so that they all contend to about the same end."""
    catalog = api.hardware()
    traces = {inputs: api.load(inputs) for inputs in {entry.inputs for entry in file.jobs}}
    tenants = [tenant_of(entry, traces[entry.inputs], file, catalog) for entry in file.jobs]
    longest_s = max(tenant.entrant.unhindered.step_s for tenant in tenants)
    counts = [steps * round(longest_s / tenant.entrant.unhindered.step_s) for tenant in tenants]
    entries = (msgspec.structs.replace(entry, steps=count) for entry, count in zip(file.jobs, counts, strict=True))
    return [tenant_of(entry, traces[entry.inputs], file, catalog) for entry in entries]


def measure(file: JobsFile, scheduler: str, steps: int) -> tuple[int, float]:
    cluster, policy, times_s = shared_cluster(file, api.hardware()), policies_for(scheduler)[scheduler], []
    for _ in range(REPEATS):
        tenants, began_s = tenants_of(file, steps), time.process_time()
        simulation, _ = dispatch(tenants, cluster, file.nodes, policy)
        times_s.append(time.process_time() - began_s)
    assert not any(simulation.marks_s(job)[0] for job in range(JOBS)), "every job must start at once"
    events, cpu_s = simulation.events, min(times_s)
    print(f"{scheduler:14} {steps:5} steps {events:12,} events {cpu_s:7.2f} s {events / cpu_s:12,.0f} events/s")
    return events, cpu_s


def main() -> int:
    file = jobs_file()
    measure(file, "bytescheduler", STEPS)  # The same chunks with no ranking, as a baseline.
    (_, short_s), (events, long_s) = (measure(file, "sincronia", steps) for steps in (STEPS, 10 * STEPS))
    print(f"{events / long_s:,.0f} events per second (target: at least {LEAST_EVENTS_PER_S:,})")
    print(f"ten times the steps: {long_s / short_s:.1f} times the time (target: at most {MOST_GROWTH})")
    return int(events / long_s < LEAST_EVENTS_PER_S or long_s / short_s > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
