"""The JSON lines of NCCL's Inspector plug-in (from 2.28.3): timed calls, but only a sample of them."""

from collections.abc import Iterator, Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues
from commtrace.parsers.ranks.communicators import (
    Communicator,
    Gpu,
    Member,
    Numbering,
    check_size,
    communicators,
    groups_table,
    numbering,
)
from commtrace.parsers.ranks.matching import SHARDED, op_column
from commtrace.parsers.ranks.roles import with_roles
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.schema import Timing

# {"header":{"id":"0x77","rank":1,"n_ranks":8,"nnodes":1},"metadata":{"hostname":"n1","pid":100},"coll_perf":{"coll":
# "AllGather","coll_sn":41,"coll_msg_size_bytes":2097152,"coll_exec_time_us":200,"coll_timing_source":"kernel_gpu"}}
# Sends and receives have the same under "p2p_perf". Fields are picked out singly, so a torn line spoils only itself.
_RECORD = r'"(?:coll|p2p)_perf"\s*:'
_TEXTS = {
    "id": "id",
    "label": "comm_name",
    "host": "hostname",
    "name": "(?:coll|p2p)",
    "clock": "(?:coll|p2p)_timing_source",
}
_NUMBERS = {
    "local_rank": "rank",
    "size": "n_ranks",
    "nodes": "nnodes",
    "pid": "pid",
    "number": "(?:coll|p2p)_sn",
    "local_peer": "p2p_peer",
    "counted_bytes": "(?:coll|p2p)_msg_size_bytes",
    "time_us": "(?:coll|p2p)_exec_time_us",
}
_NEEDED = ["id", "name", "local_rank", "size", "number", "counted_bytes", "time_us"]
# The defaults of plugins/profiler/inspector. Without an interval, records are written only as the job ends.
_RING_RECORDS, _LEAST_BYTES = 1024, 8192
_INTERVAL = "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS"
_SEAT = ["id", "size", "local_rank"]


def _scan(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    if (found := lines.filter(text.str.contains(_RECORD))).is_empty():
        return found
    if found["text"].str.contains('"header"').any():
        found = found.with_columns(repeats=pl.lit(1, pl.UInt32))
    else:
        found = _joined_objects(lines)
    records = found.select(
        "file",
        "line",
        "repeats",
        **{name: text.str.extract(rf'"{key}"\s*:\s*"([^"]*)"') for name, key in _TEXTS.items()},
        **{
            name: text.str.extract(rf'"{key}"\s*:\s*([0-9]{{1,12}})(?:\.[0-9]*)?\s*[,}}]').cast(pl.Int64)
            for name, key in _NUMBERS.items()
        },
    )
    return records.drop_nulls(_NEEDED).filter(pl.col("local_rank") < pl.col("size"))


def _joined_objects(lines: pl.DataFrame) -> pl.DataFrame:
    """Each object on one line again, after `jq .` or an editor spread it over many."""
    begins = pl.when(pl.col("text").str.starts_with("{")).then("line").forward_fill()
    return lines.group_by("file", begins, maintain_order=True).agg(pl.col("text").str.join(), repeats=pl.len())


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace:
    # The latest call is written again at every dump until another one finishes.
    records = records.unique([*_SEAT, "name", "number", "local_peer"], keep="first", maintain_order=True)
    members = _members(records)
    numbers = numbering(members, [])
    groups = communicators(members, numbers)
    facts = _facts(records, numbers)
    hosts = [{"rank": rank, "host": gpu.host or None, "recorded": True} for gpu, rank in numbers.ranks.items()]
    trace = Trace.of(
        facts,
        events=_events(records, groups, numbers),
        groups=groups_table(groups, numbers),
        ranks=pl.DataFrame(hosts, infer_schema_length=None).sort("rank"),
        warnings=_warnings(records, numbers),
    )
    return with_roles(trace, facts.overlay(options.assumed))


def _members(records: pl.DataFrame) -> list[Member]:
    """A process that drives several GPUs has several ranks in one communicator."""
    seats = records.unique(_SEAT, keep="first", maintain_order=True).with_columns(
        pl.col("host").fill_null(""), pid=pl.coalesce("pid", "file")
    )
    seats = seats.with_columns(dev=pl.col("local_rank").rank("dense").over("host", "pid", "id") - 1)
    check_size(seats.select(pl.col("size").max()).item())
    return [
        Member(Gpu(host, dev, pid, process=pid), label, since=0, size=size, local_rank=local_rank, label=label)
        for label, size, local_rank, host, dev, pid in seats.select(*_SEAT, "host", "dev", "pid").iter_rows()
    ]


def _facts(records: pl.DataFrame, numbers: Numbering) -> Facts:
    gpus = numbers.world_size or 1
    nodes = records.select(pl.col("nodes").filter(pl.col("size") == gpus).max()).item()
    facts = Facts().learn(Origin.MEASURED, backend="nccl")
    facts = facts.learn(Origin.DERIVED, gpus_per_node=gpus // nodes if nodes and gpus % nodes == 0 else None)
    return facts.learn(Origin.MEASURED if numbers.whole else Origin.DERIVED, gpus=gpus)


def _events(records: pl.DataFrame, groups: Sequence[Communicator], numbers: Numbering) -> pl.DataFrame:
    rows = [
        (member.label, member.size, member.local_rank, numbers.ranks[member.gpu], group)
        for group, communicator in enumerate(groups)
        for member in communicator.members
    ]
    seats = pl.DataFrame(rows, schema=[*_SEAT, "rank", "group"], orient="row")
    peers = seats.select("group", local_peer="local_rank", peer="rank")
    # The numbers may count each operation apart, and have gaps, so they match calls but are no `sequence`.
    call = pl.int_range(pl.len()).alias("call")
    return (
        records.join(seats, on=_SEAT, maintain_order="left")
        .join(peers, on=["group", "local_peer"], how="left", maintain_order="left")
        .with_columns(call, op=op_column(records["name"]))
        .select(
            "rank",
            "op",
            "name",
            "group",
            "peer",
            call=pl.when(pl.col("local_peer").is_null()).then(pl.col("call").min().over("group", "name", "number")),
            size_bytes=pl.col("counted_bytes") * pl.when(pl.col("op").is_in(SHARDED)).then("size").otherwise(1),
            duration_ns=pl.when(pl.col("time_us") > 0).then(pl.col("time_us") * 1000),
            timing=pl.when(pl.col("clock") == "collective_cpu")
            .then(pl.lit(Timing.ENQUEUE.value))
            .otherwise(pl.lit(Timing.CALL.value)),
        )
    )


def _warnings(records: pl.DataFrame, numbers: Numbering) -> Iterator[str]:
    collectives = records.filter(pl.col("local_peer").is_null())
    span = pl.col("number").max() - pl.col("number").min() + 1
    expected = int(collectives.group_by(*_SEAT, "name").agg(span)["number"].sum())
    if not collectives.select(*_SEAT, "number").is_duplicated().any():  # Then one count may run over all operations.
        expected = min(expected, int(collectives.group_by(_SEAT).agg(span)["number"].sum()))
    most_kept = collectives.group_by(_SEAT).len().select(pl.col("len").max()).item() or 0
    if missing := expected - collectives.height:
        gaps = f"{missing:,} of {expected:,} sequence numbers are missing, so counts and totals are too low"
        # The versions that name a communicator have the ring, which loses nothing until it is full.
        if (
            records["label"].count()
            and most_kept < _RING_RECORDS
            and not (records["counted_bytes"] < _LEAST_BYTES).any()
        ):
            yield f"NCCL Inspector keeps no call under 8 KiB: {gaps}. Set NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES=0."
        else:
            yield f"NCCL Inspector dropped records: {gaps}. Shorten {_INTERVAL}."
    if most_kept == _RING_RECORDS and (collectives["number"] > 1).all():
        yield f"NCCL Inspector kept only each communicator's last {_RING_RECORDS:,} calls; set {_INTERVAL} for all."
    if numbers.guessed:
        yield "NCCL Inspector gives no global ranks, so the GPUs are numbered by host and process."


def _clues(records: pl.DataFrame) -> Clues:
    """Nothing shows which communicator is the whole job's, but each place in one has one process."""
    seats = records.unique(_SEAT).select(*_SEAT, "host", "pid").rows()
    return Clues({("inspected", *row[:-2]): row[-2:] for row in seats}, has_steps=True)


FORMAT = LogFormat("NCCL Inspector", _scan, _build, _clues, markers=('coll_perf"', 'p2p_perf"'))
