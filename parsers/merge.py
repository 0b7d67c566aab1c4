"""Several Traces of one run into one."""

import functools
from collections.abc import Sequence

import polars as pl

from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.schema import TABLES

_TRUST = {Origin.ASSUMED: 0, Origin.DERIVED: 1, Origin.MEASURED: 2}


def merge_facts(first: Facts, second: Facts) -> Facts:
    """Each fact from the side that knows it better, or from `first` if both know it equally well."""
    for name, value in second.known().items():
        if name not in first.origins or _TRUST[second.origins[name]] > _TRUST[first.origins[name]]:
            first = first.learn(second.origins[name], **{name: value})
    return first


def concatenate(traces: Sequence[Trace]) -> Trace:
    """All rows of all `traces`, with their groups and calls renumbered to stay apart."""
    shifted, groups, calls = [], 0, 0
    for trace in traces:
        events = trace.events.with_columns(pl.col("group") + groups, pl.col("call") + calls)
        shifted.append(
            trace.tables() | {"events": events, "groups": trace.groups.with_columns(pl.col("group") + groups)}
        )
        groups += _ids_used(trace.groups["group"])
        calls += _ids_used(trace.events["call"])
    return Trace.of(
        functools.reduce(merge_facts, (trace.facts for trace in traces)),
        warnings=[text for trace in traces for text in trace.warnings],
        hints=[text for trace in traces for text in trace.hints],
        inputs=[file for trace in traces for file in trace.inputs],
        **{name: pl.concat([tables[name] for tables in shifted]) for name in TABLES},
    )


def _ids_used(ids: pl.Series) -> int:
    largest = ids.max()
    return largest + 1 if isinstance(largest, int) else 0


def merge(traces: Sequence[Trace]) -> Trace:
    """One Trace from several formats' views of a run. The steps are those of the view with the most."""
    finest = max(traces, key=lambda trace: trace.steps["step"].n_unique())
    whole = concatenate(traces)
    ranks = whole.ranks.group_by("rank", maintain_order=True).agg(pl.all().drop_nulls().first())
    return whole.replace(steps=finest.steps, ranks=ranks)
