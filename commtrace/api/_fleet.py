import re
from functools import partial
from pathlib import Path

import msgspec
import polars as pl

from commtrace.analysis.fleet.results import Fleet
from commtrace.analysis.fleet.survey import Survey, fleet_of
from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Patterns, read_options
from commtrace.api._sharing import Sharing
from commtrace.export.table import write_table
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.report import PAGE
from commtrace.runtime.errors import UsageError
from commtrace.runtime.output import OutputKind, head_of, text_kind
from commtrace.runtime.redaction import replaced, with_texts, without_secrets
from commtrace.runtime.values import parse_path
from commtrace.trace.privacy import host_aliases

_MOST_TABLE_BYTES = 2**28
_CSV = text_kind("a table that `fleet` wrote", "name,run,gpu,gpus,steps,step_s,comm_share")
_PARQUET = OutputKind(
    "a table that `fleet` wrote", lambda path: b"lost_gpu_hours" in head_of(path, _MOST_TABLE_BYTES)[-(2**16) :]
)
_KINDS = {".html": PAGE, ".htm": PAGE, ".csv": _CSV, "": _CSV, ".parquet": _PARQUET}


def fleet(
    folder: str | Path,
    *,
    assume: Assume = (),
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Fleet:
    """A row for each job under `folder`, the costliest first, and the hosts that are slow again and again.

    `assume` holds for every job. `output` is a page or a table, by its ending: .html, .csv or .parquet.
    """
    sharing = Sharing(False, files=[cluster, catalog])
    kind = _KINDS.get(Path(str(output).removesuffix(".gz")).suffix.lower())
    if output and not kind:
        raise UsageError(f"{output}: `fleet` writes a page or a table; end the name with .html, .csv or .parquet")
    file = sharing.output(output, kind) if output and kind else None
    on_offer = read_cluster_file(cluster) if cluster else None
    survey = Survey(read_options(assume, comm_kernels), hardware(catalog, prices=prices), on_offer)
    found = fleet_of(parse_path(folder).absolute() if dask else parse_path(folder), survey, dask)
    shared = _shareable(found, anonymize) if file or anonymize else found
    if file and kind is PAGE:
        sharing.draw(shared, file)
    elif file and kind is _CSV:
        write_table(_table(shared), file)
    elif file:
        with file.file() as opened:
            _table(shared).write_parquet(opened)
    return shared if anonymize else found


def _shareable(found: Fleet, anonymize: bool) -> Fleet:
    """A file that was passed over has no row, and an anonymous result only counts those."""
    hosts = host_aliases(dict.fromkeys(host for job in found.jobs for host in job.named_hosts)) if anonymize else {}
    jobs = []
    for number, job in enumerate(found.jobs, start=1):
        name, path = f"job-{number}" if anonymize else job.name, Path(job.path)
        own = {text: name if anonymize else path.name for text in (job.path, path.name) if not text.isalnum()}
        own |= {host: hosts[host] for host in job.named_hosts if anonymize}
        texts = with_texts(with_texts(job, partial(replaced, replacements=own)), without_secrets)
        # A bare name, such as `2` or `fault`, is a file's only where it opens a path or a message.
        bare = rf"\b{re.escape(path.name)}(?=/)|^{re.escape(path.name)}(?=[:,])"
        message = re.sub(bare, name, texts.message) if anonymize else texts.message
        jobs.append(msgspec.structs.replace(texts, name=name, path=name, message=message))
    passed_over = [f"file {n}" if anonymize else without_secrets(text) for n, text in enumerate(found.passed_over, 1)]
    return Fleet(jobs=jobs, hosts=with_texts(found.hosts, lambda host: hosts.get(host, host)), passed_over=passed_over)


def _table(found: Fleet) -> pl.DataFrame:
    table = pl.from_dicts(found.to_json()["jobs"], infer_schema_length=None).drop("path", "named_hosts")
    return table.with_columns(pl.col("hosts", "slow_hosts").cast(pl.List(pl.String)).list.join(" "))
