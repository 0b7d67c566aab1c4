from pathlib import Path

from commtrace.analysis.diagnose import diagnose
from commtrace.analysis.results import Diagnosis
from commtrace.analysis.run import Run
from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.hardware.cluster_file import read_cluster_file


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
) -> Diagnosis:
    """Where the step goes, and what is wrong. `cluster` is a cluster file, which sets the expected bandwidths."""
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    return diagnose(Run(trace, known, read_cluster_file(cluster) if cluster else None))
