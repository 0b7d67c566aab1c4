"""The files of a job, one or more per rank, as one Trace on one clock."""

import functools
from collections.abc import Iterator, Sequence

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto import matching
from commtrace.parsers.formats.kineto.files import numbered_files
from commtrace.parsers.formats.kineto.groups import NAME_SEPARATOR
from commtrace.parsers.formats.kineto.roles import described_role, guessed_role
from commtrace.parsers.merge import merge_facts
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Role
from commtrace.trace.schema import GROUPS, Kind, Timing

_IS_COMM = pl.col("kind") == Kind.COMM
_AXES = (Role.TP, Role.PP, Role.CP, Role.EP)
# A few collectives at the edges of a recording belong to no step; more than this share deserve a warning.
_OUTSIDE_SHARE = 0.1


def combine_ranks(traces: Sequence[Trace], options: ReadOptions) -> Trace:
    files, remarks = numbered_files(traces)
    facts = functools.reduce(merge_facts, (file.facts for file in files))
    groups, events = _shared_groups(files)
    ranks = pl.concat(file.ranks for file in files).unique("rank", keep="first").sort("rank")
    calls, offsets = _calls_and_clocks(events, groups, ranks)
    offsets_ns, matched = dict(offsets.iter_rows()), calls.partition_by("rank", as_dict=True, include_key=False)
    parts, steps = [], []
    for file, table in zip(files, events, strict=True):
        rank = file.ranks["rank"][0]
        if (rank,) in matched:
            table = table.update(matched[rank,], on="event")
        parts.append(table.with_columns(pl.col("launch_ns", "start_ns") + offsets_ns.get(rank, 0)))
        steps.append(file.steps.with_columns(pl.col("start_ns") + offsets_ns.get(rank, 0)))
    whole = pl.concat(parts, rechunk=False)
    groups = _with_roles(groups, whole, facts.gpus)
    trace = Trace.of(
        _with_layout(facts, groups, ranks),
        events=whole,
        groups=groups,
        steps=pl.concat(steps),
        ranks=ranks,
        dependencies=pl.concat(file.dependencies for file in files),
        warnings=[*(text for trace in traces for text in trace.warnings), *remarks],
        inputs=[file for trace in traces for file in trace.inputs],
    )
    return trace.replace(hints=_hints(trace)).warn(*_warnings(trace))


def _shared_groups(files: Sequence[Trace]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """One row for each group however many ranks name it, and each file's events in those numbers."""
    known: list[pl.DataFrame] = []
    numbers: dict[object, int] = {}
    events = []
    for file in files:
        own = {}
        digests = file.groups["ranks"].hash()
        for row, (group, name, size) in enumerate(file.groups.select("group", "name", "size").iter_rows()):
            key = (name.partition(NAME_SEPARATOR)[0], size, digests[row])
            if key not in numbers:
                numbers[key] = len(known)
                known.append(file.groups[row].with_columns(group=pl.lit(len(known), pl.Int32)))
            own[group] = numbers[key]
        events.append(file.events.with_columns(pl.col("group").replace(own)) if own else file.events)
    return pl.concat([pl.DataFrame(schema=GROUPS), *known]), events


def _calls_and_clocks(
    events: Sequence[pl.DataFrame], groups: pl.DataFrame, ranks: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `call` and `size_bytes` of each matched `rank` and `event`, and the `offset_ns` of each `rank`'s clock."""
    if ranks.height < 2:
        return pl.DataFrame(schema=["rank", "event"]), pl.DataFrame(schema=["rank", "offset_ns"])
    # Without members or a name, ranks whose groups look alike may still be in different ones.
    countable = pl.col("ranks").is_not_null() | (pl.col("origin") == Origin.MEASURED)
    traits = groups.select("group", countable=countable, members=pl.col("size").fill_null(ranks.height))
    comm = pl.concat(map(_timed_comm, events)).join(traits, on="group", maintain_order="left")
    calls = matching.with_calls(comm)
    offsets = matching.clock_offsets(calls, one_host=ranks["host"].n_unique() == 1 and not ranks["host"].has_nulls())
    calls = calls.join(offsets, on="rank", how="left").with_columns(
        pl.col("start_ns", "end_ns", "released_ns") + pl.col("offset_ns").fill_null(0)
    )
    calls = matching.without_circles(matching.mended(calls))
    # An uneven all-to-all lasts as long as its largest buffer needs.
    return calls.select("rank", "event", "call", pl.col("size_bytes").max().over("call")), offsets


def _timed_comm(events: pl.DataFrame) -> pl.DataFrame:
    end_ns = pl.col("start_ns") + pl.col("duration_ns")
    return (
        events.lazy()
        .with_columns(end_ns=end_ns, released_ns=pl.min_horizontal(end_ns, pl.col("start_ns").shift(-1).over("stream")))
        .filter(_IS_COMM, pl.col("timing") != Timing.ENQUEUE)
        .sort(pl.col("launch_ns").fill_null(0), "event")
        .select("rank", "event", "op", "group", "peer", "size_bytes", "sequence", "step", "^(start|end|released)_ns$")
        .collect()
    )


def _with_roles(groups: pl.DataFrame, events: pl.DataFrame, world_size: int | None) -> pl.DataFrame:
    paired = dict(events.filter(_IS_COMM).group_by("group").agg(pl.col("op").is_in(POINT_TO_POINT).all()).iter_rows())
    rows = groups.rows(named=True)
    siblings = [row["ranks"] for row in rows if row["ranks"] and paired.get(row["group"]) is False]
    for row in rows:
        name, _, description = row["name"].partition(NAME_SEPARATOR)
        role = described_role(description)
        if not role and description in ("", "undefined"):
            if role := guessed_role(row["ranks"] or [], paired.get(row["group"], False), siblings):
                row["origin"] = Origin.ASSUMED.value
            elif row["size"] is not None and row["size"] == world_size:
                role = Role.WORLD
            description = f"group {name}" if name.isdigit() else name
        row["name"] = role.value if role else description
    return pl.DataFrame(rows, schema=GROUPS)


def _with_layout(facts: Facts, groups: pl.DataFrame, ranks: pl.DataFrame) -> Facts:
    for role in _AXES:
        sizes = groups.filter(pl.col("name") == role, pl.col("origin") == Origin.MEASURED)["size"].unique()
        facts = facts.fill(Origin.DERIVED, **{role.value: sizes[0] if len(sizes) == 1 else None})
    if ranks.height == facts.gpus and not ranks["host"].has_nulls():
        facts = facts.learn(Origin.DERIVED, gpus_per_node=ranks["host"].unique_counts().max())
    return facts


def _warnings(trace: Trace) -> Iterator[str]:
    comm, world_size = trace.events.filter(_IS_COMM), trace.facts.gpus
    if world_size and trace.ranks.height < world_size and not comm.is_empty():
        yield (
            f"{trace.ranks.height:,} of {world_size:,} ranks {'was' if trace.ranks.height == 1 else 'were'} profiled, "
            "so a collective's time may hide waiting for the others."
        )
    if trace.steps.height and (outside := comm["step"].null_count()) > _OUTSIDE_SHARE * comm.height:
        yield f"{outside:,} of {comm.height:,} collectives lie outside the marked steps, which inflates calls per step."
    if not trace.groups.filter(pl.col("origin") == Origin.ASSUMED, pl.col("name") == Role.WORLD).is_empty():
        yield "The trace does not name the group of some collectives; they are taken to span the whole job."


def _hints(trace: Trace) -> Iterator[str]:
    comm = trace.events.filter(_IS_COMM)
    if (comm["timing"] == Timing.ENQUEUE).any():
        yield "Add ProfilerActivity.CUDA to the profiler's activities to time the collectives."
    if comm["size_bytes"].null_count() * 2 > comm.height:
        yield "Profile with record_shapes=True to record the sizes of collectives."
    if trace.steps.is_empty():
        yield "Give the profiler a schedule and call its step() after each training step to mark the steps."
    if comm.is_empty() and (trace.facts.gpus or 1) > 1:
        yield "No kernel's name looks like communication; name yours with --comm-kernel PATTERN."
