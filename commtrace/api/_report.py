from collections.abc import Mapping
from pathlib import Path

import msgspec

from commtrace.api._analyze import analyze
from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.api._sharing import Sharing
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.evaluate.runner import Subject
from commtrace.report.contents import Report
from commtrace.report.gather import gather
from commtrace.report.pages.report import whole_page
from commtrace.trace.vocabulary import facts_from


def report(
    inputs: Inputs,
    what_if: Mapping[str, object] | None = None,
    *,
    anonymize: bool = False,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
) -> Report:
    """The diagnosis, the what-ifs and the costs of a run. `output` is an HTML file in which to draw them.

    `anonymize` replaces the names of hosts and files. A part that the input does not allow is left out, with its
    reason, but a `what_if` that cannot be answered raises InputError.
    """
    asked = facts_from(what_if or {})
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    sharing = Sharing(anonymize, [trace], [cluster, catalog])
    place, trace = sharing.output(output) if output else None, sharing.trace(trace)
    subject = Subject(trace, known, read_cluster_file(cluster) if cluster else ClusterFile(), uneven_batches=False)
    gathered = gather(subject, analyze(trace, cluster=cluster, catalog=known), asked)
    if not place:
        return sharing.result(gathered.report)
    page, left_out = whole_page(gathered)
    sharing.draw(page, place)
    return msgspec.structs.replace(
        sharing.result(msgspec.structs.replace(gathered.report, left_out=left_out)), path=str(output)
    )
