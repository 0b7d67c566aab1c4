"""Floods of messages too small to use the link."""

from collections.abc import Iterator

import polars as pl

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding
from commtrace.analysis.wording import times_a_step
from commtrace.runtime.units import format_bytes, format_number, format_percent
from commtrace.trace.operations import Op

# Below about this size, latency takes longer than the bytes on any link between GPUs.
_TINY_BYTES = 2**18
_FLOOD_PER_STEP = 50


def find(evidence: Evidence) -> Iterator[Finding]:
    run, priced = evidence.run, evidence.accounts.comm
    calls = run.comm.filter(run.steady).with_columns(transfer_s=None) if priced is None else priced
    tiny = calls.filter(pl.col("size_bytes").is_between(1, _TINY_BYTES - 1))
    if tiny.is_empty() or not run.step_count:
        return
    rank_steps, count = calls["rank"].n_unique() * run.step_count, float(tiny["calls"].sum())
    lost_s = float(tiny["transfer_s"].sum()) / rank_steps if tiny["transfer_s"].count() else None
    if count / rank_steps < _FLOOD_PER_STEP or evidence.negligible(lost_s):
        return
    kinds = tiny.group_by("group_name", "op", "size_bytes").agg(pl.col("calls").sum())
    group, op, size_bytes, commonest = kinds.sort("calls", "size_bytes", "op", "group_name").row(-1)
    yield Finding(
        kind="tiny_messages",
        message=f"{format_number(count / rank_steps)} calls a step carry under {format_bytes(_TINY_BYTES)} each, and "
        "pay mostly latency.",
        lost_s=lost_s,
        evidence=[
            f"They are {format_percent(count / float(calls['calls'].sum()))} of all calls. The commonest is the "
            f"{group} {op} of {format_bytes(size_bytes)}, {times_a_step(commonest / rank_steps)}."
        ],
        remedy=f"Keep small weights whole, or gather larger units at once{evidence.how('persistent_params')}."
        if op == Op.ALL_GATHER
        else "Reduce in larger buckets, and gather scalars such as norms and metrics into one tensor.",
    )
