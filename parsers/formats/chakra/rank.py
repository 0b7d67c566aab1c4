"""One file to a Trace, whose groups are named `pg_name:description` until `job` joins them."""

import re
from collections.abc import Hashable, Iterator
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.chakra.nodes import Node, events_of, node_of, whole
from commtrace.parsers.formats.chakra.schema import EXPORT_MARK, NodeType, attributes, messages
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, Span, Standing, fact_claims
from commtrace.parsers.ranks.matching import rank_in_name
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.schema import EVENTS, GROUPS, Phase, Timing

NAME = "Chakra"
# There is no magic number. The first message's length is followed by its version, or by an attribute `schema`.
_START = re.compile(rb"[\x80-\xff]{0,3}[\x01-\x7f](?:\n[\x03-\x1f][0-9]+\.[0-9]|\x12[\x09-\x7f]\n\x06schema)")
# {"1": [0, 1], "2": [2, 3]}
_GROUP_FILE = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"[0-9]+"\s*:\s*\[\s*[0-9]+\s*[,\]]')
# In the inputs of the node "## process_group:init ##": {"pg_name": "0", "pg_desc": "default_pg", "ranks": [], ...}
_PROCESS_GROUP = re.compile(rb'\{[^{}]*"pg_name"[^{}]*\}')
_READ = ("event", "kind", "op", "name", "group", "peer", "size_bytes", "start_ns", "duration_ns", "stream")
_DEFAULTS = {"phase": Phase.TRAINING.value, "timing": Timing.CALL.value, "origin": Origin.MEASURED.value}

_Ranks = list[Annotated[int, msgspec.Meta(ge=0, lt=MAX_RANKS)]]


class _ProcessGroup(msgspec.Struct):
    pg_name: str
    pg_desc: str = ""
    ranks: _Ranks = []  # Empty for all ranks.
    group_size: Annotated[int, msgspec.Meta(ge=1, le=MAX_RANKS)] | None = None


def detect(source: Source) -> bool:
    return bool(_START.match(source.head) or _GROUP_FILE.match(source.head))


def read(source: Source, options: ReadOptions) -> list[Trace]:
    return [_read_rank(source) if _START.match(source.head) else _read_groups(source)]


def clues(trace: Trace, source: Source) -> Clues | None:
    if not _START.match(source.head):
        return None
    rank = rank_in_name(PurePath(source.name).name)
    standing = Standing.EARLIER_OUTPUT if EXPORT_MARK.encode() in source.head else Standing.RECORDING
    seats: dict[Hashable, Span | None] = {} if rank is None else {(NAME, rank): None}
    return Clues(fact_claims(trace.facts), seats=seats, begins=rank == 0, has_steps=True, standing=standing)


def _read_rank(source: Source) -> Trace:
    header, nodes, groups, damaged = _messages(source.read())
    world_size = whole(header, EXPORT_MARK.encode(), MAX_RANKS + 1) or None
    facts = Facts().learn(Origin.MEASURED, gpus=world_size)
    if b"commtrace_copy_of" in header:  # Written only because a simulator needs every rank: it is no evidence.
        return Trace.of(facts, inputs=[Input(source.name, (NAME,), 0, len(nodes))])
    events, pairs = events_of(nodes)
    numbers: dict[Any, int] = {}
    for event in events:
        if pg := event.pop("pg", None):
            event["group"] = numbers.setdefault(pg, len(numbers))
    groups = [*(_ProcessGroup(name, description, [], size) for name, description, size in numbers), *groups]
    rank = rank_in_name(PurePath(source.name).name)
    dependencies = pl.DataFrame(pairs, schema={"event": pl.Int64, "after": pl.Int64}, orient="row")
    return Trace.of(
        facts,
        events=_events(events).with_columns(rank=rank),
        groups=_groups(groups),
        ranks=pl.DataFrame({"rank": [rank], "recorded": [True]}),
        dependencies=dependencies.with_columns(rank=rank),
        inputs=[Input(source.name, (NAME,), len(events), len(nodes) - len(events) + damaged)],
        warnings=_warnings(source, nodes, damaged),
    )


def _messages(data: bytes) -> tuple[dict[bytes, Any], dict[int, Node], list[_ProcessGroup], int]:
    header: dict[bytes, Any] = {}
    nodes: dict[int, Node] = {}
    groups, damaged = list[_ProcessGroup](), 0
    for number, message in enumerate(messages(data)):
        if message is None or (number and message.id in nodes):
            damaged += 1
        elif not number:
            header = attributes(message)
        else:
            nodes[message.id] = node_of(message)
            if message.type == NodeType.METADATA or b"process_group:init" in message.name:
                groups += _described_groups(message.inputs.values)
    return header, nodes, groups, damaged


def _described_groups(inputs: bytes) -> Iterator[_ProcessGroup]:
    for match in _PROCESS_GROUP.finditer(inputs):
        try:
            yield msgspec.json.decode(match[0], type=_ProcessGroup)
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            continue


def _events(events: list[dict[str, Any]]) -> pl.DataFrame:
    """Until `job` has read them, `sequence` holds a send's tag and `asynchronous` marks a size that is one share."""
    schema = {name: EVENTS[name] for name in (*_READ, *_DEFAULTS)} | {"tag": pl.Int64(), "is_share": pl.Boolean()}
    start_ns = pl.col("start_ns")
    return (
        pl.DataFrame(events, schema=schema)
        .with_columns(pl.col(name).fill_null(pl.lit(default)) for name, default in _DEFAULTS.items())
        .with_columns(start_ns=pl.when(start_ns.max() > 0).then(start_ns))
        .rename({"tag": "sequence", "is_share": "asynchronous"})
    )


def _groups(groups: list[_ProcessGroup]) -> pl.DataFrame:
    rows = [
        (n, f"{one.pg_name}:{one.pg_desc}", len(one.ranks) or one.group_size, one.ranks or None, Origin.MEASURED.value)
        for n, one in enumerate(groups)
    ]
    return pl.DataFrame(rows, schema=dict(GROUPS), orient="row")


def _read_groups(source: Source) -> Trace:
    try:
        members = msgspec.json.decode(decode_text(source.read()), type=dict[str, _Ranks])
    except (msgspec.MsgspecError, RecursionError) as error:
        if not source.named:
            return Trace.of()
        raise InputError(f'{source.name}: not a Chakra group file ({error}); write {{"1": [0, 1]}}') from error
    groups = _groups([_ProcessGroup(name, ranks=ranks) for name, ranks in members.items()])
    return Trace.of(groups=groups, inputs=[Input(source.name, (NAME,), len(members), 0)])


def _warnings(source: Source, nodes: dict[int, Node], damaged: int) -> Iterator[str]:
    if damaged:
        yield f"{source.name}: left out {damaged:,} node(s) that were cut short, damaged or repeated."
    if dangling := {other for node in nodes.values() for other in node.needs} - nodes.keys():
        yield f"{source.name}: dropped the dependencies on {len(dangling):,} node(s) that the file does not hold."
