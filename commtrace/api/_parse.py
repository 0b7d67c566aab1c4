from pathlib import Path

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.api._sharing import Sharing
from commtrace.runtime.units import format_seconds
from commtrace.trace.calls import collectives
from commtrace.trace.parsed import Parsed
from commtrace.trace.steps import step_stats
from commtrace.trace.store import SAVED_TRACE, save_trace


def parse(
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
) -> Parsed:
    """Which collectives ran, by group, operation and size. `output` is a folder in which to save the Trace."""
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    if output or anonymize:
        sharing = Sharing(anonymize, [trace], [catalog])
        trace = sharing.trace(trace) if anonymize else trace
        if output:
            save_trace(trace, sharing.output(output, SAVED_TRACE))
    stats = step_stats(trace, every_pace=True)
    if stats.stall_s:
        mean, median = format_seconds(stats.mean_s), format_seconds(stats.median_s)
        trace = trace.warn(f"Stalls lift the mean step ({mean}) well above the median ({median}).")
    return Parsed(trace, collectives(trace), stats)
