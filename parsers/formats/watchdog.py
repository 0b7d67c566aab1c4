"""What PyTorch's NCCL watchdog prints when a collective times out: the stuck call, and how far each rank got."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.io.shapes import Shape, of_kind, records_in
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues
from commtrace.parsers.ranks.matching import call_ids, op_column
from commtrace.parsers.ranks.roles import described_role
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op, Role
from commtrace.trace.schema import GROUPS

_TIMEOUT, _STATUS, _ABORT = "timeout", "status", "abort"
_COUNT = "(-?[0-9]{1,15})"
_SHAPES = (
    # [Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=33, OpType=ALLREDUCE, NumelIn=8, ...
    # The oldest have no Numel fields.
    Shape(
        _TIMEOUT,
        ("Watchdog caught",),
        r"Rank (?<key>[0-9]{1,6})\] Watchdog caught [a-z ]+: WorkNCCL\((?<value>SeqNum=[0-9]+, *OpType=\w+[,)].*)",
    ),
    # [PG 1 Rank 2] Timeout at NCCL work: 33, last enqueued NCCL work: 35, last completed NCCL work: 32. (2.3 on)
    # [PG ID 0 PG GUID 0(default_pg) Rank 2] ... sequence id: 33 PG status: last enqueued work: 35, ... (2.6 on)
    # [PG ID 0 PG GUID 0(default_pg) Rank 2] Received a dump signal ... Last enqueued NCCL work: 35, last completed ...
    Shape(
        _STATUS,
        ("ast enqueued",),
        r"(?<value>\[(?:PG [^\]]* )?Rank (?<key>[0-9]{1,6})\].*ast enqueued (?:NCCL )?work: -?[0-9]+,.*)",
    ),
    # NCCL INFO comm 0xa rank 11 nranks 32 cudaDev 3 busId 9b000 - Abort COMPLETE
    Shape(_ABORT, (), r"rank (?<key>[0-9]{1,6}) nranks (?<value>[0-9]{1,6}) .*- Abort COMPLETE"),
)
_MARKERS = ("Watchdog caught", "ast enqueued", "Abort COMPLETE")
_WORLD = "0"
_UNNAMED = "?"
_RECORD_MORE = (
    "For every rank's last calls with their sizes, set TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and "
    "TORCH_NCCL_DUMP_ON_TIMEOUT=1, and give the flight recorder's dumps."
)


def _scan(block: pl.DataFrame) -> pl.DataFrame:
    return records_in(block, _SHAPES, block.filter(pl.col("text").str.contains_any(list(_MARKERS))))


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    if of_kind(records, _TIMEOUT, _STATUS).is_empty():
        return None
    statuses = _statuses(records)
    timeouts = _timeouts(records, statuses)
    seats = _seats(pl.concat([timeouts, statuses], how="diagonal"))
    timeouts, statuses = (table.join(seats, on=["label", "rank"]) for table in (timeouts, statuses))
    groups = _groups(seats, timeouts, statuses, records, options.stated.overlay(options.assumed))
    events = timeouts.select("rank", "group", "name", "sequence", op=op_column(timeouts["name"]), peer=None)
    events = events.with_columns(pl.when(~pl.col("op").is_in(POINT_TO_POINT)).then("sequence"), finished=False)
    # A rank reports several times, and its counters only rise.
    counters = statuses.group_by("rank", "group").agg(pl.col("enqueued", "completed").max())
    return Trace.of(
        Facts().learn(Origin.DERIVED, backend="nccl", gpus=next(iter(groups.filter(name=Role.WORLD)["size"]), None)),
        events=call_ids(events.sort("group", "rank")),
        groups=groups,
        counters=counters.sort("group", "rank"),
        hints=[_RECORD_MORE],
    )


def _field(pattern: str) -> pl.Expr:
    return pl.col("value").str.extract(pattern).cast(pl.Int64)


def _reports(records: pl.DataFrame, kind: str) -> pl.DataFrame:
    """`[Rank r]` counts within the group. Only PyTorch's own `[rank n]:`, the last of the prefix, is global."""
    place = pl.col("key").cast(pl.Int32)
    stated = pl.col("prefix").str.extract(r".*\[rank([0-9]{1,6})\]:").cast(pl.Int32)
    return of_kind(records, kind).with_columns(place=place, rank=stated.fill_null(place))


def _statuses(records: pl.DataFrame) -> pl.DataFrame:
    """A GUID is the same on all members. An ID counts each rank's own groups, so sibling groups share it."""
    text = pl.col("value")
    label = pl.coalesce(text.str.extract(r"^\[[^\]]*PG GUID (\w+)"), text.str.extract(r"^\[PG (?:ID )?(\w+)"))
    description = text.str.extract(r"^\[PG [^\](]*\(([^)\]]*)\)")
    return _reports(records, _STATUS).select(
        "rank",
        "place",
        label=pl.when(description == "default_pg").then(pl.lit(_WORLD)).otherwise(label.fill_null(_UNNAMED)),
        description=description,
        sequence=_field(rf"(?:at work|at NCCL work|sequence id): {_COUNT}"),
        enqueued=_field(rf"ast enqueued (?:NCCL )?work: {_COUNT}").clip(0),
        completed=_field(rf"ast completed (?:NCCL )?work: {_COUNT}").clip(0),
    )


def _timeouts(records: pl.DataFrame, statuses: pl.DataFrame) -> pl.DataFrame:
    """The line names no group, but the same rank's status does. One without that is in the group of its peers."""
    given, returned = (_field(rf"Numel{side}=([0-9]{{1,15}}),") for side in ("In", "Out"))
    small, large = pl.min_horizontal(given, returned), pl.max_horizontal(given, returned)
    timeouts = _reports(records, _TIMEOUT).select(
        "rank",
        "place",
        sequence=_field(rf"SeqNum={_COUNT}"),
        name=pl.col("value").str.extract(r"OpType=(\w+)"),
        ratio=pl.when(small > 0, large > small, large % small == 0).then(large // small),
    )
    key, label = ["rank", "place", "sequence"], pl.col("label")
    shards = op_column(timeouts["name"]).is_in([Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.GATHER, Op.SCATTER, Op.OTHER])
    return (
        timeouts.unique(key, keep="first", maintain_order=True)
        .join(statuses.select(*key, "label").unique(key, keep="first"), on=key, how="left", maintain_order="left")
        .with_columns(
            label.fill_null(label.drop_nulls().first().over("sequence")).fill_null(_UNNAMED),
            pl.when(shards).then("ratio"),
        )
    )


def _seats(reports: pl.DataFrame) -> pl.DataFrame:
    """The `group` of each `label` and `rank`. Ranks that share a place are in sibling groups, taken in order."""
    sibling = pl.col("rank").rank("dense").over("label", "place")
    seats = reports.select("label", "rank", "place").unique(["label", "rank"], keep="first", maintain_order=True)
    return seats.with_columns(group=pl.struct("label", sibling).rank("dense").cast(pl.Int32) - 1)


def _groups(
    seats: pl.DataFrame, timeouts: pl.DataFrame, statuses: pl.DataFrame, records: pl.DataFrame, known: Facts
) -> pl.DataFrame:
    aborted = of_kind(records, _ABORT).select(place=pl.col("key").cast(pl.Int32), size=pl.col("value").cast(pl.Int32))
    rows = []
    for (group, label), own in seats.sort("group", "place").group_by("group", "label", maintain_order=True):
        sizes = timeouts.filter(group=group)["ratio"].drop_nulls().unique()
        sizes = sizes if len(sizes) else aborted.join(own, on="place")["size"].unique()
        size = sizes[0] if len(sizes) == 1 else known.gpus if label == _WORLD else None
        size = size if size and own["place"][-1] < size <= MAX_RANKS else None
        description = statuses.filter(group=group)["description"].drop_nulls().first()
        is_world = label == _WORLD or (size is not None and size == known.gpus)
        name = (
            Role.WORLD
            if is_world
            else described_role(str(description)) or (None if label == _UNNAMED else f"group {label[:8]}")
        )
        ranks = list(range(size)) if size and is_world else own["rank"].to_list() if len(own) == size else None
        rows.append((group, name and str(name), size, ranks, Origin.DERIVED.value))
    return pl.DataFrame(rows, schema=dict(GROUPS), orient="row")


def _clues(records: pl.DataFrame) -> Clues | None:
    return Clues() if len(of_kind(records, _TIMEOUT, _STATUS)) else None


FORMAT = LogFormat("NCCL watchdog", _scan, _build, _clues, markers=_MARKERS)
