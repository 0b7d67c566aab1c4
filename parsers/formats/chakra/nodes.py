"""One rank's nodes as events, in an order that their dependencies allow."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from commtrace.parsers.formats.chakra.schema import COLLECTIVES, GATHERS, NodeType, attributes
from commtrace.trace.facts import Origin
from commtrace.trace.operations import Op, op_from_name
from commtrace.trace.schema import Kind, Phase, Timing

_LARGEST = 2**52  # Leaves room to turn microseconds into nanoseconds.
_NAME_BYTES = 256  # Kernel names run to thousands of characters of template arguments.
# Generated traces name no streams. ASTRA-sim runs one operation of each of these at a time.
_STREAMS = {NodeType.COLLECTIVE: 1, NodeType.SEND: 2, NodeType.RECV: 3}
_OWN = {"phase": Phase, "timing": Timing, "origin": Origin}


class Node(NamedTuple):
    needs: list[int]
    on_cpu: bool
    event: dict[str, Any] | None  # None for what is no work, or only the host's side of a collective.


def node_of(message: Any) -> Node:
    values = attributes(message)
    needs = [other for other in dict.fromkeys([*message.data_deps, *message.ctrl_deps]) if other != message.id]
    return Node(needs, bool(values.get(b"is_cpu_op") or values.get(b"commtrace_on_host")), _event(message, values))


def whole(values: Mapping[bytes, Any], name: bytes, below: int = _LARGEST) -> int | None:
    """Writers differ in which kind of integer they use."""
    value = values.get(name)
    return int(value) if isinstance(value, int | float) and 0 <= value < below else None


def text(values: Mapping[bytes, Any], name: bytes) -> str | None:
    value = values.get(name)
    return value[:_NAME_BYTES].decode(errors="replace") if isinstance(value, bytes) else value and str(value)


def _event(message: Any, values: Mapping[bytes, Any]) -> dict[str, Any] | None:
    name = message.name[:_NAME_BYTES].decode(errors="replace")
    op = _op(message.type, name, values)
    if op is None and message.type not in (NodeType.COMPUTE, NodeType.MEMORY_LOAD, NodeType.MEMORY_STORE):
        return None
    duration_ns = whole(values, b"commtrace_duration_ns") or min(message.duration_micros, _LARGEST) * 1000
    streams = (whole(values, b"stream", 2**31), whole(values, b"tid", 2**31), _STREAMS.get(message.type, 0))
    event = {
        "name": name or None,
        "start_ns": min(message.start_time_micros, _LARGEST) * 1000,
        "duration_ns": duration_ns or None,
        "stream": next(stream for stream in streams if stream is not None),
    }
    for column, choices in _OWN.items():
        if value := text(values, f"commtrace_{column}".encode()):
            with contextlib.suppress(ValueError):
                event[column] = choices(value).value
    if op is None:
        copies = message.type != NodeType.COMPUTE or name.startswith(("Memcpy", "Memset"))
        return event | {"kind": (Kind.COPY if copies else Kind.COMPUTE).value}
    return event | _transfer(op, values)


def _op(node_type: int, name: str, values: Mapping[bytes, Any]) -> Op | None:
    if own := text(values, b"commtrace_op"):
        return op_from_name(own)
    if node_type in (NodeType.SEND, NodeType.RECV):
        return Op.SEND if node_type == NodeType.SEND else Op.RECV
    if node_type != NodeType.COLLECTIVE:
        return None
    if (number := whole(values, b"comm_type", len(COLLECTIVES))) is not None:
        return COLLECTIVES[number]
    # Converted traces also mark the host's call as a collective, with neither type nor size.
    return None if values.get(b"is_cpu_op") else op_from_name(name)


def _transfer(op: Op, values: Mapping[bytes, Any]) -> dict[str, Any]:
    exact = whole(values, b"commtrace_size_bytes")
    # No name means every rank, except on a node of commtrace's own, where it means that the group is not known.
    group = text(values, b"pg_name") or (None if b"commtrace_op" in values else "0")
    return {
        "kind": Kind.COMM.value,
        "op": op.value,
        "size_bytes": whole(values, b"comm_size", 2**42) if exact is None else exact,
        "is_share": exact is None and op in GATHERS,
        "peer": whole(values, b"comm_dst" if op == Op.SEND else b"comm_src", 2**20)
        if op in (Op.SEND, Op.RECV)
        else None,
        "tag": whole(values, b"comm_tag"),
        "pg": group and (group, text(values, b"pg_desc") or "", whole(values, b"pg_size", 2**20 + 1) or None),
    }


def in_order(nodes: Mapping[int, Node]) -> Iterator[int]:
    """The file's order, except that a node follows all that it needs. A circle is cut where it closes."""
    seen: set[int] = set()
    for first in nodes:
        path = [] if first in seen else [(first, iter(nodes[first].needs))]
        seen.add(first)
        while path:
            needed = next((other for other in path[-1][1] if other in nodes and other not in seen), None)
            if needed is None:
                yield path.pop()[0]
            else:
                seen.add(needed)
                path.append((needed, iter(nodes[needed].needs)))


def events_of(nodes: Mapping[int, Node]) -> tuple[list[dict[str, Any]], list[tuple[int, int]]]:
    """The events, numbered in order, and pairs of an event and one that it waits for.

    Where a GPU worked, the host's operators only launch and are left out. What waited for one waits for what it did.
    """
    on_gpu = any(node.event and not node.on_cpu for node in nodes.values())
    events: list[dict[str, Any]] = []
    pairs: list[tuple[int, int]] = []
    latest: dict[int, dict[int, int]] = {}  # Per node, the last event on each stream that its end implies.
    for number in in_order(nodes):
        node, waits = nodes[number], dict[int, int]()
        for other in node.needs:
            for stream, event in latest.get(other, {}).items():
                waits[stream] = max(event, waits.get(stream, 0))
        if node.event and (not (on_gpu and node.on_cpu) or node.event["kind"] == Kind.COMM):
            pairs += [(len(events), event) for event in waits.values()]
            waits = {node.event["stream"]: len(events)}
            events.append(node.event | {"event": len(events)})
        latest[number] = waits
    return events, pairs
