import itertools
from collections.abc import Mapping
from pathlib import Path

import msgspec

from commtrace.api._analyze import analyze
from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, assumed_in, items_in, load
from commtrace.api._sharing import Sharing
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.evaluate.runner import Subject
from commtrace.report.contents import Report
from commtrace.report.gather import gather
from commtrace.report.pages.report import whole_page
from commtrace.runtime.values import one_or_many
from commtrace.trace.facts import describe
from commtrace.trace.model import Trace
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
    # The page's command goes through these again, and an iterator would be spent.
    inputs, comm_kernels = inputs if isinstance(inputs, Trace) else one_or_many(inputs), one_or_many(comm_kernels)
    assume = items_in(assume) or assume
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    sharing = Sharing(anonymize, [trace], [cluster, catalog])
    place, trace = sharing.output(output) if output else None, sharing.trace(trace)
    subject = Subject(trace, known, read_cluster_file(cluster) if cluster else ClusterFile(), uneven_batches=False)
    gathered = gather(subject, analyze(trace, cluster=cluster, catalog=known), asked)
    if not place:
        return sharing.result(gathered.report)
    words = [("--assume", describe({name: value})) for name, value in assumed_in(assume).known().items()]
    words += [("--comm-kernel", pattern) for pattern in comm_kernels] + ([("--run", str(run))] if run else [])
    files = {"--cluster": cluster, "--catalog": catalog}
    words += [(flag, sharing.name(file)) for flag, file in files.items() if isinstance(file, str | Path)]
    words += [("--price", f"{gpu}={usd}") for gpu, usd in (prices or {}).items()]
    named = [file.path for file in trace.inputs] if isinstance(inputs, Trace) else map(sharing.name, inputs)
    page, left_out = whole_page(gathered, ["commtrace", "replay", *named, *itertools.chain(*words)])
    sharing.draw(page, place)
    return msgspec.structs.replace(
        sharing.result(msgspec.structs.replace(gathered.report, left_out=left_out)), path=str(output)
    )
