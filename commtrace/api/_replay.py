from collections.abc import Mapping
from pathlib import Path

import msgspec

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._job import load_job
from commtrace.api._load import Assume, Inputs, Patterns
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.planned_run import planned_run
from commtrace.planning.unrecorded import is_unrecorded, without_recording
from commtrace.replay.replayer import Replayer
from commtrace.replay.schedulers import DEFAULT, Options
from commtrace.replay.scheduling import ScheduledPrediction, predict_scheduled
from commtrace.trace.facts import Facts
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
    trace, _ = load_job(inputs, asked.known(), assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    on_offer = read_cluster_file(cluster) if cluster else ClusterFile()
    if not is_unrecorded(trace):
        return predict_scheduled(Replayer(trace, known, on_offer), asked, scheduler, options)
    facts, defaults = planned_run(trace, asked, known, on_offer)
    prediction = predict_scheduled(Replayer(trace.replace(facts=facts), known, on_offer), Facts(), scheduler, options)
    return msgspec.structs.replace(prediction, assumptions=[*defaults, *without_recording(prediction.assumptions)])
