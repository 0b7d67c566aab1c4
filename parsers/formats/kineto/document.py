"""A profiler trace's JSON, decoded a block at a time whatever its whitespace, key order or damage."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from commtrace.parsers.io.limits import MAX_LINE_BYTES, MAX_RANKS
from commtrace.parsers.io.sources import Source
from commtrace.runtime.errors import InputError

Item = TypeVar("Item")

BLOCK_BYTES = 2**18  # Small enough that a block and its objects stay in the processor's cache.
_NEARBY_BYTES = (2**6, 2**11)  # `ph` is usually an event's first key.
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# "traceEvents": [
_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
# ... }, { "ph": ...      The quote cannot be inside a string, where it would be escaped.
_BETWEEN_EVENTS = re.compile(rb'(?<=\})\s*+,\s*+(?=\{\s*+")')
# ... } ], "traceName": ...
_CLOSING = re.compile(rb'(?<=\})\s*+,?\s*+\]\s*+(?:,\s*+"|\}|,?\Z)')


class Event(msgspec.Struct, gc=False):
    """Times stay text until they are integers, since a float64 cannot hold nanoseconds since 1970."""

    cat: str = ""
    name: str = ""
    tid: int | str = 0
    ts: msgspec.Raw = msgspec.Raw(b"null")
    dur: msgspec.Raw = msgspec.Raw(b"null")
    args: msgspec.Raw = msgspec.Raw(b"{}")


class ProcessGroup(msgspec.Struct):
    pg_name: str | int = ""
    pg_desc: str = ""
    backend_config: str = ""
    pg_size: int | None = None
    ranks: list[int] | str = []  # A string in on-demand traces.


class Distributed(msgspec.Struct):
    backend: str = ""
    rank: int | None = None
    world_size: int | None = None
    pg_config: list[ProcessGroup] = []


class Device(msgspec.Struct):
    id: int = 0
    name: str = ""


class Header(msgspec.Struct):
    distributed: Distributed
    devices: list[Device]
    host: str | None
    base_ns: int
    rocm: bool


def decode_each(texts: list[Any], kind: type[Item]) -> list[Item | None]:
    """Each JSON text as a `kind`, or None where it is not one."""
    try:
        whole = _decode_list(b",".join(texts), kind)
        if len(whole) == len(texts):
            return list(whole)
    except _UNDECODABLE:
        pass
    return [_decode_one(text, kind) for text in texts]


def _decode_list(text: bytes | memoryview, kind: type[Item]) -> list[Item]:
    return msgspec.json.decode(b"".join((b"[", text, b"]")), type=list[kind], strict=False)  # type: ignore[valid-type]


def _decode_one(text: bytes, kind: type[Item]) -> Item | None:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except _UNDECODABLE:
        return None


class Document:
    """Read `batches` to its end; then `header`, the counts and `truncated` are known."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.decoded = self.malformed = 0
        self.truncated = False
        self._outside = b""

    def batches(self) -> Iterator[list[Event]]:
        blocks = self.source.blocks(BLOCK_BYTES)
        rest = self._up_to_events(blocks)
        while more := self._more(rest, blocks):
            rest += more
            if between := _before_last_event(rest):
                yield self._events(memoryview(rest)[: between.start()])
                rest = rest[between.end() :]
        if rest.lstrip().startswith(b"]"):
            self._outside += rest
        elif closing := _CLOSING.search(rest, max(rest.rfind(b'"ph"'), 0)):
            self._outside += rest[closing.start() :]
            yield self._events(memoryview(rest)[: closing.start()])
        else:
            self.truncated = True
            yield self._events(memoryview(rest.rstrip(b", \t\r\n")))

    def reject(self, count: int) -> None:
        """Counts decoded events as malformed after all."""
        self.decoded -= count
        self.malformed += count

    def _up_to_events(self, blocks: Iterator[bytes]) -> bytes:
        text = b""
        while more := self._more(text, blocks):
            text += more
            if opening := _OPENING.search(text):
                self._outside = text[: opening.start()]
                return text[opening.end() :]
        self._outside = text
        return b""

    def _more(self, held: bytes, blocks: Iterator[bytes]) -> bytes:
        """A block, or as much again as is held, so that searching a long stretch over and over stays linear."""
        if len(held) > MAX_LINE_BYTES:
            raise InputError(
                f"{self.source.name}: more than {MAX_LINE_BYTES >> 20} MiB without a whole event; "
                "the file is damaged, so export the trace again"
            )
        return b"".join(itertools.islice(blocks, 1 + len(held) // BLOCK_BYTES))

    def _events(self, text: memoryview) -> list[Event]:
        try:
            events = _decode_list(text, Event)
        except _UNDECODABLE:
            pieces = [_decode_one(piece, Event) for piece in _BETWEEN_EVENTS.split(bytes(text))]
            events = [event for event in pieces if event is not None]
            self.malformed += len(pieces) - len(events)
        self.decoded += len(events)
        return events

    def header(self) -> Header:
        """Each key is decoded alone, so that a torn end or a Windows path in another does not cost it."""
        text = self._outside.decode(errors="replace")
        distributed = _value(text, "distributedInfo", Distributed) or Distributed()
        if max(distributed.rank or 0, (distributed.world_size or 0) - 1) >= MAX_RANKS:
            raise InputError(f"{self.source.name}: claims more than {MAX_RANKS:,} ranks; the file is damaged")
        if (distributed.rank or 0) < 0:
            distributed.rank = None
        if (distributed.world_size or 0) <= (distributed.rank or 0):
            distributed.world_size = None
        base_ns = _value(text, "baseTimeNanoseconds", int) or 0
        return Header(
            distributed,
            _value(text, "deviceProperties", list[Device]) or [],
            _value(text, "host_name", str),
            base_ns if 0 <= base_ns < 2**62 else 0,
            rocm=bool(re.search('"(?:roctracer|rocprofiler|hip_runtime)[\\w-]*version"', text)),
        )


def _before_last_event(text: bytes) -> re.Match[bytes] | None:
    """What follows may be incomplete, or run on into the keys after the events, whose objects have no `ph`."""
    end = text.rfind(b'"ph"') + 1
    for nearby_bytes in (*_NEARBY_BYTES, end):
        if matches := list(_BETWEEN_EVENTS.finditer(text, max(end - nearby_bytes, 0), end)):
            return matches[-1]
    return None


def _value(text: str, key: str, kind: type[Item]) -> Item | None:
    if not (found := re.search(rf'"{key}"\s*:\s*', text)):
        return None
    try:
        value, _ = json.JSONDecoder().raw_decode(text, found.end())
        return msgspec.json.decode(json.dumps(value), type=kind, strict=False)
    except (ValueError, *_UNDECODABLE):
        return None
