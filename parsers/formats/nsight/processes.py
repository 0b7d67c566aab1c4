"""An export's processes as ranks. None states its rank, so they are numbered by file and by GPU."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import polars as pl

from commtrace.parsers.combine.merge import concatenate
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto.document import Distributed, Header
from commtrace.parsers.formats.kineto.job import joined_ranks
from commtrace.parsers.formats.kineto.rank import gpu_ranks
from commtrace.parsers.formats.nsight import NAME
from commtrace.parsers.formats.nsight.database import export_of
from commtrace.parsers.io.sources import Source
from commtrace.parsers.kernel_names import comm_kernel_test
from commtrace.parsers.ranks.matching import rank_in_name
from commtrace.trace.facts import Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.vocabulary import facts_from_log

_OF_A_RANK = ("events", "steps", "ranks", "dependencies")
_NO_STEPS = "To mark the steps, put each in an NVTX range named as in `step 12`, or add --assume steps=N."
_NO_SIZES = "Nsight's export gives no sizes or groups; a PyTorch profiler trace with record_shapes=True has both."


def read_export(source: Source, options: ReadOptions) -> Trace:
    """Its processes end to end, as ranks from 0."""
    export = export_of(source, comm_kernel_test(options.comm_kernels))
    headers = [Header(Distributed(rank=rank), [], None, export.base_ns, False) for rank in range(export.processes)]
    trace = concatenate(gpu_ranks(export.records, headers))
    facts = facts_from_log(Origin.MEASURED, gpu=export.gpu)
    return trace.replace(facts=facts, inputs=[Input(source.name, (NAME,), trace.events.height, 0)])


def combine_exports(exports: Sequence[Trace], options: ReadOptions) -> Trace:
    in_order = sorted(exports, key=lambda export: rank_in_name(PurePath(export.inputs[0].path).stem) or 0)
    recorded = sum(export.ranks.height for export in exports)
    gpus = max(recorded, options.assumed.gpus or 0)
    trace = joined_ranks(list(_ranks(in_order, gpus)))
    notices = ["Nsight states no ranks, so its processes are numbered by file and GPU, and taken to be the whole job."]
    return trace.replace(
        facts=trace.facts.learn(Origin.DERIVED, gpus=gpus),
        inputs=[file for export in exports for file in export.inputs],
        warnings=[*(note for export in exports for note in export.notes), *notices],
        hints=[_NO_SIZES] if len(trace.steps) else [_NO_SIZES, _NO_STEPS],
    )


def _ranks(exports: Sequence[Trace], gpus: int) -> Iterator[Trace]:
    first_rank = 0
    for export in exports:
        groups = export.groups.with_columns(size=pl.lit(gpus, pl.Int32), ranks=pl.int_ranges(0, gpus, dtype=pl.Int32))
        tables = {name: getattr(export, name).with_columns(pl.col("rank") + first_rank) for name in _OF_A_RANK}
        for rank in tables["ranks"]["rank"]:
            own = {name: table.filter(rank=rank) for name, table in tables.items()}
            yield dataclasses.replace(export, groups=groups, **own)
        first_rank += export.ranks.height
