"""Who never arrived: per group, where its members' calls part ways."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from commtrace.analysis.results import Mismatch, StuckGroup
from commtrace.analysis.run import Run
from commtrace.analysis.wording import call_text
from commtrace.trace.operations import POINT_TO_POINT, Op

_MOST_GROUPS = 64
# Every member of these must give the same size. The others' sizes differ by design, or are seen only by the root.
_EVEN = (Op.ALL_REDUCE, Op.BROADCAST, Op.REDUCE)


def stuck_groups(run: Run) -> list[StuckGroup]:
    """Those in which a rank is missing or mismatched come first, the earliest of them first."""
    numbered = run.comm.drop_nulls(["sequence", "rank", "group"]).filter(~pl.col("op").is_in(POINT_TO_POINT))
    knows_ends = run.comm["finished"].count() > 0
    # Where calls are timed and not marked as unfinished, they all ended.
    if not knows_ends and (numbered.is_empty() or numbered["duration_ns"].count()):
        return []
    recorded = set(run.trace.ranks.filter("recorded")["rank"]) | set(numbered["rank"].unique())
    groups = {row["group"]: row for row in run.trace.groups.iter_rows(named=True)}
    troubled = _first_trouble(numbered, run.trace.groups, recorded, knows_ends)
    around = numbered.join(troubled, on="group").filter(pl.col("sequence").is_between(pl.col("at") - 1, "at"))
    last_calls = numbered.group_by("group", "rank").agg(pl.col("sequence").max())
    reached = last_calls.partition_by("group", as_dict=True, include_key=False)
    found = [
        _stuck(groups[group], calls, dict(reached[(group,)].iter_rows()), recorded)
        for (group,), calls in around.sort("launch_ns", "group").partition_by("group", as_dict=True).items()
    ]
    found += _stuck_messages(run, recorded)
    return sorted(found, key=lambda group: (not group.mismatched, not group.missing))[:_MOST_GROUPS]


def _first_trouble(numbered: pl.DataFrame, groups: pl.DataFrame, recorded: set[int], knows_ends: bool) -> pl.DataFrame:
    """Each troubled `group`, and `at`, the number of the first call that went wrong in it."""
    size = pl.when(pl.col("op").is_in(_EVEN)).then("size_bytes").drop_nulls()
    calls = numbered.group_by("group", "sequence").agg(
        mismatched=(pl.col("op").n_unique() > 1) | (size.n_unique() > 1),
        unfinished=~pl.col("finished").fill_null(True).all(),
    )
    if knows_ends:
        wrong = pl.col("unfinished")
    else:
        # Ranks run ahead of each other, so only a member that stopped while all the others went on is missing.
        present = pl.col("ranks").list.set_intersection(sorted(recorded)).list.len()
        reached = numbered.group_by("group", "rank").agg(pl.col("sequence").max())
        common = reached.group_by("group").agg(common=pl.col("sequence").min(), callers=pl.len())
        calls = calls.join(common.join(groups.select("group", present=present), on="group"), on="group")
        wrong = pl.col("mismatched") | (pl.col("sequence") > pl.col("common")) | (pl.col("callers") < pl.col("present"))
    troubled = calls.filter(wrong).group_by("group").agg(at=pl.col("sequence").min())
    return troubled.sort("group").head(16 * _MOST_GROUPS)


def _stuck(group: dict[str, Any], calls: pl.DataFrame, reached: dict[int, int], recorded: set[int]) -> StuckGroup:
    at = calls["at"][0]
    members = group["ranks"] or sorted(reached)
    size = pl.when(pl.col("op").is_in(_EVEN)).then("size_bytes")
    kinds = (
        calls.filter(sequence=at)
        .group_by("op", even_size=size)
        .agg(
            pl.col("size_bytes").max(),
            pl.col("rank").sort(),
            unfinished=pl.col("rank").filter(~pl.col("finished").fill_null(False)).sort(),
        )
        .sort(-pl.col("rank").list.len().cast(pl.Int64), pl.col("rank").list.first())
        .to_dicts()
    )
    missing = [rank for rank in members if rank in recorded and reached.get(rank, -1) < at]
    before = calls.filter(sequence=at - 1)
    common = before if missing or kinds[1:] else calls.filter(sequence=at)
    return StuckGroup(
        group=group["name"],
        size=group["size"],
        last_common=common["sequence"][0] if common.height else None,
        last_common_call=call_text(*common.select("op", "size_bytes").row(0)) if common.height else None,
        stuck_at=at,
        stuck_call=call_text(kinds[0]["op"], kinds[0]["size_bytes"]),
        waiting=kinds[0]["unfinished"],
        missing=missing,
        mismatched=[Mismatch(call_text(kind["op"], kind["size_bytes"]), kind["rank"]) for kind in kinds[1:]],
        unrecorded=[rank for rank in members if rank not in recorded],
    )


def _stuck_messages(run: Run, recorded: set[int]) -> Iterator[StuckGroup]:
    """Each rank's first unfinished send or receive. Its peer is missing unless it has the other half under way."""
    pending = run.comm.filter(pl.col("op").is_in(POINT_TO_POINT), ~pl.col("finished"))
    halves = set(pending.select("rank", "peer", "op").iter_rows())
    for call in pending.unique("rank", keep="first", maintain_order=True).head(_MOST_GROUPS).iter_rows(named=True):
        rank, peer, op = call["rank"], call["peer"], call["op"]
        answered = (peer, rank, Op.RECV if op == Op.SEND else Op.SEND) in halves
        yield StuckGroup(
            group=call["group_name"],
            size=call["group_size"],
            last_common=None,
            last_common_call=None,
            stuck_at=None,
            stuck_call=call_text(op, call["size_bytes"]),
            waiting=[rank],
            missing=[peer] if peer in recorded and not answered else [],
            mismatched=[],
            unrecorded=[] if peer is None or peer in recorded else [peer],
        )
