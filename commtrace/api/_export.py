from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.api._sharing import Sharing
from commtrace.export import Exported, ExportFormat
from commtrace.export.chakra import CHAKRA, write_chakra
from commtrace.export.perfetto import PERFETTO, write_perfetto
from commtrace.export.replayed import Run, replayed_run
from commtrace.export.single_calls import single_calls
from commtrace.export.table import CSV, write_csv
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.replay.builders.program.builder import ProgramBuilder
from commtrace.replay.replayer import Replayer
from commtrace.runtime.errors import InputError, UsageError, unknown_name
from commtrace.trace.vocabulary import facts_from
from commtrace.training.build import job_of

_KINDS = {"chakra": CHAKRA, "perfetto": PERFETTO, "csv": CSV}


def export(
    inputs: Inputs,
    what_if: Mapping[str, object] | None = None,
    *,
    to: ExportFormat,
    replayed: bool = False,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path,
    anonymize: bool = False,
) -> Exported:
    """Writes the run for another tool: as recorded, or as replayed if `replayed`, `what_if` or `cluster` is given.

    `output` is a file, or `-` for standard output, for `perfetto` and `csv`, and a folder for `chakra`.
    """
    if to not in get_args(ExportFormat):
        raise UsageError(unknown_name("format", to, get_args(ExportFormat)))
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    sharing = Sharing(anonymize, [trace], [cluster, catalog])
    place, trace = sharing.output(output, _KINDS[to]), sharing.trace(trace)
    exported, job, step_s, warnings = Run(trace), None, None, list(trace.warnings)
    if replayed or what_if or cluster:
        replayer = Replayer(trace, known, read_cluster_file(cluster) if cluster else None)
        replay = replayer.replay(facts_from(what_if or {}))
        exported, step_s = replayed_run(replay.timeline, replay.setup.facts), replay.timeline.step_s
        job = job_of(replay.setup.facts) if isinstance(replay.builder, ProgramBuilder) else None
        warnings = list(replayer.prediction_of(replay).warnings)
    elif trace.events.is_empty():
        raise InputError("the input records no events; add --replayed to export a step modelled from its facts")
    files, remarks = 1, list[str]()
    if to == "chakra":
        files, events, remarks = write_chakra(single_calls(exported, job), place)
    elif to == "perfetto":
        events, remarks = write_perfetto(exported, place)
    else:
        events = write_csv(exported, place)
    return Exported(str(place.path), to, files, events, step_s, warnings + remarks)
