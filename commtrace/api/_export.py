from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import msgspec

from commtrace.api._hardware import CatalogSource
from commtrace.api._load import Assume, Inputs, load
from commtrace.api._replay import replayer_of
from commtrace.export import ExportFormat
from commtrace.export.chakra import write_chakra
from commtrace.export.perfetto import write_perfetto
from commtrace.export.replayed import Run, replayed_run
from commtrace.export.single_calls import single_calls
from commtrace.export.table import write_csv
from commtrace.replay.from_facts import FactsBuilder
from commtrace.runtime.errors import InputError, UsageError, unknown_name
from commtrace.trace.vocabulary import facts_from
from commtrace.training.job import job_of


class Exported(msgspec.Struct, frozen=True):
    path: str
    format: str
    files: int
    events: int  # Slices, rows, or nodes over all ranks.
    step_s: float | None  # Of the replay; None for the run as recorded.
    warnings: list[str]


def export(
    inputs: Inputs,
    what_if: Mapping[str, object] | None = None,
    *,
    to: ExportFormat,
    replayed: bool = False,
    assume: Assume = (),
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    output: str | Path,
) -> Exported:
    """Writes the run for another tool: as recorded, or as replayed if `replayed`, `what_if` or `cluster` is given.

    `output` is a file for `perfetto` and `csv`, and a folder for `chakra`.
    """
    if to not in get_args(ExportFormat):
        raise UsageError(unknown_name("format", to, get_args(ExportFormat)))
    trace, path = load(inputs, assume=assume, catalog=catalog), Path(output)
    if any(Path(file.path).resolve().is_relative_to(path.resolve()) for file in trace.inputs):
        raise UsageError(f"{path}: writing there would replace an input; choose another path")
    run, job, step_s, warnings = Run(trace), None, None, list(trace.warnings)
    if replayed or what_if or cluster:
        replayer = replayer_of(trace, (), cluster, catalog)
        replay = replayer.replay(facts_from(what_if or {}))
        run, step_s = replayed_run(replay.timeline, replay.setup.facts), replay.timeline.step_s
        job = job_of(replay.setup.facts) if isinstance(replay.builder, FactsBuilder) else None
        warnings = list(replayer.prediction_of(replay).warnings)
    elif trace.events.is_empty():
        raise InputError("the input records no events; add --replayed to export a step modelled from its facts")
    files, remarks = 1, list[str]()
    if to == "chakra":
        files, events, remarks = write_chakra(single_calls(run, job), path)
    elif to == "perfetto":
        events, remarks = write_perfetto(run, path)
    else:
        events = write_csv(run, path)
    return Exported(str(path), to, files, events, step_s, warnings + remarks)
