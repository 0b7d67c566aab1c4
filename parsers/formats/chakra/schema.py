"""Chakra's execution trace (mlcommons/chakra, et_def.proto), for the reader and the exporter alike.

A file is a run of protobuf messages, each after its length: one GlobalMetadata, then Nodes. Only the fields that
commtrace uses are declared; protobuf passes over the others. Attributes named `commtrace_...` carry what Chakra has
no field for, so that an export reads back as it was.
"""

import io
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import Any

from commtrace.trace.operations import Op

VERSION = "0.0.4"
EXPORT_MARK = "commtrace_world_size"  # In the header of every file that commtrace writes.


class NodeType(IntEnum):
    METADATA = 1
    MEMORY_LOAD = 2
    MEMORY_STORE = 3
    COMPUTE = 4
    SEND = 5
    RECV = 6
    COLLECTIVE = 7


# By the value of `comm_type`. 8 is the reduce-scatter of equal blocks.
COLLECTIVES = (
    *(Op.ALL_REDUCE, Op.REDUCE, Op.ALL_GATHER, Op.GATHER, Op.SCATTER, Op.BROADCAST, Op.ALL_TO_ALL),
    *(Op.REDUCE_SCATTER, Op.REDUCE_SCATTER, Op.BARRIER),
)
# `comm_size` is a rank's input, which for these is one share of the whole buffer.
GATHERS = (Op.ALL_GATHER, Op.GATHER)

_NUMBERS = ("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64")
_SCALARS = (*_NUMBERS, "fixed32", "fixed64", "sfixed32", "sfixed64", "bool")
# Each field's name, number and type; a * repeats it. Text is read as bytes, so that bad UTF-8 loses no node.
_MESSAGES = {
    "Attribute": [
        ("name", 1, "bytes"),
        *((f"{scalar}_val", 3 + 2 * n, scalar) for n, scalar in enumerate(_SCALARS)),
        ("string_val", 29, "bytes"),
    ],
    "Values": [("values", 1, "bytes")],
    "GlobalMetadata": [("version", 1, "bytes"), ("attr", 2, "*Attribute")],
    "Node": [
        ("id", 1, "uint64"),
        ("name", 2, "bytes"),
        ("type", 3, "int32"),
        ("ctrl_deps", 4, "*uint64"),
        ("data_deps", 5, "*uint64"),
        ("start_time_micros", 6, "uint64"),
        ("duration_micros", 7, "uint64"),
        ("inputs", 8, "Values"),
        ("attr", 10, "*Attribute"),
    ],
}


@cache
def message_class(name: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"chakra.{name}"))


@cache
def _pool() -> Any:
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.descriptor_pool import DescriptorPool

    file = FileDescriptorProto(name="chakra.proto", package="chakra", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if message_name == "Attribute":
            message.oneof_decl.add(name="value")
        for name, number, spelling in fields:
            kind = spelling.removeprefix("*")
            field = message.field.add(name=name, number=number)
            field.label = Field.LABEL_OPTIONAL if kind == spelling else Field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".chakra.{kind}"
            else:
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
            if name.endswith("_val"):
                field.oneof_index = 0
    pool = DescriptorPool()
    pool.Add(file)
    return pool


def attributes(message: Any) -> dict[bytes, Any]:
    return {attr.name: getattr(attr, field) for attr in message.attr if (field := attr.WhichOneof("value"))}


def framed(body: bytes) -> bytes:
    """For a message that is already serialised, which protobuf's own writer does not take."""
    prefix, length = bytearray(), len(body)
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*prefix, length)) + body


def messages(data: bytes) -> Iterator[Any]:
    """The GlobalMetadata and then each Node. None stands for one that is damaged or cut short."""
    from google.protobuf.message import DecodeError
    from google.protobuf.proto import parse_length_prefixed

    stream, name = io.BytesIO(data), "GlobalMetadata"
    while stream.tell() < len(data):
        try:
            yield parse_length_prefixed(message_class(name), stream)
        except (DecodeError, ValueError, OverflowError):
            yield None
        name = "Node"
