"""From lines to records. Each is `host:pid:tid [dev] NCCL INFO text`, perhaps glued to other output."""

from enum import StrEnum

import polars as pl

from commtrace.parsers.contract import Sifted


class Record(StrEnum):
    CALL = "call"
    TUNING = "tuning"
    INIT = "init"
    SETUP = "setup"  # Version, network and the shape of a node.


_MARK = " NCCL INFO "
# "n1:100:100 [0]". The host may have the end of another line in front of it.
_PROCESS = r"(?<host>[0-9A-Za-z_.-]+):(?<pid>[0-9]{1,9}):[0-9]+"
_DEVICE = r"\[(?<dev>-?[0-9]{1,4})\]"
_WRITER = f"{_PROCESS} {_DEVICE}"
# "AllGather: opCount 1a sendbuff 0x10 recvbuff 0x20 count 1024 datatype 9 op 0 root 0 comm 0xa [nranks=8] stream 0x1"
# (2.4 to 2.30). RCCL adds "acc (nil)" before the count, and "task 0 globalrank 5" at the end.
_CALL_MARK = ": opCount "
_ARGUMENTS = (
    r"^(?<count>[0-9]{1,13}) datatype (?<datatype>[0-9]{1,2}) op \S+ root (?<root>-?[0-9]{1,7}) "
    r"comm (?<comm>0x[0-9a-f]+) \[nranks=(?<nranks>[0-9]{1,7})\]"
)
_PLAIN_CALL = (
    r"^(?: *[0-9A-Za-z\[\]<>,._-]+: ?)*[0-9A-Za-z_.-]+:[0-9]+:[0-9]+ \[[0-9]+\] NCCL INFO [A-Za-z]+: opCount "
    r"[0-9a-z ()\[\]=]+$"
)
# "RCCL DIRECT ALLGATHER count = 1024, msgSize = 16384, comm = 0xa, ...". Its sends and receives give the rest.
_DIRECT = r"RCCL DIRECT (ALL|REDUCE)-?(GATHER|SCATTER) \w*count ?= ?([0-9]+).*?comm ?= ?(0x[0-9a-f]+).*"
DIRECT = "Direct"
_DIRECT_AS_CALL = DIRECT + "${1}${2}: opCount 0 count ${3} datatype 0 op 0 root 0 comm ${4} [nranks=1]"
# "AllGather: 2097152 Bytes -> Algo RING proto SIMPLE channel{Lo..Hi}={0..15}"
_TUNING_MARK = " Bytes -> "
# "comm 0xa rank 1 nranks 8 cudaDev 1 busId 1a000 commId 0x77 - Init COMPLETE"
_INIT = r"comm 0x[0-9a-f]+ rank [0-9]+ nranks .*- Init (?:START|COMPLETE)"
_SETUP = (
    r"(?: via NET/|Using network |GPU Direct RDMA (?:En|Dis)abled for HCA"
    r"|NET/IB : Using |Selected [Pp]rovider is |[NR]CCL version|localRanks [0-9]"
    r"|rank [0-9]+ nranks .*- (?:Destroy|Abort) COMPLETE)"
)

SCHEMA = {
    "file": pl.UInt32(),
    "line": pl.UInt32(),
    "record": pl.Enum(Record),
    "host": pl.Categorical(),
    "pid": pl.Int32(),
    "dev": pl.Int16(),  # The thread's current device, which is not always the communicator's.
    "text": pl.Categorical(),  # Of a call, only its name.
    "op_count": pl.Int64(),
    "count": pl.Int64(),
    "datatype": pl.Int8(),
    "root": pl.Int32(),
    "comm": pl.Categorical(),
    "nranks": pl.Int32(),
    "global_rank": pl.Int32(),
}
_NOTHING = pl.DataFrame(schema=SCHEMA)


def scan(lines: pl.DataFrame) -> pl.DataFrame:
    lines = lines.filter(pl.col("text").str.contains("NCCL INFO |RCCL version")).select("file", "line", "text")
    if lines.is_empty():
        return _NOTHING
    halves = pl.col("text").str.splitn(_MARK, 2).struct.rename_fields(["writer", "body"])
    lines = lines.with_columns(pl.col("text").str.replace("^NCCL INFO ", _MARK))
    lines = _one_record_each(lines).with_row_index("order").with_columns(halves).unnest("text")
    lines = lines.with_columns(pl.col("body").fill_null(pl.col("writer")))  # The version may come with no prefix.
    lines = _with_fields(lines, "writer", rf"(?:{_PROCESS} |^\s*)(?:{_DEVICE})?$")
    if lines["body"].str.contains("RCCL DIRECT", literal=True).any():
        lines = lines.with_columns(pl.col("body").str.replace(_DIRECT, _DIRECT_AS_CALL))
    is_call = pl.col("body").str.contains(_CALL_MARK, literal=True)
    records = pl.concat([_NOTHING, _calls(lines.filter(is_call)), _others(lines.filter(~is_call))], how="diagonal")
    return records.sort("order").select(list(SCHEMA))


def sift(chunk: bytes) -> Sifted | None:
    """Takes the COLL lines that need no cleaning and hold nothing for another format."""
    if _CALL_MARK.encode() not in chunk[: 2**16]:
        return None
    texts = pl.Series("text", [chunk[:-1].decode(errors="replace")]).str.split("\n").explode()
    lines = texts.to_frame().with_row_index("line").with_columns(file=pl.lit(0, pl.UInt32))
    plain = texts.str.contains(_PLAIN_CALL)
    records, rest = scan(lines.filter(plain)).drop("file"), lines.filter(~plain)
    if records.height + rest.height != lines.height:
        return None
    return Sifted(records, (rest["text"] + "\n").str.join().item().encode(), rest["line"])


def in_order(records: pl.DataFrame) -> pl.DataFrame:
    return records.sort("line", maintain_order=True)


def _one_record_each(lines: pl.DataFrame) -> pl.DataFrame:
    """Where two records meet, nothing shows which of them a word belongs to, so both keep it."""
    if not lines.select((pl.col("text").str.count_matches(_MARK, literal=True) > 1).any()).item():
        return lines
    apart = pl.col("text").str.replace_all(_WRITER + _MARK, "${host}\n${0}").str.split("\n")
    is_bare = ~pl.col("text").str.contains(_WRITER)  # Someone took the writers out, and joined the lines.
    apart = (
        pl.when(is_bare)
        .then(pl.col("text").str.replace_all(f"(?:{_DEVICE})?{_MARK}", "\n${0}").str.split("\n"))
        .otherwise(apart)
    )
    return lines.with_columns(apart).explode("text").filter(pl.col("text").str.contains("CCL ", literal=True))


def _with_fields(lines: pl.DataFrame, column: str, pattern: str) -> pl.DataFrame:
    """Capturing is slow and the texts repeat, so each distinct one is matched once."""
    distinct = lines.select(pl.col(column).unique())
    fields = distinct.with_columns(pl.col(column).str.extract_groups(pattern).struct.unnest())
    return lines.join(_typed(fields), on=column, how="left", maintain_order="left").drop(column)


def _typed(table: pl.DataFrame) -> pl.DataFrame:
    return table.cast({name: dtype for name, dtype in SCHEMA.items() if name in table.columns})


def _before(text: pl.Expr, mark: str) -> pl.Expr:
    return text.str.splitn(mark, 2).struct[0]


def _after(text: pl.Expr, mark: str) -> pl.Expr:
    return text.str.splitn(mark, 2).struct[1]


def _calls(lines: pl.DataFrame) -> pl.DataFrame:
    body = pl.col("body")
    calls = (
        lines.with_columns(name=_before(body, _CALL_MARK), body=_after(body, _CALL_MARK))
        .with_columns(op_count=_before(body, " ").str.to_integer(base=16, strict=False), body=_after(body, " count "))
        .with_columns(
            record=pl.lit(Record.CALL.value),
            arguments=_before(body, " stream "),
            global_rank=_after(body, " globalrank ").cast(pl.Int32, strict=False),
        )
    )
    calls = _with_fields(_with_fields(calls, "arguments", _ARGUMENTS), "name", r"(?<text>\w+)$")
    return _typed(calls.drop("body").drop_nulls("text").filter(pl.col("nranks") > 0))


def _others(lines: pl.DataFrame) -> pl.DataFrame:
    body = pl.col("body")
    record = (
        pl.when(body.str.contains(_TUNING_MARK, literal=True))
        .then(pl.lit(Record.TUNING.value))
        .when(body.str.contains(_INIT))
        .then(pl.lit(Record.INIT.value))
        .when(body.str.contains(_SETUP))
        .then(pl.lit(Record.SETUP.value))
    )
    return _typed(lines.with_columns(record=record).drop_nulls("record").rename({"body": "text"}))
