"""Several Traces of one run into one."""

import dataclasses
import functools
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.combine.duplicates import counted_once
from commtrace.parsers.ranks.roles import with_roles
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.schema import TABLES, Kind, Timing

_TRUST = {Origin.ASSUMED: 0, Origin.DERIVED: 1, Origin.MEASURED: 2}


def merge_facts(first: Facts, second: Facts) -> Facts:
    """Each fact from the side that knows it better, or from `first` if both know it equally well."""
    first = first.with_unmodelled(second)
    for name, value in second.forget("unmodelled").known().items():
        if name not in first.origins or _TRUST[second.origins[name]] > _TRUST[first.origins[name]]:
            first = first.learn(second.origins[name], **{name: value})
    return first


def concatenate(traces: Sequence[Trace]) -> Trace:
    """All rows of all `traces`, with their groups and calls renumbered to stay apart."""
    return _stacked(_numbered_apart(traces))


def _numbered_apart(traces: Sequence[Trace]) -> list[Trace]:
    shifted, groups, calls = [], 0, 0
    for trace in traces:
        events = trace.events
        if groups or calls:
            events = events.with_columns(pl.col("group") + groups, pl.col("call") + calls)
        tables = {name: getattr(trace, name).with_columns(pl.col("group") + groups) for name in ("groups", "counters")}
        shifted.append(dataclasses.replace(trace, events=events, **tables))
        groups += _ids_used(trace.groups["group"])
        calls += _ids_used(trace.events["call"])
    return shifted


def _ids_used(ids: pl.Series) -> int:
    largest = ids.max()
    return largest + 1 if isinstance(largest, int) else 0


def _stacked(traces: Sequence[Trace]) -> Trace:
    return Trace.of(
        functools.reduce(merge_facts, (trace.facts for trace in traces)),
        notes=[note for trace in traces for note in trace.notes],
        inputs=[file for trace in traces for file in trace.inputs],
        **{name: pl.concat([getattr(trace, name) for trace in traces]) for name in TABLES},
    )


def merge(traces: Sequence[Trace]) -> Trace:
    """One Trace from several formats' views of a run, in which no call counts twice."""
    views = counted_once(_numbered_apart(_of_one_size(traces)))
    whole = _stacked(views)
    if sum(not view.groups.is_empty() or bool(view.facts.known()) for view in views) > 1:
        whole = _with_members(with_roles(whole, whole.facts))
    ranks = whole.ranks.group_by("rank", maintain_order=True).agg(
        pl.exclude("recorded").drop_nulls().first(), pl.col("recorded").max()
    )
    merit = functools.partial(_step_merit, events_need_steps=whole.events["step"].count() > 0)
    return whole.replace(steps=max(views, key=merit).steps, ranks=ranks)


def _of_one_size(views: Sequence[Trace]) -> list[Trace]:
    """Some formats show their size only once all their files are joined, too late for sorting them into jobs.

    Benchmarks are run at many sizes on purpose.
    """
    measured = (view for view in views if view.facts.origins.get("gpus") == Origin.MEASURED)
    sized = [view for view in measured if not (view.events["timing"] == Timing.BENCHMARK).any()]
    gpus = max(sized, key=lambda view: view.steps.height).facts.gpus if sized else None
    strays = [view for view in sized if view.facts.gpus != gpus]
    warnings = (
        f"Left out what the inputs hold of a job of {view.facts.gpus} GPUs, as this one has {gpus}; "
        "give each job's files on their own."
        for view in strays
    )
    return [*(view for view in views if view not in strays), Trace.of(warnings=warnings)]


def _step_merit(view: Trace, events_need_steps: bool) -> tuple[bool, bool, int]:
    """A profiler's events cover only its own few steps, and are counted against those.

    Next comes the training loop's own clock, as Megatron's over DeepSpeed's markers, since only it leaves out a batch
    ramp-up and evaluation. But recorded calls keep the finest steps, by which they are numbered.
    """
    steps = view.steps["step"].n_unique()
    is_profile = steps > 0 and bool((view.events["kind"] == Kind.COMPUTE).any())
    runs_the_loop = view.facts.origins.get("framework") == Origin.MEASURED and not view.steps["warmup"].all()
    return is_profile, runs_the_loop and not events_need_steps, steps


def _with_members(trace: Trace) -> Trace:
    """A group known only by its size has the members of the one such group that its rank is known to be in."""
    vague = trace.groups.filter(pl.col("ranks").is_null()).select("group", "size")
    known = trace.groups.filter(pl.col("ranks").is_not_null(), pl.col("origin") == Origin.MEASURED)
    if vague.is_empty() or known.is_empty():
        return trace
    homes = known.select("size", members="ranks").unique().with_columns(rank="members").explode("rank")
    found = (
        trace.events.select("group", "rank")
        .unique()
        .join(vague, on="group")
        .join(homes, on=["size", "rank"])
        .group_by("group")
        .agg(pl.col("members").first(), choices=pl.col("members").n_unique())
        .filter(pl.col("choices") == 1)
    )
    groups = trace.groups.join(found, on="group", how="left", maintain_order="left")
    return trace.replace(groups=groups.with_columns(ranks=pl.coalesce("ranks", "members")).drop("members", "choices"))
