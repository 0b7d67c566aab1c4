from pathlib import Path

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import load
from commtrace.api._sharing import Sharing
from commtrace.replay.contention.jobs_file import blaming_job, read_jobs_file
from commtrace.replay.contention.outcome import Contention
from commtrace.replay.contention.study import check_length, study
from commtrace.replay.contention.tenant import check_placement, shared_cluster, tenant_of
from commtrace.replay.schedulers import DEFAULT, Options, policies_for
from commtrace.runtime.errors import blaming
from commtrace.runtime.values import parse_path
from commtrace.trace.model import Trace


def contend(
    jobs: str | Path,
    *,
    scheduler: str = DEFAULT,
    chunk_bytes: int | str | None = None,
    ordering: str | None = None,
    admission: str | None = None,
    weighting: str | None = None,
    compression: bool = False,
    unfold: bool = False,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Contention:
    """What happens when the jobs of a jobs file share a cluster, under one scheduler or under `all`.

    Options that are None keep the scheduler's own choice. `unfold` replays every rank, not one for all that are alike.
    `output` is an HTML file in which to draw the result.
    """
    policies = policies_for(scheduler, Options.typed(chunk_bytes, ordering, admission, weighting, compression))
    file, known = read_jobs_file(parse_path(jobs)), hardware(catalog, prices=prices)
    with blaming(f"{jobs}: [cluster]"):
        cluster = shared_cluster(file, known)
    traces: dict[object, Trace] = {}
    keys = [(entry.inputs, repr(entry.assume), entry.run) for entry in file.jobs]
    for entry, key in zip(file.jobs, keys, strict=True):
        if key not in traces:
            with blaming_job(jobs, entry):
                traces[key] = load(entry.inputs, assume=entry.assume, run=entry.run, catalog=known)
    sharing = Sharing(anonymize, traces.values(), [jobs, catalog])
    page = sharing.output(output) if output else None
    if anonymize:
        traces = {key: sharing.trace(trace) for key, trace in traces.items()}
    tenants = []
    for entry, key in zip(file.jobs, keys, strict=True):
        with blaming_job(jobs, entry):
            tenants.append(tenant_of(entry, traces[key], file, known, unfold))
            check_placement(tenants[-1], file.nodes)
            check_length(tenants[-1])
    contention = study(tenants, file, cluster, policies)
    if page:
        sharing.draw(contention, page)
    return sharing.result(contention)
