"""The table that the PyTorch profiler prints for `key_averages().table()`."""

import re
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.io.shapes import Shape, markers_of, of_kind, records_in
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues
from commtrace.parsers.kernel_totals import UNITS_S, KernelTotal, totals_trace
from commtrace.trace.model import Trace

_TIME = r"[0-9]{1,12}\.[0-9]{3}[um]?s"
_HEADER, _ROW, _TOTAL = "header", "row", "total"
_SHAPES = (
    #    Name    Self CPU %    Self CPU   CPU total %   CPU total  CPU time avg   Self CUDA   Self CUDA % ... # of Calls
    Shape(_HEADER, ("Self CPU %",), r"Name\s+(?<value>Self CPU %.*)"),
    # ncclDevKernel_AllGather_RING_LL(ncclDevK...   0.00%   0.000us   0.00%   0.000us   0.000us   1.800s ...   660
    Shape(
        _ROW, ("%  ",), rf"^\s*(?<key>\S.*?)\s\s+(?<value>[0-9.]+%\s+{_TIME}\s+(?:[0-9.]+%|0)\s+{_TIME}\s+{_TIME}\s.*)"
    ),
    Shape(_TOTAL, ("CUDA time total",), rf"Self CUDA time total: (?<value>{_TIME})"),
)
# Where a paste has lost its header.
_USUAL_COLUMNS = ["Self CPU %", "", "", "", "", "Self CUDA", "", "", "", "# of Calls"]
_NO_KERNELS = "The profiler's table has no `Self CUDA` times; add ProfilerActivity.CUDA to its activities."
_MORE = "the profiler's export_chrome_trace(), with record_shapes=True, has them"


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    """Of several tables, as each rank or each cycle prints one, the last."""
    headers = of_kind(records, _HEADER)
    columns = _cells(headers["value"][-1]) if len(headers) else _USUAL_COLUMNS
    if len(headers):
        records = records.filter(pl.col("line") >= headers["line"][-1], file=headers["file"][-1])
        records = records.filter(prefix=headers["prefix"][-1])
    rows = [
        (name, dict(zip(columns, _cells(cells), strict=False)))
        for name, cells in of_kind(records, _ROW)["key", "value"].rows()
    ]
    # A host's row repeats the time of its kernels, under a name that no kernel has.
    kernels = [
        KernelTotal(name, int(row["# of Calls"]), total_s)
        for name, row in rows
        if row.get("# of Calls", "").isdecimal() and (total_s := _seconds(row.get("Self CUDA", ""))) is not None
    ]
    if not kernels:
        return Trace.of(warnings=[_NO_KERNELS]) if len(headers) else None
    totals = of_kind(records, _TOTAL)["value"]
    trace = totals_trace(kernels, _seconds(totals[0]) if len(totals) else None, options.comm_kernels, _MORE)
    return trace.warn(f"Of {len(headers):,} profiler tables, the last was read.") if len(headers) > 1 else trace


def _cells(text: str) -> list[str]:
    return re.split(r"\s\s+", text.strip())


def _seconds(cell: str) -> float | None:
    match = re.fullmatch(r"([0-9]+\.[0-9]+)([um]?s)", cell)
    return float(match[1]) * UNITS_S[match[2]] if match else None


def _clues(records: pl.DataFrame) -> Clues | None:
    return Clues(has_steps=True) if len(of_kind(records, _ROW)) else None


FORMAT = LogFormat(
    "PyTorch profiler table", lambda block: records_in(block, _SHAPES), _build, _clues, markers=markers_of(_SHAPES)
)
