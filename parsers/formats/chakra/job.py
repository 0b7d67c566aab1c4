"""The files of a job's ranks to one Trace."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.combine.merge import concatenate
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.ranks.matching import call_ids, missing_ranks, one_per_rank
from commtrace.parsers.ranks.roles import described_role
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Role
from commtrace.trace.schema import GROUPS

_EVERYONE = "0"


def combine(files: Sequence[Trace], options: ReadOptions) -> Trace:
    own = [file for file in files if not file.ranks.is_empty()]
    if not own:
        return Trace.of()  # Lists of numbers alone could be anything.
    trace = concatenate([*one_per_rank(own), *(file for file in files if file.ranks.is_empty())])
    recorded = sorted(trace.ranks["rank"])
    joined = _joined_groups(trace)
    world_size, origin = _world_size(trace, joined, recorded, options)
    groups = _groups(joined, world_size, everyone=len(recorded) == world_size)
    ranks = pl.DataFrame({"rank": range(world_size) if world_size else recorded})
    ranks = ranks.with_columns(recorded=pl.col("rank").is_in(recorded))
    trace = trace.replace(
        facts=trace.facts.learn(origin, gpus=world_size),
        events=_matched(trace.events, joined, groups),
        groups=groups,
        ranks=ranks,
    )
    if world_size is None:
        return trace.warn("A Chakra trace of one rank does not say how many there are; give --assume gpus=N.")
    copies = sum(file.ranks.is_empty() and file.groups.is_empty() for file in files)
    absent = missing_ranks(ranks) if len(own) + copies < world_size else None
    return trace.warn(f"There is no Chakra trace of {absent}.") if absent else trace


def _joined_groups(trace: Trace) -> pl.DataFrame:
    """One row per `pg_name`, with the numbers that it had in the files and the ranks `seen` to use it."""
    parts = pl.col("name").str.splitn(":", 2).struct.rename_fields(["pg_name", "description"]).struct.unnest()
    users = trace.events.select("group", "rank").unique()
    return (
        trace.groups.with_columns(parts)
        .join(users, on="group", how="left", maintain_order="left")
        .group_by("pg_name", maintain_order=True)
        .agg(
            pl.col("size", "description").max(),
            pl.col("ranks").drop_nulls().first(),
            own=pl.col("group").unique(),
            seen=pl.col("rank").drop_nulls().unique().sort(),
        )
        .with_row_index("group")
    )


def _world_size(
    trace: Trace, joined: pl.DataFrame, recorded: list[int], options: ReadOptions
) -> tuple[int | None, Origin]:
    named = joined.select(pl.col("ranks").list.max().max()).item() or 0
    least = max(named, recorded[-1], trace.events.select(pl.col("peer").max()).item() or 0) + 1
    stated = trace.facts.gpus or joined.filter(pl.col("pg_name") == _EVERYONE).select(pl.col("size").max()).item()
    if stated and stated >= least:
        return stated, Origin.MEASURED
    if options.assumed.gpus:
        return max(least, options.assumed.gpus), Origin.ASSUMED
    alone = len(recorded) == 1 and not named and not joined.is_empty()
    return None if alone else least, Origin.DERIVED


def _groups(joined: pl.DataFrame, world_size: int | None, everyone: bool) -> pl.DataFrame:
    rows = []
    for group in joined.iter_rows(named=True):
        ranks, origin, description = group["ranks"], Origin.MEASURED, group["description"]
        name = described_role(description) or (description != "undefined" and description)
        if group["pg_name"] == _EVERYONE:
            ranks, name = list(range(world_size)) if world_size else None, Role.WORLD
        elif ranks is None and everyone and group["seen"] and group["size"] in (None, len(group["seen"])):
            ranks, origin = group["seen"], Origin.DERIVED
        size = len(ranks) if ranks else group["size"]
        rows.append((group["group"], str(name or f"group {group['pg_name']}"), size, ranks, origin.value))
    return pl.DataFrame(rows, schema=dict(GROUPS), orient="row")


def _matched(events: pl.DataFrame, joined: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """The n-th collective of a group is the same on each member."""
    renumbered = joined.select("own", joined="group", size=groups["size"]).explode("own")
    meets = pl.col("group").is_not_null() & ~pl.col("op").is_in(POINT_TO_POINT)
    return (
        events.join(renumbered, left_on="group", right_on="own", how="left", maintain_order="left")
        .with_columns(group="joined", tag="sequence")
        .with_columns(
            sequence=pl.when(meets).then(meets.cum_sum().over("rank", "group")),
            size_bytes=pl.col("size_bytes") * pl.when("asynchronous").then("size").otherwise(1),
        )
        .pipe(call_ids, "tag")
        .drop("joined", "size", "tag", "sequence", "asynchronous")
    )
