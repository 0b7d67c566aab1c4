"""Who wrote each record, and which launch of the job they belong to."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import polars as pl

from commtrace.parsers.formats.nccl_debug.records import Record
from commtrace.parsers.jobs.clues import Clues

# "comm 0xa rank 1 nranks 8 cudaDev 1 nvmlDev 1 busId 1a000 ..."
_SEAT = r"rank (?<rank>[0-9]{1,7}) nranks (?<size>[0-9]{1,7}) cudaDev [0-9]+(?: nvmlDev [0-9]+)?(?: busId (?<bus>\w+))?"
# The last word of a line that NCCL's prefix can get glued to: a root, a count of errors, a stream, an init's state.
_GLUED = re.compile(r"-1|N/A|[0-9.]+|0x[0-9a-f]+|START|COMPLETE|GDRDMA|[a-z]+")


def with_processes(records: pl.DataFrame) -> pl.DataFrame:
    """`records` with their `order`, a clean `host`, and a number for each `process`."""
    records = _of_known_writers(records)
    writers = records.select("host", "pid").drop_nulls().unique(maintain_order=True)
    names: dict[int, list[str]] = defaultdict(list)
    for host, pid in writers.iter_rows():
        names[pid].append(host)
    clean = [_unglued(host, names[pid]) for host, pid in writers.iter_rows()]
    writers = writers.with_columns(clean=pl.Series(clean, dtype=pl.Categorical)).with_row_index("process")
    writers = writers.with_columns(pl.col("process").min().over("clean", "pid"))
    joined = records.join(writers, on=["host", "pid"], how="left", maintain_order="left")
    return joined.drop("host").rename({"clean": "host"}).with_row_index("order")


def _of_known_writers(records: pl.DataFrame) -> pl.DataFrame:
    """Among lines that name their process, one that does not is torn. Where none does, each device is one process."""
    if records["pid"].count():
        return records.filter(pl.col("pid").is_not_null() | (pl.col("record") == Record.SETUP))
    if not _says_more_than_its_version(records):
        return records
    return records.with_columns(host=pl.lit("", pl.Categorical), pid=pl.col("dev").fill_null(0).cast(pl.Int32))


def _says_more_than_its_version(records: pl.DataFrame) -> bool:
    return not records["text"].cast(pl.String).str.contains("CCL version").all()


def _unglued(host: str, same_pid: Iterable[str]) -> str:
    """The name as the same process wrote it elsewhere. Containers reuse pids, so `n1` and `gpu-n1` stay apart."""
    host = host.removeprefix("-1")
    if len(host) > 255:
        return host[-255:]
    for other in sorted((name.removeprefix("-1") for name in same_pid if host.endswith(name[-2:])), key=len):
        if other and host.endswith(other) and _GLUED.fullmatch(host.removesuffix(other)):
            return other
    return host


def launches(records: pl.DataFrame) -> list[list[int]]:
    """The processes of each launch, in order. A restart shows as a new process on a GPU, or after a whole job."""
    spans = records.drop_nulls("process").group_by("process", maintain_order=True)
    processes = spans.agg(pl.col("host", "file").first(), first=pl.col("order").min(), last=pl.col("order").max())
    seats = (
        records.filter(pl.col("record") == Record.INIT)
        .select("process", pl.col("text").cast(pl.String).str.extract_groups(_SEAT).struct.unnest())
        .group_by("process")
        .agg(pl.col("bus").first(), pl.col("size").cast(pl.Int32).max(), gpus=pl.col("bus").n_unique())
    )
    found: dict[tuple[int, int], list[int]] = defaultdict(list)
    users: Counter[tuple[int, str, str]] = Counter()
    era = seated = needed = 0
    latest = (-1, -1)
    for one in processes.join(seats, on="process", how="left", maintain_order="left").iter_rows(named=True):
        if 1 < needed <= seated and one["file"] == latest[0] and one["first"] > latest[1] and one["size"]:
            era, seated, needed = era + 1, 0, 0
        seated, needed = seated + (one["gpus"] or 0), max(needed, one["size"] or 0)
        latest = max(latest, (one["file"], one["last"]))
        gpu = (era, one["host"], one["bus"])
        found[era, users[gpu]].append(one["process"])
        users[gpu] += bool(one["bus"] and one["size"] > 1)
    return [found[launch] for launch in sorted(found)]


def split(records: pl.DataFrame) -> list[pl.DataFrame]:
    """One file's records by launch. A line that names no process belongs to all."""
    records = _of_known_writers(records)
    numbered = with_processes(records)
    if len(found := launches(numbered)) < 2:
        return [records]
    return [records.filter(numbered["process"].is_in(processes).fill_null(True)) for processes in found]


def clues(records: pl.DataFrame) -> Clues | None:
    """In one job each GPU has one process. A file that holds every member of every communicator is a whole job."""
    if records["pid"].null_count() == records.height:
        return Clues() if _says_more_than_its_version(records) else None
    inits = records.filter(pl.col("record") == Record.INIT, pl.col("text").cast(pl.String).str.contains("COMPLETE"))
    seats = (
        with_processes(inits)
        .select("host", "pid", pl.col("text").cast(pl.String).str.extract_groups(_SEAT).struct.unnest())
        .cast({"size": pl.Int32})
        .filter(pl.col("bus").is_not_null(), pl.col("size") > 1)
    )
    first = seats.unique(["host", "pid"], keep="first", maintain_order=True)
    claims: dict[Hashable, object] = {("gpu", host, bus): pid for host, bus, pid in first["host", "bus", "pid"].rows()}
    members = seats.group_by("size").agg(pl.col("rank").n_unique())
    if len(seats) and (members["rank"] == members["size"]).all() and len(claims) == members["size"].max():
        claims |= {"gpus": len(claims), ("nccl", "processes"): frozenset(claims.items())}
    has_calls = bool((records["record"] == Record.CALL).any())
    return Clues(claims, least_gpus=max(members["size"], default=1), has_steps=has_calls)
