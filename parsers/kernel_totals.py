"""A profiler's table of kernels, each with its calls and total time, as a Trace."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.kernel_names import comm_kernel_test, op_of_kernel
from commtrace.runtime.units import format_percent
from commtrace.trace.model import Trace
from commtrace.trace.schema import Timing

UNITS_S = {"ns": 1e-9, "us": 1e-6, "\u03bcs": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1.0}
_LONGEST_S = 1e8


class KernelTotal(NamedTuple):
    name: str
    calls: int
    total_s: float


def totals_trace(kernels: Sequence[KernelTotal], all_s: float | None, patterns: Sequence[str], more: str) -> Trace:
    """`all_s` is the time of all kernels. `more` says how to record what a table cannot show."""
    is_comm = comm_kernel_test(patterns)
    comm = [one for one in kernels if is_comm(one.name) and 0 < one.calls < 2**53 and one.total_s < _LONGEST_S]
    events = [
        {"op": op_of_kernel(name).value, "name": name, "calls": calls, "duration_ns": round(total_s / calls * 1e9)}
        for name, calls, total_s in comm
    ]
    shown = "No kernel in the table communicates."
    if comm:
        share = f" are {format_percent(sum(one.total_s for one in comm) / all_s)} of the GPU time, and" if all_s else ""
        shown = f"The table's communication kernels{share} include waiting for other ranks; they may overlap compute."
    return Trace.of(
        events=pl.DataFrame(events).with_columns(timing=pl.lit(Timing.MEAN.value)) if events else None,
        hints=[shown, f"A table has no sizes, ranks or steps; {more}."],
    )
