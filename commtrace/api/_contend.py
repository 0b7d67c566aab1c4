from pathlib import Path

from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import load
from commtrace.replay.contention.jobs_file import blaming_job, read_jobs_file
from commtrace.replay.contention.outcome import Contention
from commtrace.replay.contention.study import check_length, study
from commtrace.replay.contention.tenant import check_placement, shared_cluster, tenant_of
from commtrace.replay.schedulers import DEFAULT, Options, policies_for
from commtrace.runtime.errors import blaming
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace


def contend(
    jobs: str | Path,
    *,
    scheduler: str = DEFAULT,
    chunk_bytes: int | None = None,
    ordering: str | None = None,
    admission: str | None = None,
    weighting: str | None = None,
    compression: bool = False,
    unfold: bool = False,
    catalog: CatalogSource = None,
    output: str | Path | None = None,
) -> Contention:
    """What happens when the jobs of a jobs file share a cluster, under one scheduler or under `all`.

    Options that are None keep the scheduler's own choice. `unfold` replays every rank, not one for all that are alike.
    `output` is an HTML file in which to draw the result.
    """
    policies = policies_for(scheduler, Options(chunk_bytes, ordering, admission, weighting, compression))
    file, known = read_jobs_file(Path(jobs)), hardware(catalog)
    with blaming(f"{jobs}: [cluster]"):
        cluster = shared_cluster(file, known)
    traces: dict[object, Trace] = {}
    tenants = []
    for entry in file.jobs:
        with blaming_job(jobs, entry):
            assume = entry.assume.known() if isinstance(entry.assume, Facts) else entry.assume
            if (key := (entry.inputs, repr(assume))) not in traces:
                traces[key] = load(entry.inputs, assume=assume, catalog=known)
            tenants.append(tenant_of(entry, traces[key], file, known, unfold))
            check_placement(tenants[-1], file.nodes)
            check_length(tenants[-1])
    contention = study(tenants, file, cluster, policies)
    if output:
        from commtrace.report.pages.contend import contend_page
        from commtrace.report.render import write_page

        write_page(contend_page(contention), output)
    return contention
