"""Joining what several ranks wrote: whose each file is, and which rows are one call."""

import itertools
import re
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, op_from_name
from commtrace.trace.schema import EVENTS

# NCCL counts one rank's share of these, where commtrace counts the whole buffer.
SHARDED = (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER)
_MOST_LISTED = 4


def op_column(names: pl.Series) -> pl.Expr:
    """The `op` of each row, from the column of which `names` are the values."""
    ops = {name: op_from_name(name).value for name in names.unique().drop_nulls()}
    return pl.col(names.name).replace_strict(ops, default=Op.OTHER.value, return_dtype=pl.String).cast(EVENTS["op"])


def call_ids(events: pl.DataFrame, *tags: str) -> pl.DataFrame:
    """`events`, in each rank's order, with `call`.

    Collectives match by `group` and `sequence`. The n-th send between two ranks matches the n-th receive, among those
    that agree in `tags`.
    """
    row = pl.int_range(pl.len(), dtype=pl.Int64)
    events = events.with_columns(call=row).with_columns(
        call=pl.when(pl.col("sequence").is_not_null()).then(pl.col("call").min().over("group", "sequence"))
    )
    if events["peer"].null_count() == events.height:
        return events
    sends = pl.col("op") == Op.SEND
    way = ["group", "source", "target", *tags]
    return (
        events.with_columns(
            row=row,
            source=pl.when(sends).then("rank").otherwise("peer"),
            target=pl.when(sends).then("peer").otherwise("rank"),
        )
        .with_columns(turn=pl.int_range(pl.len()).over(*way, "op"))
        .with_columns(
            call=pl.when(pl.col("peer").is_null()).then("call").otherwise(pl.col("row").min().over(*way, "turn"))
        )
        .drop("row", "source", "target", "turn")
    )


def rank_in_name(file_name: str) -> int | None:
    """`nccl_trace_rank_3`, `fr_rank3.json.gz` or `llama7b.3.et`: these formats hold their rank nowhere else."""
    numbers = re.findall("rank[_.-]?([0-9]+)", file_name) or re.findall("([0-9]+)(?![0-9a-zA-Z])", file_name)
    return int(numbers[-1]) if numbers and int(numbers[-1]) < MAX_RANKS else None


def one_per_rank(traces: Sequence[Trace]) -> list[Trace]:
    """Each file's Trace, the later of two that have one rank. A file whose name gave no rank gets a free one."""
    kept: dict[int, Trace] = {}
    nameless, remarks = list[Trace](), list[str]()
    for trace in traces:
        if (rank := trace.ranks["rank"][0]) is None:
            nameless.append(trace)
        else:
            if rank in kept:
                remarks.append(
                    f"{kept[rank].inputs[0].path}: left out for {trace.inputs[0].path}, also of rank {rank}."
                )
            kept[rank] = trace
    free = (rank for rank in itertools.count() if rank not in kept)
    for trace, rank in zip(nameless, free, strict=False):
        tables = {name: table.with_columns(rank=rank) for name, table in trace.tables().items() if "rank" in table}
        kept[rank] = trace.replace(**tables)
        remarks.append(f"{trace.inputs[0].path}: taken as rank {rank}; put the real rank at the end of its name.")
    if len(remarks) > _MOST_LISTED:
        remarks[_MOST_LISTED:] = [f"{len(remarks) - _MOST_LISTED:,} more files were treated likewise."]
    return [*(kept[rank] for rank in sorted(kept)), Trace.of(warnings=remarks)]


def missing_ranks(ranks: pl.DataFrame) -> str | None:
    """Those that were not recorded, in words."""
    absent = ranks.filter(~pl.col("recorded"))["rank"]
    more = f" and {len(absent) - _MOST_LISTED:,} more" if len(absent) > _MOST_LISTED else ""
    listed = ", ".join(map(str, absent.head(_MOST_LISTED)))
    return f"rank{'s' * (len(absent) > 1)} {listed}{more}" if listed else None
