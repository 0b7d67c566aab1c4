from pathlib import Path

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.api._sharing import Sharing
from commtrace.hardware.cluster_file import CLUSTER_FILE, write_cluster_file
from commtrace.replay.calibration import Fit, fit_cluster


def calibrate(
    inputs: Inputs,
    *,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Fit:
    """Fits the collective model to nccl-tests output or to timed traces of every rank, and a GPU's rates to a
    profiler trace with shapes.

    `output` is the cluster file to write, which every function that takes a `cluster` then accepts.
    """
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    sharing = Sharing(anonymize, [trace], [catalog])
    file = sharing.output(output, CLUSTER_FILE) if output else None
    cluster, fit = fit_cluster(sharing.trace(trace) if anonymize else trace, known)
    if file:
        write_cluster_file(file, cluster, f"to {fit.samples} samples of transfers and {len(fit.kernels)} kernel rates.")
    return fit
