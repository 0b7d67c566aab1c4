"""One dump to a Trace of its rank, whose groups are named `name:description` until `job` joins them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import PurePath
from typing import Any, get_args

import msgspec
import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.flight_recorder.entries import Entry, events_of
from commtrace.parsers.formats.flight_recorder.pickles import NotPlainDataError, load_plain
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, span_of
from commtrace.parsers.ranks.matching import rank_in_name
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.facts import Backend, Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.schema import COUNTERS, EVENTS, GROUPS

NAME = "PyTorch flight recorder"
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_CLAIMED_CALLS = 64  # One in so many is enough to tell two jobs apart.
_COLUMNS = ("event", "op", "name", "group", "sequence", "peer", "size_bytes", "launch_ns", "duration_ns", "finished")


class _Config(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = ""  # "[0, 1]". Gloo leaves it empty.


class _Status(msgspec.Struct):
    """JSON has these as text."""

    last_enqueued_collective: int | str = -1
    last_completed_collective: int | str = -1


class _Dump(msgspec.Struct):
    pg_status: dict[str, _Status] = {}  # By `pg_id`, which counts the rank's own groups.
    pg_config: dict[str, _Config] = {}
    entries: list[Any] = []  # Absent when empty. Checked one by one, so that a bad one spoils only itself.


def detect(source: Source) -> bool:
    """A profiler trace has a `pg_config` too, but neither of these."""
    head = source.head
    if _PICKLE.match(head):
        return any(key in head for key in (b"pg_config", b"pg_status", b"profiling_name", b"seq_id"))
    text = source.head_text
    return bool(re.match(r'\s*\{\s*"', text)) and ('"pg_status"' in text or '"profiling_name"' in text)


def read(source: Source, options: ReadOptions) -> list[Trace]:
    rank = rank_in_name(PurePath(source.name).name)
    try:
        dump = _decoded(source.read())
    except NotPlainDataError:
        raise InputError(
            f"{source.name}: this pickle names code to run, which no flight recorder dump does; it was not loaded, "
            "so remove it from the inputs"
        ) from None
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{source.name}: not a whole flight recorder dump ({cause}); copy it again") from error
    entries = [entry for item in dump.entries if (entry := _entry(item))]
    by_group: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for name, config in dump.pg_config.items():
        if name:
            by_group[name, config.desc] = []
    known = {name: (name, description) for name, description in by_group}
    for entry in entries:
        by_group[known.get(entry.group[0], entry.group)].append(entry)
    rows = [event | {"group": n} for n, group in enumerate(by_group.values()) for event in events_of(group)]
    events = pl.DataFrame(rows, schema={name: EVENTS[name] for name in _COLUMNS})
    backends = [backend for backend in get_args(Backend) if any(entry.backend.startswith(backend) for entry in entries)]
    trace = Trace.of(
        Facts().learn(Origin.MEASURED, backend=next(iter(backends), None)),
        events=events.sort("event", "launch_ns", maintain_order=True).with_columns(rank=rank),
        groups=_groups(by_group, dump),
        counters=_counters([name for name, _ in by_group], entries, dump).with_columns(rank=rank),
        ranks=pl.DataFrame({"rank": [rank], "recorded": [True]}),
        inputs=[Input(source.name, (NAME,), len(entries), len(dump.entries) - len(entries))],
    )
    return [trace]


def clues(trace: Trace, source: Source) -> Clues:
    """A rank may dump several times, but each numbered call began when it did."""
    rank, events = trace.ranks["rank"][0], trace.events
    world = trace.groups.filter(pl.col("name").str.ends_with(":default_pg"))["size"].drop_nulls()
    claims: dict[Hashable, object] = {"gpus": world[0]} if len(world) else {}
    if rank is not None:
        calls = events.filter(pl.col("event") % _CLAIMED_CALLS == 0).unique("event", keep="first")
        claims |= {
            ("recorded call", rank, number): launch_ns for number, launch_ns in calls["event", "launch_ns"].rows()
        }
    return Clues(claims, span=span_of(events["launch_ns"], 1e9), begins=rank == 0, has_steps=True)


def _decoded(data: bytes) -> _Dump:
    if _PICKLE.match(data):
        document = load_plain(data)
        return _Dump(entries=document) if isinstance(document, list) else msgspec.convert(document, _Dump)
    return msgspec.json.decode(decode_text(data), type=_Dump)


def _entry(item: object) -> Entry | None:
    try:
        entry = msgspec.convert(item, Entry)
    except (msgspec.ValidationError, UnicodeError):
        return None
    return entry if entry.profiling_name or entry.sequence is not None else None


def _groups(by_group: dict[tuple[str, str], list[Entry]], dump: _Dump) -> pl.DataFrame:
    rows = []
    for n, ((name, description), entries) in enumerate(by_group.items()):
        ranks = _members(dump.pg_config[name].ranks) if name in dump.pg_config else None
        size = len(ranks) if ranks else next((size for entry in entries if (size := entry.ranks_gathered)), None)
        size = size if size and size <= MAX_RANKS else None
        rows.append((n, f"{name}:{description}", size, ranks, Origin.MEASURED.value))
    return pl.DataFrame(rows, schema=dict(GROUPS), orient="row")


def _counters(names: list[str], entries: list[Entry], dump: _Dump) -> pl.DataFrame:
    """For a dump of active calls only, which shows nothing else of how far its rank got. Null where that is unknown."""
    if not dump.pg_status or any(entry.finished for entry in entries):
        return pl.DataFrame(schema=dict(COUNTERS))
    shown = {entry.group[0]: str(entry.pg_id) for entry in entries}
    # Groups that are named by a number were made in its order, as their ids were.
    is_counted = len(names) == len(dump.pg_status) and all(
        len(n) < 9 and n.isdecimal() for n in (*names, *dump.pg_status)
    )
    by_order = dict(zip(sorted(names, key=int), sorted(dump.pg_status, key=int), strict=True)) if is_counted else {}
    ids = by_order if shown.items() <= by_order.items() else {"0": "0"} | shown
    statuses = (dump.pg_status.get(ids.get(name, "")) for name in names)
    rows = [(n, *(map(str, msgspec.structs.astuple(own)) if own else (None, None))) for n, own in enumerate(statuses)]
    table = pl.DataFrame(rows, schema={"group": pl.Int32, "enqueued": pl.String, "completed": pl.String}, orient="row")
    return table.with_columns(pl.col("enqueued", "completed").cast(pl.Int64, strict=False).clip(0))


def _members(ranks: str | Sequence[int]) -> list[int] | None:
    members = [int(rank) for rank in re.findall("[0-9]{1,9}", ranks)] if isinstance(ranks, str) else list(ranks)
    return members if members and 0 <= min(members) <= max(members) < MAX_RANKS else None
