"""Nsight Systems' summary of kernels as CSV, from `nsys stats --report cuda_gpu_kern_sum` or saved from its window."""

import re

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import whole_job
from commtrace.parsers.kernel_totals import UNITS_S, KernelTotal, totals_trace
from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.files import decode_text, parse_csv
from commtrace.runtime.values import Marks, parse_number, parse_whole
from commtrace.trace.model import Input, Trace

NAME = "Nsight kernel summary"
# Time (%),Total Time (ns),Instances,Avg (ns),...,Name     The window puts a unit in each cell instead.
_TOTAL = re.compile(r"total time(?: \((\w+)\))?")
_HEADER = re.compile(r"(?im)^(?=.*total time(?: \(\w+\))?[ \"]*[,;\t|])(?=.*\binstances\b).*\bname\b")
_MORE = "`nsys export --type sqlite` gives the whole timeline"


def _detect(source: Source) -> bool:
    return bool(_HEADER.search(source.head_text[:4096]))


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    sheet = parse_csv(decode_text(source.read()), source.name, lambda column: column == "instances")
    # One cell with a decimal point tells which mark all of them use.
    has_points = any(re.fullmatch(r"[0-9]+\.[0-9]{1,2} ?%?", cell) for _, row in sheet.rows for cell in row.values())
    kernels = []
    for line, row in sheet.rows:
        try:
            kernels += (
                [_kernel(row, Marks.POINT if has_points else sheet.marks)]
                if {"name", "instances"} <= row.keys()
                else []
            )
        except UsageError as error:
            raise InputError(f"{source.name}, line {line}: {error}; export the summary again") from error
    if not kernels:
        raise InputError(f"{source.name}: the summary has no kernels; profile with `nsys profile --trace=cuda`")
    trace = totals_trace(kernels, sum(kernel.total_s for kernel in kernels), options.comm_kernels, _MORE)
    return [trace.replace(inputs=[Input(source.name, (NAME,), len(kernels), len(sheet.rows) - len(kernels))])]


def _kernel(row: dict[str, str], marks: Marks) -> KernelTotal:
    column = next(filter(None, map(_TOTAL.fullmatch, row)), None)
    cell = column and re.fullmatch(r"(.*?)\s*([^\W\d]*)", row[column[0]])
    if not (column and cell and (unit := (cell[2] or column[1] or "").lower()) in UNITS_S):
        raise UsageError("its Total Time is missing, or has no unit")
    total = parse_whole(cell[1], marks) if unit == "ns" and not cell[2] else parse_number(cell[1], marks)
    return KernelTotal(row["name"], parse_whole(row["instances"], marks), total * UNITS_S[unit])


FORMAT = FileFormat(NAME, _detect, _read, lambda traces, _: traces[0], lambda trace, _: whole_job(NAME, trace.facts))
