from pathlib import Path

from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, Inputs, load
from commtrace.hardware.cluster_file import write_cluster_file
from commtrace.replay.collectives.calibrate import Fit, fit_cluster
from commtrace.runtime.errors import UsageError
from commtrace.runtime.units import format_percent


def calibrate(
    inputs: Inputs, *, assume: Assume = (), catalog: CatalogSource = None, output: str | Path | None = None
) -> Fit:
    """Fits the collective model to nccl-tests output or to timed traces of every rank.

    `output` is the cluster file to write, which every function that takes a `cluster` then accepts.
    """
    known = hardware(catalog)
    trace = load(inputs, assume=assume, catalog=known)
    if output and any(Path(output).resolve() == Path(file.path).resolve() for file in trace.inputs):
        raise UsageError(f"{output} is one of the inputs; give the cluster file another name")
    cluster, fit = fit_cluster(trace, known)
    if output:
        before, after = format_percent(fit.error_before.median), format_percent(fit.error_after.median)
        remark = (
            f"Fitted by `commtrace calibrate` to {fit.samples} samples: median error {before} before, {after} after."
        )
        write_cluster_file(Path(output), cluster, remark)
    return fit
