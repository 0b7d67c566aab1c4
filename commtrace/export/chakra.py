"""A run as Chakra execution traces, one per rank, with the group file that ASTRA-sim reads beside them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from commtrace.export.replayed import Run
from commtrace.export.single_calls import check_nodes
from commtrace.export.unfolding import Members, Unfolding
from commtrace.parsers.formats.chakra.schema import (
    COLLECTIVES,
    EXPORT_MARK,
    GATHERS,
    VERSION,
    NodeType,
    framed,
    message_class,
)
from commtrace.runtime.output import Output, OutputKind, text_kind
from commtrace.trace.facts import Origin
from commtrace.trace.operations import Op, Role
from commtrace.trace.schema import Kind, Phase, Timing

GROUP_FILE = "comm_groups.json"
_RANK_FILE = re.compile(r"rank\.[0-9]+\.et")
# ASTRA-sim stops at any other collective.
_SIMULATED = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.BROADCAST)
_USUAL = {"phase": Phase.TRAINING, "timing": Timing.CALL, "origin": Origin.MEASURED}
_ATTRIBUTE_FIELDS = {bool: "bool_val", int: "int64_val", str: "string_val"}
# ASTRA-sim reads these with exactly this type.
_INT32 = ("comm_src", "comm_dst", "comm_tag")


class _Transfer(NamedTuple):
    """The part of a node that differs between a rank and its copies."""

    op: Op
    group: int | None
    peer: int | None
    size_bytes: int | None


class _Writer:
    def __init__(self, run: Run) -> None:
        self._run, self.unfolding = run, Unfolding(run)
        self.group_names: dict[tuple[str | None, Members | int], str] = {}
        self.stand_ins: Counter[Op] = Counter()

    def files(self) -> Iterator[tuple[int, bytes]]:
        trace, copies = self._run.trace, dict[int, list[int]]()
        for rank, proxy in self.unfolding.proxies.items():
            copies.setdefault(proxy, []).append(rank)
        nodes = _ordered(trace.events, trace.dependencies).partition_by("rank", as_dict=True)
        for proxy, ranks in copies.items():
            rows = nodes[proxy,].iter_rows(named=True) if (proxy,) in nodes else ()
            shared = [(_shared_part(row), _transfer_of(row)) for row in rows]
            for rank in ranks:
                own = {transfer: self._own_part(transfer, rank) for transfer in dict.fromkeys(t for _, t in shared)}
                # Protobuf merges messages that are joined end to end.
                yield rank, self._header(rank) + b"".join(framed(part + own[transfer]) for part, transfer in shared)

    def _header(self, rank: int) -> bytes:
        proxy = self.unfolding.proxies[rank]
        values = {EXPORT_MARK: self.unfolding.world_size}
        if rank != proxy and not self._run.replayed:
            values["commtrace_copy_of"] = proxy
        return framed(_encoded("GlobalMetadata", values, version=VERSION.encode()))

    def _own_part(self, transfer: _Transfer | None, rank: int) -> bytes:
        if transfer is None:
            return _encoded("Node", {}, type=NodeType.COMPUTE)
        op, group, peer, size_bytes = transfer
        members = None if group is None else self.unfolding.members(group, rank)
        values: dict[str, Any] = {} if group is None else self._group_values(group, members)
        shares = len(members) if members and op in GATHERS else 1
        if size_bytes is not None:
            values["comm_size"] = size_bytes // shares
            if op in GATHERS:
                values["commtrace_size_bytes"] = size_bytes
        if op in COLLECTIVES:
            values["comm_type"] = COLLECTIVES.index(op)
        if peer is not None and op in (Op.SEND, Op.RECV):
            peer += rank - self.unfolding.proxies[rank]
            values |= {"comm_src": rank, "comm_dst": peer} if op == Op.SEND else {"comm_src": peer, "comm_dst": rank}
            if size_bytes and peer in self.unfolding.proxies and peer != rank:
                own = {"commtrace_op": op.value} if group is None else {}
                return _encoded("Node", values | own, type=NodeType.SEND if op == Op.SEND else NodeType.RECV)
        elif op in _SIMULATED and values.get("comm_size") and members and len(members) > 1:
            return _encoded("Node", values, type=NodeType.COLLECTIVE)
        self.stand_ins[op] += 1
        return _encoded("Node", values | {"commtrace_op": op.value}, type=NodeType.COMPUTE)

    def _group_values(self, group: int, members: Members | None) -> dict[str, Any]:
        name, size, _ = self.unfolding.groups[group]
        if name == Role.WORLD and members and len(members) == self.unfolding.world_size:
            return {"pg_name": "0"}
        key = (name, group if members is None else tuple(sorted(members)))
        return {
            "pg_name": self.group_names.setdefault(key, str(len(self.group_names) + 1)),
            "pg_desc": name,
            "pg_size": size,
        }


def write_chakra(run: Run, output: Output) -> tuple[int, int, list[str]]:
    """For a run of single calls. Gives the numbers of files and of nodes, and what to know about them."""
    writer = _Writer(run)
    proxies, per_rank = writer.unfolding.proxies, dict(run.trace.events.group_by("rank").len().iter_rows())
    nodes = sum(per_rank.get(proxy, 0) for proxy in proxies.values())
    check_nodes(nodes)
    with output.folder() as folder:
        for rank, data in writer.files():
            (folder / f"rank.{rank}.et").write_bytes(data)
        groups = {name: members for (_, members), name in writer.group_names.items() if isinstance(members, tuple)}
        (folder / GROUP_FILE).write_bytes(msgspec.json.encode(groups) + b"\n")
    return len(proxies) + 1, nodes, list(_remarks(run, writer))


def _is_an_export(folder: Path) -> bool:
    """Chakra's own tools name their files alike, but do not write this header."""
    ranks = [path for path in folder.iterdir() if path.name != GROUP_FILE]
    marked = text_kind("", EXPORT_MARK).recognises
    return bool(ranks) and all(_RANK_FILE.fullmatch(path.name) and marked(path) for path in ranks)


CHAKRA = OutputKind("a Chakra export", _is_an_export, is_folder=True)


def _ordered(events: pl.DataFrame, dependencies: pl.DataFrame) -> pl.DataFrame:
    """Each event with all that it `needs`: Chakra has no streams, so order on one becomes a dependency."""
    needs = dependencies.group_by("rank", "event").agg(needs=pl.col("after").unique().sort())
    previous = pl.col("event").shift().over("rank", "stream")
    # A simulator would wait for ever on a receive that no one sends.
    paired = pl.col("call").is_not_null() & (pl.len().over("call") == 2)
    return (
        events.with_columns(pl.col("start_ns") - pl.col("start_ns").min(), peer=pl.when(paired).then("peer"))
        .sort("rank", "start_ns", "event")
        .join(needs, on=["rank", "event"], how="left", maintain_order="left")
        .with_columns(needs=pl.concat_list(pl.col("needs").fill_null([]), previous).list.drop_nulls().list.unique())
    )


def _transfer_of(row: dict[str, Any]) -> _Transfer | None:
    is_comm = row["kind"] == Kind.COMM
    return _Transfer(Op(row["op"] or Op.OTHER), row["group"], row["peer"], row["size_bytes"]) if is_comm else None


def _shared_part(row: dict[str, Any]) -> bytes:
    duration_ns = max(0, row["duration_ns"] or 0)
    # ASTRA-sim prints no statistics of a rank that has a node on the CPU.
    values = {
        "is_cpu_op": False,
        "commtrace_on_host": row["kind"] is None or None,
        "stream": row["stream"],
        "commtrace_duration_ns": duration_ns or None,
    }
    values |= {f"commtrace_{name}": row[name] for name, usual in _USUAL.items() if row[name] != usual}
    if row["op"] in (Op.SEND, Op.RECV):
        values["comm_tag"] = (row["call"] or 0) % 2**31
    return _encoded(
        "Node",
        values,
        id=row["event"],
        name=(row["name"] or row["op"] or "").encode(),
        data_deps=row["needs"],
        start_time_micros=(row["start_ns"] or 0) // 1000,
        duration_micros=round(duration_ns / 1000),
    )


def _encoded(message_name: str, values: dict[str, Any], **fields: object) -> bytes:
    message = message_class(message_name)(**fields)
    for name, value in values.items():
        if value is not None:
            field = "int32_val" if name in _INT32 else _ATTRIBUTE_FIELDS[type(value)]
            message.attr.add(name=name.encode(), **{field: value.encode() if isinstance(value, str) else value})
    return bytes(message.SerializeToString())


def _remarks(run: Run, writer: _Writer) -> Iterator[str]:
    proxies, world_size = writer.unfolding.proxies, writer.unfolding.world_size
    if len(proxies) < world_size:
        yield (
            f"Only {len(proxies):,} of {world_size:,} ranks were written, as the others are of pipeline stages or "
            "peers that the input lacks. ASTRA-sim needs them all; export a replay from the run's facts."
        )
    elif not run.stands_for and (copies := sum(rank != proxy for rank, proxy in proxies.items())):
        yield f"{copies:,} of {world_size:,} ranks were not recorded; their files copy those of a rank that was."
    if writer.stand_ins:
        yield (
            f"Some {', '.join(sorted(writer.stand_ins))} calls are compute nodes that last as long as they did here, "
            "since ASTRA-sim does not simulate the operation, or its size, group or peer is not known."
        )
    if not (run.trace.events["kind"] == Kind.COMPUTE).any():
        yield "The input holds no compute, so the traces have communication alone; --replayed adds modelled compute."
