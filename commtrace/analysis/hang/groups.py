"""For each group, the first call that its members did not all get through, and where each of them is."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from commtrace.analysis.results import Mismatch, StuckGroup
from commtrace.analysis.run import Run
from commtrace.analysis.wording import call_text
from commtrace.trace.calls import UNKNOWN_GROUP
from commtrace.trace.operations import POINT_TO_POINT, Op

_MOST_GROUPS = 4096
# Every member of these must give the same size. The others' sizes differ by design, or are seen only by the root.
_EVEN = (Op.ALL_REDUCE, Op.BROADCAST, Op.REDUCE)


class Stuck(NamedTuple):
    group: StuckGroup
    held_elsewhere: list[int]  # Of its waiting ranks, those that are still in an earlier call.


def stuck_groups(run: Run) -> list[Stuck]:
    """The earliest first."""
    knows_ends, is_paired = run.comm["finished"].count() > 0, pl.col("op").is_in(POINT_TO_POINT)
    # Where calls are timed and not marked as unfinished, they all ended.
    if not knows_ends and (run.comm["duration_ns"].count() or not run.comm["sequence"].count()):
        return []
    comm = run.comm.drop_nulls(["rank", "group"]).with_columns(is_first=_is_first_unfinished())
    numbered = comm.drop_nulls("sequence").filter(~is_paired)
    # A rank whose whole record is there would show any call that it made. A watchdog shows only those that timed out.
    recorded = set(run.trace.ranks.filter("recorded")["rank"]) | set(() if knows_ends else numbered["rank"])
    groups = {row["group"]: row for row in run.trace.groups.iter_rows(named=True)}
    troubled = _first_trouble(numbered, run.trace.groups, recorded, knows_ends)
    around = numbered.join(troubled, on="group").filter(pl.col("sequence").is_between(pl.col("at") - 1, "at"))
    reached = _reached(numbered, run.trace.counters).partition_by("group", as_dict=True, include_key=False)
    found = [
        _stuck(groups[group], calls, dict(reached[(group,)].rows()), recorded)
        for (group,), calls in around.sort("launch_ns", "group").partition_by("group", as_dict=True).items()
    ]
    return _told_once(found) + list(_stuck_messages(comm.filter(is_paired, ~pl.col("finished")), recorded))


def _is_first_unfinished() -> pl.Expr:
    """The call in which a rank really waits. Its later ones are only queued."""
    launch_ns = pl.col("launch_ns")
    return (launch_ns <= launch_ns.filter(~pl.col("finished")).min().over("rank")).fill_null(True)


def _reached(numbered: pl.DataFrame, counters: pl.DataFrame) -> pl.DataFrame:
    """The last call that each `rank` issued in each `group`. Null where its counters say that this is unknown."""
    shown = numbered.group_by("group", "rank").agg(pl.col("sequence").max())
    both = shown.join(counters, on=["group", "rank"], how="full", coalesce=True)
    return both.select("group", "rank", pl.coalesce("sequence", "enqueued"))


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
    return troubled.sort("group").head(_MOST_GROUPS)


def _stuck(group: dict[str, Any], calls: pl.DataFrame, reached: dict[int, int | None], recorded: set[int]) -> Stuck:
    at, members = calls["at"][0], group["ranks"] or sorted(reached)
    unfinished, own = ~pl.col("finished").fill_null(False), calls.filter(pl.col("sequence") == pl.col("at"))
    kinds = (
        own.group_by("op", even_size=pl.when(pl.col("op").is_in(_EVEN)).then("size_bytes"))
        .agg(pl.col("size_bytes").max(), pl.col("rank").sort(), unfinished=pl.col("rank").filter(unfinished).sort())
        .sort(-pl.col("rank").list.len().cast(pl.Int64), pl.col("rank").list.first())
        .to_dicts()
    )
    last = {rank: reached.get(rank, -1 if rank in recorded else None) for rank in members}
    missing = [rank for rank, number in last.items() if number is not None and number < at]
    within = set(own.filter(unfinished)["rank"])
    common = calls.filter(sequence=at - 1) if missing or kinds[1:] else own
    stuck = StuckGroup(
        group=group["name"] or UNKNOWN_GROUP,
        size=group["size"],
        last_common=common["sequence"][0] if common.height else None,
        last_common_call=call_text(*common.select("op", "size_bytes").row(0)) if common.height else None,
        stuck_at=at,
        stuck_call=call_text(kinds[0]["op"], kinds[0]["size_bytes"]),
        waiting=kinds[0]["unfinished"],
        finished=[rank for rank, number in last.items() if (number or 0) >= at and rank not in within],
        missing=missing,
        mismatched=[Mismatch(call_text(kind["op"], kind["size_bytes"]), kind["rank"]) for kind in kinds[1:]],
        unrecorded=[rank for rank, number in last.items() if number is None],
    )
    return Stuck(stuck, own.filter(unfinished, ~pl.col("is_first"))["rank"].to_list())


def _told_once(found: list[Stuck]) -> list[Stuck]:
    """A watchdog's lines repeat what the dumps beside them show, with less."""
    kept: dict[object, Stuck] = {}
    for one in sorted(found, key=lambda one: (one.group.size is None, len(one.group.unrecorded))):
        kept.setdefault((one.group.stuck_at, one.group.stuck_call.split()[0], one.group.group, *one.group.waiting), one)
    chosen = set(map(id, kept.values()))
    return [one for one in found if id(one) in chosen]


def _stuck_messages(pending: pl.DataFrame, recorded: set[int]) -> Iterator[Stuck]:
    """Each rank's first unfinished send or receive. Its peer is missing unless it has the other half under way."""
    halves = set(pending.select("rank", "peer", "op").iter_rows())
    for call in pending.unique("rank", keep="first", maintain_order=True).head(_MOST_GROUPS).iter_rows(named=True):
        rank, peer, op = call["rank"], call["peer"], call["op"]
        answered = (peer, rank, Op.RECV if op == Op.SEND else Op.SEND) in halves
        group = StuckGroup(
            group=call["group_name"],
            size=call["group_size"],
            last_common=None,
            last_common_call=None,
            stuck_at=None,
            stuck_call=call_text(op, call["size_bytes"]),
            waiting=[rank],
            finished=[],
            missing=[peer] if peer in recorded and not answered else [],
            mismatched=[],
            unrecorded=[] if peer is None or peer in recorded else [peer],
        )
        yield Stuck(group, [] if call["is_first"] else [rank])
