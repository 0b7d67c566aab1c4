from collections.abc import Mapping
from pathlib import Path

from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, Inputs, load
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.replay.replayer import Replayer
from commtrace.replay.schedulers import DEFAULT, Options
from commtrace.replay.scheduling import ScheduledPrediction, predict_scheduled
from commtrace.trace.vocabulary import facts_from


def replayer_of(inputs: Inputs, assume: Assume, cluster: str | Path | None, catalog: CatalogSource) -> Replayer:
    known = hardware(catalog)
    trace = load(inputs, assume=assume, catalog=known)
    return Replayer(trace, known, read_cluster_file(Path(cluster)) if cluster else None)


def replay(
    inputs: Inputs,
    what_if: Mapping[str, object] | None = None,
    *,
    scheduler: str = DEFAULT,
    chunk_bytes: int | None = None,
    ordering: str | None = None,
    admission: str | None = None,
    weighting: str | None = None,
    compression: bool = False,
    assume: Assume = (),
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
) -> ScheduledPrediction:
    """How long a step would take with the facts of `what_if`, and at what cost. `cluster` is a cluster file.

    `scheduler` is a collective scheduler, or `all` to compare them. Its options that are None keep its own choice.
    """
    options = Options(chunk_bytes, ordering, admission, weighting, compression)
    return predict_scheduled(
        replayer_of(inputs, assume, cluster, catalog), facts_from(what_if or {}), scheduler, options
    )
