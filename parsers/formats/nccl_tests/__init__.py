"""The tables that nccl-tests and rccl-tests print, in every layout since v2.0."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.formats.nccl_tests.build import benchmark_trace
from commtrace.parsers.formats.nccl_tests.tables import benchmarks_in, scan
from commtrace.parsers.sources import Source
from commtrace.trace.model import Trace


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    files = records.partition_by("file")
    benchmarks = [one for file in files for one in benchmarks_in(file["text"], sources[file["file"][0]].name)]
    return benchmark_trace(benchmarks, options.assumed) if benchmarks else None


FORMAT = LogFormat("nccl-tests", scan, _build)
