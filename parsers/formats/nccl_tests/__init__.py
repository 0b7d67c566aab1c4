"""The tables that nccl-tests and rccl-tests print, in every layout since v2.0."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.formats.nccl_tests.build import benchmark_trace, gpu_names
from commtrace.parsers.formats.nccl_tests.tables import benchmarks_in, scan
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, Standing
from commtrace.trace.model import Trace


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    files = records.partition_by("file")
    benchmarks = [one for file in files for one in benchmarks_in(file["text"], sources[file["file"][0]].name)]
    return benchmark_trace(benchmarks, options.assumed) if benchmarks else None


def _clues(records: pl.DataFrame) -> Clues | None:
    """Tests of any size belong together, if they ran on one kind of GPU."""
    if not (benchmarks := list(benchmarks_in(records["text"], ""))):
        return None
    gpus = gpu_names(benchmarks)
    return Clues({"gpu": gpus[0]} if gpus else {}, has_steps=True, standing=Standing.BENCHMARK)


FORMAT = LogFormat("nccl-tests", scan, _build, _clues)
