from collections.abc import Mapping
from pathlib import Path

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._job import replayer_for
from commtrace.api._load import Assume, Inputs, Patterns
from commtrace.replay.schedulers import DEFAULT, Options
from commtrace.replay.scheduling import ScheduledPrediction, predict_scheduled
from commtrace.trace.vocabulary import facts_from


def replay(
    inputs: Inputs = (),
    what_if: Mapping[str, object] | None = None,
    *,
    scheduler: str = DEFAULT,
    chunk_bytes: int | str | None = None,
    ordering: str | None = None,
    admission: str | None = None,
    weighting: str | None = None,
    compression: bool = False,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
) -> ScheduledPrediction:
    """How long a step would take with the facts of `what_if`, and at what cost. `cluster` is a cluster file.

    `scheduler` is a collective scheduler, or `all` to compare them. Its options that are None keep its own choice.
    """
    options, asked = Options.typed(chunk_bytes, ordering, admission, weighting, compression), facts_from(what_if or {})
    known = hardware(catalog, prices=prices)
    job = replayer_for(inputs, asked, assume, cluster, known, run=run, comm_kernels=comm_kernels, dask=dask)
    return job.with_defaults(predict_scheduled(job.replayer, job.what_if, scheduler, options))
