"""The files of a job, one or more per rank, as one Trace on one clock."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import polars as pl

from commtrace.parsers.combine.merge import merge_facts
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto import matching
from commtrace.parsers.formats.kineto.files import numbered_files
from commtrace.parsers.formats.kineto.groups import NAME_SEPARATOR
from commtrace.parsers.formats.kineto.roles import guessed_role, one_of_each_shape
from commtrace.parsers.ranks.roles import described_role
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import BOOKKEEPING_BYTES, POINT_TO_POINT, Role
from commtrace.trace.schema import EVENTS_AT_ONCE, GROUPS, Kind, Timing

_IS_COMM = pl.col("kind") == Kind.COMM
_AXES = (Role.TP, Role.PP, Role.CP, Role.EP)
# A few collectives at the edges of a recording belong to no step; more than this share deserve a warning.
_OUTSIDE_SHARE = 0.1


def combine_ranks(traces: Sequence[Trace], options: ReadOptions) -> Trace:
    files, remarks = numbered_files(traces)
    trace = joined_ranks(files).replace(inputs=[file for trace in traces for file in trace.inputs])
    trace = trace.warn(*(note for trace in traces for note in trace.notes), *remarks)
    return trace.hint(*_hints(trace)).warn(*_warnings(trace))


def joined_ranks(files: Sequence[Trace]) -> Trace:
    """Each of `files` is of one rank, and they are in order."""
    facts = functools.reduce(merge_facts, (file.facts for file in files))
    events = pl.concat((file.events for file in files), rechunk=False)
    file_of_event = _owners([file.events.height for file in files])
    groups, numbers = _shared_groups(files, events["group"], file_of_event)
    events = events.with_columns(numbers)
    steps = pl.concat((file.steps for file in files), rechunk=True)
    ranks = pl.concat(file.ranks for file in files).unique("rank", keep="first").sort("rank")
    if ranks.height > 1:
        comm = pl.concat(_timed_comm(events, file_of_event, rows) for rows in _some_files(file_of_event))
        calls, offsets = _calls_and_clocks(comm, groups, ranks)
        offset_ns = pl.col("rank").replace_strict(
            offsets["rank"], offsets["offset_ns"], default=0, return_dtype=pl.Int64
        )
        events = events.with_columns(
            *(events[name].scatter(calls["row"], calls[name]) for name in ("call", "size_bytes")),
            pl.col("launch_ns", "start_ns") + offset_ns,
        )
        steps = steps.with_columns(pl.col("start_ns") + offset_ns)
    groups = _with_roles(groups, events, facts.gpus)
    return Trace.of(
        _with_layout(facts, groups, ranks),
        events=events,
        groups=groups,
        steps=steps,
        ranks=ranks,
        dependencies=pl.concat((file.dependencies for file in files), rechunk=True),
    )


def _owners(counts: list[int]) -> pl.Series:
    """For each row of tables that were put end to end, which of them it came from."""
    return pl.Series("file", counts).cum_sum().search_sorted(pl.int_range(sum(counts), eager=True), side="right")


def _shared_groups(files: Sequence[Trace], own: pl.Series, file_of_event: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """One row for each group however many ranks name it, and the events' `own` group numbers turned into those."""
    named = pl.concat(file.groups for file in files).with_row_index("row")
    identity = pl.col("name").str.split(NAME_SEPARATOR).list.first(), "size", pl.col("ranks").hash()
    named = named.with_columns(group=pl.col("row").min().over(*identity).rank("dense").cast(pl.Int32) - 1)
    first_rows = pl.Series([0, *(file.groups.height for file in files)]).cum_sum()
    numbers = named["group"].gather(first_rows.gather(file_of_event) + own)
    return named.unique("group", keep="first", maintain_order=True).drop("row"), numbers


def _calls_and_clocks(
    comm: pl.DataFrame, groups: pl.DataFrame, ranks: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `call` and `size_bytes` of each matched `row` of the events, and the `offset_ns` of each `rank`'s clock."""
    # Without members or a name, ranks whose groups look alike may still be in different ones.
    countable = pl.col("ranks").is_not_null() | (pl.col("origin") == Origin.MEASURED)
    traits = groups.select("group", countable=countable, members=pl.col("size").fill_null(ranks.height))
    calls = matching.with_calls(comm.join(traits, on="group", maintain_order="left"))
    offsets = matching.clock_offsets(calls, one_host=ranks["host"].n_unique() == 1 and not ranks["host"].has_nulls())
    calls = calls.join(offsets, on="rank", how="left").with_columns(
        pl.col("start_ns", "end_ns", "released_ns") + pl.col("offset_ns").fill_null(0)
    )
    calls = matching.without_circles(matching.mended(calls))
    # An uneven all-to-all lasts as long as its largest buffer needs.
    return calls.select("row", "call", pl.col("size_bytes").max().over("call")), offsets


def _some_files(file_of_event: pl.Series) -> list[slice]:
    """The rows of a few whole files at a time."""
    firsts = file_of_event.search_sorted(file_of_event.gather_every(EVENTS_AT_ONCE)).unique(maintain_order=True)
    return list(itertools.starmap(slice, itertools.pairwise([0, *firsts[1:], len(file_of_event)])))


def _timed_comm(events: pl.DataFrame, file_of_event: pl.Series, rows: slice) -> pl.DataFrame:
    end_ns = pl.col("start_ns") + pl.col("duration_ns")
    next_ns = pl.col("start_ns").shift(-1).over("file", "stream")
    return (
        events[rows]
        .lazy()
        .with_row_index("row", rows.start)
        .with_columns(file=file_of_event[rows])
        .with_columns(end_ns=end_ns, released_ns=pl.min_horizontal(end_ns, next_ns))
        .filter(_IS_COMM, pl.col("timing") != Timing.ENQUEUE)
        .sort("file", pl.col("launch_ns").fill_null(0), "event")
        .select(
            "row", "rank", "event", "op", "group", "peer", "size_bytes", "sequence", "step", "^(start|end|released)_ns$"
        )
        .collect(engine="in-memory")
    )


def _with_roles(groups: pl.DataFrame, events: pl.DataFrame, world_size: int | None) -> pl.DataFrame:
    comm = events.select("kind", "group", "op", "size_bytes").filter(_IS_COMM)
    bulk = comm.filter(pl.col("size_bytes").fill_null(BOOKKEEPING_BYTES + 1) > BOOKKEEPING_BYTES)
    # Where nothing but sends carry data, a world that has them is one pipeline.
    only_sends = bulk.height > 0 and bulk["op"].is_in(POINT_TO_POINT).all()
    paired = dict(comm.group_by("group").agg(pl.col("op").is_in(POINT_TO_POINT).all()).iter_rows())
    rows = groups.rows(named=True)
    siblings = one_of_each_shape(row["ranks"] for row in rows if row["ranks"] and paired.get(row["group"]) is False)
    for row in rows:
        name, _, description = row["name"].partition(NAME_SEPARATOR)
        role = described_role(description)
        if not role and description in ("", "undefined"):
            if role := guessed_role(row["ranks"] or [], paired.get(row["group"], False), siblings):
                row["origin"] = Origin.ASSUMED.value
            elif row["size"] is not None and row["size"] == world_size:
                role = Role.WORLD
            description = f"group {name}" if name.isdigit() else name
        if role is Role.WORLD and only_sends and row["group"] in bulk["group"]:
            role, row["origin"] = Role.PP, Origin.DERIVED.value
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
    comm, world_size = trace.events.select("kind", "step").filter(_IS_COMM), trace.facts.gpus
    if world_size and trace.ranks.height < world_size and not comm.is_empty():
        yield (
            f"{trace.ranks.height:,} of {world_size:,} ranks {'was' if trace.ranks.height == 1 else 'were'} profiled, "
            "so a collective's time may hide waiting for the others."
        )
    if trace.steps.height and (outside := comm["step"].null_count()) > _OUTSIDE_SHARE * comm.height:
        yield f"{outside:,} of {comm.height:,} collectives lie outside the marked steps; calls per step leave them out."
    if not trace.groups.filter(pl.col("origin") == Origin.ASSUMED, pl.col("name") == Role.WORLD).is_empty():
        yield "The trace does not name the group of some collectives; they are taken to span the whole job."


def _hints(trace: Trace) -> Iterator[str]:
    comm = trace.events.select("kind", "timing", "size_bytes").filter(_IS_COMM)
    if (comm["timing"] == Timing.ENQUEUE).any():
        yield "Add ProfilerActivity.CUDA to the profiler's activities to time the collectives."
    if comm["size_bytes"].null_count() * 2 > comm.height:
        yield "Profile with record_shapes=True to record the sizes of collectives."
    if trace.steps.is_empty():
        yield "Give the profiler a schedule and call its step() after each training step to mark the steps."
    if comm.is_empty() and (trace.facts.gpus or 1) > 1:
        yield "No kernel's name looks like communication; name yours with --comm-kernel PATTERN."
