from collections.abc import Mapping
from pathlib import Path

import msgspec

from commtrace.api._analyze import analyze
from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, Inputs, load
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.runner import Subject
from commtrace.report.contents import Report
from commtrace.report.gather import gather
from commtrace.report.pages.report import report_page
from commtrace.report.privacy import shareable
from commtrace.report.render import write_page
from commtrace.trace.vocabulary import facts_from


def report(
    inputs: Inputs,
    what_if: Mapping[str, object] | None = None,
    *,
    anonymize: bool = False,
    assume: Assume = (),
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    output: str | Path | None = None,
) -> Report:
    """The diagnosis, the what-ifs and the costs of a run. `output` is an HTML file in which to draw them.

    `anonymize` replaces the names of hosts and files. A part that the input does not allow is left out, with its
    reason, but a `what_if` that cannot be answered raises InputError.
    """
    asked, known = facts_from(what_if or {}), hardware(catalog)
    trace = shareable(load(inputs, assume=assume, catalog=known), anonymize)
    subject = Subject(
        trace, known, read_cluster_file(Path(cluster)) if cluster else ClusterFile(), uneven_batches=False
    )
    gathered = gather(subject, analyze(trace, cluster=cluster, catalog=known), asked)
    if not output:
        return gathered.report
    page, drawn = report_page(gathered)
    write_page(page, output)
    return msgspec.structs.replace(drawn, path=str(output))
