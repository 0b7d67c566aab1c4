"""A Trace cut down to some of its steps."""

import re

import polars as pl

from commtrace.runtime.errors import InputError, UsageError
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace

# 100:200, 100: or :200, both ends included.
_RANGE = re.compile(r"\s*(\d{0,18})\s*(?::|-|\.\.)\s*(\d{0,18})\s*")


def within_steps(trace: Trace, steps: str) -> Trace:
    """Events that are known only in total, as a summary table's are, belong to no range and are left out."""
    if not (match := _RANGE.fullmatch(steps)):
        raise UsageError(f"{steps!r} is not a range of steps; write FIRST:LAST, as in 100:200, 100: or :200")
    inside = pl.col("step").is_between(int(match[1] or 0), int(match[2] or 10**18))
    if (kept := trace.steps.filter(inside)).is_empty():
        first, last = trace.steps["step"].min(), trace.steps["step"].max()
        held = "it marks no steps" if first is None else f"choose from {first!s}:{last!s}"
        raise InputError(f"the input has no step in {steps}; {held}")
    facts, batch = trace.facts.forget("step_s", "steps"), kept.sort("step")["batch"].drop_nulls().last()
    return trace.replace(
        facts=facts.learn(Origin.MEASURED, global_batch=batch),
        steps=kept,
        attempts=None,
        events=trace.events.filter(inside | pl.col("calls_per_step").is_not_null()),
        timers=trace.timers.filter(inside),
    )
