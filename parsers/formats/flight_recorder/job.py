"""The dumps of a job's ranks to one Trace, with their groups joined by name and their calls by number."""

from collections.abc import Iterator, Sequence

import polars as pl

from commtrace.parsers.combine.merge import concatenate
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.ranks.matching import call_ids, missing_ranks, one_per_rank
from commtrace.parsers.ranks.roles import described_role
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, Role
from commtrace.trace.schema import GROUPS


def combine(dumps: Sequence[Trace], options: ReadOptions) -> Trace:
    trace = concatenate(one_per_rank(sorted(dumps, key=lambda dump: dump.events["launch_ns"].max() or 0)))
    recorded = sorted(trace.ranks["rank"])
    joined = _joined_groups(trace)
    world_size, origin = _world_size(joined, recorded, options)
    groups = _groups(joined, world_size, everyone=len(recorded) == world_size)
    renumbered = joined.select(own="own", joined="group").explode("own")
    events, counters = (
        table.join(renumbered, left_on="group", right_on="own", maintain_order="left").with_columns(group="joined")
        for table in (trace.events, trace.counters)
    )
    events = _matched(events.drop("joined"), groups)
    ranks = pl.DataFrame({"rank": range(world_size)}).with_columns(recorded=pl.col("rank").is_in(recorded))
    timed = events["duration_ns"].null_count() < events.height or trace.facts.backend == "gloo"
    return trace.replace(
        facts=trace.facts.learn(origin, gpus=world_size),
        events=events,
        groups=groups,
        counters=counters.drop("joined"),
        ranks=ranks,
        hints=[] if timed else ["Set TORCH_NCCL_ENABLE_TIMING=1 to have the flight recorder time each call."],
    ).warn(*_warnings(events, ranks))


def _joined_groups(trace: Trace) -> pl.DataFrame:
    """One row per group of the job, with the numbers that it had in the dumps and the ranks `seen` to call it."""
    callers = trace.events.select("group", "rank").unique()
    return (
        trace.groups.join(callers, on="group", how="left", maintain_order="left")
        .group_by("name", "ranks", maintain_order=True)
        .agg(pl.col("size").max(), own="group", seen=pl.col("rank").drop_nulls().unique().sort())
        .with_row_index("group")
        .with_columns(default=pl.col("name").str.contains("^0:(undefined)?$|:default_pg$"))
    )


def _world_size(joined: pl.DataFrame, recorded: list[int], options: ReadOptions) -> tuple[int, Origin]:
    named = joined.select(pl.col("ranks").list.max().max()).item() or 0
    least = max(named, recorded[-1]) + 1
    stated = joined.filter("default").select(pl.col("size").max()).item() or 0
    if stated >= least:
        return stated, Origin.MEASURED
    return max(least, options.assumed.gpus or 0), Origin.DERIVED


def _groups(joined: pl.DataFrame, world_size: int, everyone: bool) -> pl.DataFrame:
    """Gloo lists no members. They are the ranks that called the group, unless some left no dump."""
    rows = []
    for group in joined.iter_rows(named=True):
        name, _, description = group["name"].partition(":")
        ranks, origin = group["ranks"], Origin.MEASURED
        if group["default"]:
            ranks = ranks or list(range(world_size))
        elif ranks is None and group["seen"] and (group["size"] or everyone * len(group["seen"])) == len(group["seen"]):
            ranks, origin = group["seen"], Origin.DERIVED
        own = f"group {name[:8]}" if description in ("", "undefined") else description
        shown = str(Role.WORLD if group["default"] else described_role(description) or own)
        rows.append((group["group"], shown, len(ranks) if ranks else group["size"], ranks, origin.value))
    return pl.DataFrame(rows, schema=dict(GROUPS), orient="row")


def _matched(events: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    members = groups.select("group", member="ranks").explode("member")
    members = members.with_columns(peer=pl.int_range(pl.len(), dtype=pl.Int32).over("group"))
    events = events.join(members, on=["group", "peer"], how="left", maintain_order="left")
    events = call_ids(events.with_columns(peer="member").drop("member"))
    # Sends match by their order, which says nothing once a ring buffer has dropped the first ones.
    events = events.with_columns(first=pl.col("event").min().over("rank"))
    from_the_start = pl.col("first").eq_missing(0).all().over("call")
    sequence, size = pl.col("sequence"), pl.col("size_bytes")
    # A group's calls run in order, so one that a finished call follows is finished too.
    passed = (sequence <= sequence.filter("finished").max().over("rank", "group")).fill_null(False)
    rooted = pl.col("op").is_in([Op.GATHER, Op.SCATTER]) & sequence.is_not_null()  # Only the root sees the whole.
    return events.with_columns(
        call=pl.when(sequence.is_not_null() | from_the_start).then("call"),
        finished=pl.col("finished") | passed,
        size_bytes=pl.when(rooted).then(size.max().over("call")).otherwise(size),
    ).drop("event", "first")


def _warnings(events: pl.DataFrame, ranks: pl.DataFrame) -> Iterator[str]:
    if absent := missing_ranks(ranks):
        yield f"There is no flight recorder dump of {absent}."
    if (events.group_by("group").agg(pl.col("sequence").min())["sequence"] > 1).any():
        yield "The flight recorder kept only the latest calls, so counts are not those of the whole run."
    if unfinished := events.filter(~pl.col("finished"))["rank"].n_unique():
        yield f"{unfinished:,} rank(s) had calls that were not finished; `commtrace analyze` says who waited for whom."
