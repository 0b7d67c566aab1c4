"""Events from COLL and TUNING lines. Both are written when a call is queued, so neither gives a time."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.formats.nccl_debug.records import DIRECT, Record
from commtrace.parsers.ranks.communicators import Communicator, Numbering
from commtrace.parsers.ranks.matching import SHARDED, call_ids, op_column
from commtrace.trace.operations import Op

# nccl.h.in, ncclDataType_t.
_ELEMENT_BYTES = dict(enumerate((1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1)))
# src/include/nccl_common.h. Up to 2.23 the lines give these as numbers.
_ALGORITHMS = ("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")
_PROTOCOLS = ("ll", "ll128", "simple")
# "16777216 Bytes -> Algo 1 proto 2 time 210.500000" (2.20), with the operation in front from 2.23
# "AllGather: 2097152 Bytes -> Algo RING proto SIMPLE channel{Lo..Hi}={0..15}" (from 2.24, when bytes became the shard)
# "AllReduce [Symmetric]: 1024 Bytes -> Kernel AllReduce_AGxLL_R nchannels 1" (from 2.27)
_TUNING = (
    r"(?:(?<name>\w+)(?: \[(?<path>[\w ]+)\])?: |^|\s)(?<bytes>[0-9]{1,15}) Bytes -> "
    r"(?:Algo (?<algo>\w+) proto (?<proto>[0-9]|LL128|LL|SIMPLE|Simple))?"
)
_SEATS = {
    "process": pl.UInt32,
    "comm": pl.Categorical,
    "since": pl.UInt32,
    "rank": pl.Int32,
    "local_rank": pl.Int32,
    "group": pl.Int32,
    "size": pl.Int32,
}


def events_in(records: pl.DataFrame, groups: Sequence[Communicator], numbers: Numbering) -> pl.DataFrame:
    rows = [
        (member.gpu.process, member.pointer, member.since, numbers.ranks[member.gpu], member.local_rank, n, group.size)
        for n, group in enumerate(groups)
        for member in group.members
    ]
    seats = pl.DataFrame(rows, schema=_SEATS, orient="row").sort("since")
    calls, choices = records.filter(pl.col("record") == Record.CALL), _choices(records)
    if calls.is_empty():
        return _from_choices(choices, seats, numbers)
    calls = _with_direct_collectives(calls)
    # A call on a group of one is a copy. Such calls are kept only where they are all that the log has to show.
    calls = calls.filter((pl.col("nranks") != 1).fill_null(True) | (pl.col("nranks") == 1).all())
    calls = _with_algorithms(_with_peers(_sized(calls, seats), groups), choices)
    return calls.select("rank", "op", "name", "group", "call", "sequence", "peer", "size_bytes", "algorithm")


def _with_direct_collectives(calls: pl.DataFrame) -> pl.DataFrame:
    """RCCL runs a small gather as a send and a receive for each peer. A reduce-scatter also keeps its usual line."""
    name = pl.col("text").cast(pl.String)
    if not (direct := [text for text in calls["text"].unique() if text.startswith(DIRECT)]):
        return calls
    own, is_direct, is_message = ["process", "comm"], name.is_in(direct), name.is_in(["Send", "Recv"])
    calls = calls.with_columns(led_by=(~is_message).cum_sum().over(own))
    is_part = (
        is_direct.first() & (pl.col("count") == pl.col("count").first()) & pl.struct("text", "root").is_first_distinct()
    )
    of_parts = (
        pl.when(is_direct).then(pl.col(field).shift(-1).over(own)).otherwise(field).alias(field)
        for field in ("datatype", "nranks", "op_count")
    )
    calls = calls.with_columns(of_parts).filter(
        ~(is_message & is_part.over(*own, "led_by")), name != f"{DIRECT}REDUCESCATTER"
    )
    return calls.with_columns(name.replace(f"{DIRECT}ALLGATHER", "AllGather").cast(pl.Categorical)).drop("led_by")


def _sized(calls: pl.DataFrame, seats: pl.DataFrame) -> pl.DataFrame:
    """A pointer may be used again, so a call belongs to the communicator that last took it."""
    calls = calls.join_asof(seats, left_on="order", right_on="since", by=["process", "comm"], check_sortedness=False)
    op = pl.col("op")
    return calls.with_columns(
        name="text",
        op=op_column(calls["text"]),
        counted_bytes=pl.col("count") * pl.col("datatype").replace_strict(_ELEMENT_BYTES, default=None),
    ).with_columns(size_bytes=pl.col("counted_bytes") * pl.when(op.is_in(SHARDED)).then("nranks").otherwise(1))


def _with_peers(calls: pl.DataFrame, groups: Sequence[Communicator]) -> pl.DataFrame:
    """opCount is no identifier: grouped calls share one, and it may stay 0. It only tells where a log begins."""
    is_p2p = pl.col("op").is_in([Op.SEND, Op.RECV])
    ranks = pl.DataFrame({"peer": [group.ranks for group in groups]}, schema={"peer": pl.List(pl.Int32)})
    peers = ranks.with_columns(group=pl.int_range(pl.len(), dtype=pl.Int32)).explode("peer").drop_nulls()
    peers = peers.with_columns(root=pl.int_range(pl.len(), dtype=pl.Int32).over("group"))
    position = (~is_p2p).cum_sum() - 1 + pl.col("op_count").first().fill_null(0).clip(0, 2**48)
    return (
        calls.with_columns(root=pl.when(is_p2p).then("root"), sequence=pl.when(~is_p2p).then(position.over("since")))
        .join(peers, on=["group", "root"], how="left", maintain_order="left")
        .pipe(call_ids)
    )


def _choices(records: pl.DataFrame) -> pl.DataFrame:
    lines = records.filter(pl.col("record") == Record.TUNING).select("order", "process", "text")
    fields = pl.col("text").cast(pl.String).str.extract_groups(_TUNING).struct.unnest()

    def named(column: str, names: Sequence[str]) -> pl.Expr:
        return pl.col(column).str.to_lowercase().replace({str(n): name for n, name in enumerate(names)})

    texts = lines.select(pl.col("text").unique()).with_columns(fields)
    texts = texts.select(
        "text",
        "name",
        chosen_op=op_column(texts["name"]),
        bytes=pl.col("bytes").cast(pl.Int64),
        whole=pl.col("algo").str.contains("^[0-9]").fill_null(False),
        algorithm=pl.format("{}/{}", named("algo", _ALGORITHMS), named("proto", _PROTOCOLS))
        .fill_null(pl.col("path").str.to_lowercase())
        .cast(pl.Categorical),
    )
    return lines.join(texts.drop_nulls("bytes"), on="text", maintain_order="left").drop("text")


def _with_algorithms(calls: pl.DataFrame, choices: pl.DataFrame) -> pl.DataFrame:
    """A communicator's first rank prints its choice after the call, and names only the bytes."""
    if choices.is_empty():
        return calls.with_columns(algorithm=None)
    printed = "size_bytes" if choices["whole"].any() else "counted_bytes"
    chosen = (
        calls.filter(pl.col("local_rank").fill_null(0) == 0, pl.col("nranks") > 1, pl.col("sequence").is_not_null())
        .select("order", "process", "call", "op", bytes=printed)
        .join_asof(choices, on="order", by=["process", "bytes"], strategy="forward", check_sortedness=False)
        .filter(pl.col("name").is_null() | (pl.col("op") == pl.col("chosen_op")))
        .select("call", "algorithm")
        .drop_nulls()
        .unique("call", keep="first")
    )
    return calls.join(chosen, on="call", how="left", maintain_order="left")


def _from_choices(choices: pl.DataFrame, seats: pl.DataFrame, numbers: Numbering) -> pl.DataFrame:
    """Without COLL each choice stands for a call. Its group is known if the process leads those of one size only."""
    led = seats.filter(pl.col("local_rank") == 0, pl.col("size") > 1).group_by("process")
    groups = led.agg(pl.col("group", "size").first(), sizes=pl.col("size").n_unique()).filter(pl.col("sizes") == 1)
    ranks = {gpu.process: rank for gpu, rank in sorted(numbers.ranks.items(), reverse=True)}
    shard = pl.col("chosen_op").is_in(SHARDED) & ~pl.col("whole")
    return choices.join(groups, on="process", how="left", maintain_order="left").select(
        "group",
        "algorithm",
        name=pl.col("name").fill_null("unnamed"),
        rank=pl.col("process").replace_strict(ranks, default=None, return_dtype=pl.Int32),
        op="chosen_op",
        size_bytes=pl.col("bytes") * pl.when(shard).then("size").otherwise(1),
    )
