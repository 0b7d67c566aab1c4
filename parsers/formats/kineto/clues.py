"""Which job a profiler trace is of."""

import re
from collections.abc import Hashable

from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, fact_claims, span_of
from commtrace.trace.model import Trace

# "cat": "cpu_op", "name": "aten::mm", "pid": 4711      A kernel's `pid` is its device.
_PROCESS = re.compile(rb'"cat": ?"(?:cpu_op|user_annotation|cuda_runtime)",[^{}]{0,2000}?"pid": ?([0-9]{1,9})')


def clues(trace: Trace, source: Source) -> Clues:
    """A rank may be recorded several times, but by one process, and in other steps each time."""
    rank, span = trace.ranks["rank"][0], span_of(trace.events["start_ns"], 1e9)
    starts_ns = dict(zip(trace.steps["step"], trace.steps["start_ns"], strict=True))
    claims = fact_claims(trace.facts)
    if rank is not None:
        claims |= {("profiled step", rank, step): start_ns for step, start_ns in starts_ns.items()}
        if process := _PROCESS.search(source.head):
            claims["profiled process", rank] = process[1]
    moments_s: dict[Hashable, float] = {
        ("profiled step", step): start_ns / 1e9 for step, start_ns in starts_ns.items() if span and start_ns
    }
    return Clues(claims, moments_s, span=span, begins=rank == 0, has_steps=True)
