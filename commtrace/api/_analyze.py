from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import msgspec

from commtrace.analysis.diagnose import diagnose
from commtrace.analysis.results import Diagnosis, FindingKind
from commtrace.analysis.run import Run
from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.runtime.values import parse_names

_ANY = "any"


def analyze(
    inputs: Inputs,
    *,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    fail_on: str | Sequence[str] = (),
) -> Diagnosis:
    """Where the step goes, and what is wrong. `cluster` is a cluster file, which sets the expected bandwidths.

    The result's `failed_on` has those of the kinds of finding in `fail_on` that were found.
    """
    kinds = parse_names(fail_on, "kind of finding", (*get_args(FindingKind), _ANY))
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    diagnosis = diagnose(Run(trace, known, read_cluster_file(cluster) if cluster else None))
    found = dict.fromkeys(finding.kind for finding in diagnosis.findings)
    return msgspec.structs.replace(diagnosis, failed_on=[kind for kind in found if kind in kinds or _ANY in kinds])
