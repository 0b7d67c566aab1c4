"""What PyTorch says about a collective, in whichever of four places it says it."""

import math
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

import msgspec
import polars as pl
from msgspec import field

from commtrace.parsers.dtypes import element_bytes
from commtrace.parsers.formats.kineto.document import Event, decode_each
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.trace.operations import Op, op_from_name

_MAX_ELEMENTS = 2**40
_Elements = Annotated[int, msgspec.Meta(ge=0, le=_MAX_ELEMENTS)]
_Rank = Annotated[int, msgspec.Meta(ge=-1, le=MAX_RANKS)]
_OUTPUT_FIRST = (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER)


class Place(StrEnum):
    """Best first."""

    KERNEL = "kernel"  # The record's copy, since 2024.
    RECORD = "record"  # record_param_comms
    ANNOTATION = "annotation"  # nccl:all_reduce, gloo:send
    OPERATOR = "operator"  # c10d::allreduce_, symm_mem::multimem_all_reduce_


class _Args(msgspec.Struct):
    """torch/csrc/profiler/util.cpp."""

    collective: str | None = field(default=None, name="Collective name")
    dtype: str = ""
    elements_in: _Elements | None = field(default=None, name="In msg nelems")
    elements_out: _Elements | None = field(default=None, name="Out msg nelems")
    group: str | int | None = field(default=None, name="Process Group Name")
    group_id: str | int | None = field(default=None, name="Process Group ID")
    description: str | None = field(default=None, name="Process Group Description")
    group_size: _Rank | None = field(default=None, name="Group size")
    ranks: str | list[int] = field(default="", name="Process Group Ranks")
    first_rank: _Rank = field(default=-1, name="Global rank start")
    rank_stride: _Rank = field(default=-1, name="Global rank stride")
    source: _Rank | None = field(default=None, name="Src Rank")
    destination: _Rank | None = field(default=None, name="Dst Rank")
    group_rank: _Rank | None = field(default=None, name="Rank")
    sequence: Annotated[int, msgspec.Meta(ge=-1, le=2**62)] | None = field(default=None, name="Seq")
    stream: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    shapes: list[Any] = field(default=[], name="Input Dims")
    types: list[str] = field(default=[], name="Input type")
    values: list[str] = field(default=[], name="Concrete Inputs")


class _Note(msgspec.Struct, gc=False):
    place: Place
    label: str | None = None
    op: Op | None = None
    elements_in: int | None = None
    elements_out: int | None = None
    element_bytes: int | None = None
    peer_in_group: int | None = None
    peer: int | None = None
    sequence: int | None = None
    group_size: int | None = None
    group_name: str | None = None
    description: str | None = None
    members: str | None = None  # As `members_of` reads it.
    kernel_stream: int | None = None


_TEXTS = ("place", "label", "op", "group_name", "description", "members")
NOTES = {name: pl.String() if name in _TEXTS else pl.Int64() for name in _Note.__struct_fields__}

Columns = dict[str, Sequence[Any]]


def notes_of(events: Sequence[Event], on_device: bool) -> Columns:
    arguments = decode_each([event.args for event in events], _Args)
    notes = [_note(event.name, args or _Args(), on_device) for event, args in zip(events, arguments, strict=True)]
    return dict(zip(NOTES, zip(*map(msgspec.structs.astuple, notes), strict=True), strict=True))


def _note(name: str, args: _Args, on_device: bool) -> _Note:
    if on_device or name == "record_param_comms":
        return _from_record(Place.KERNEL if on_device else Place.RECORD, args)
    op, counts = op_from_name(name.rpartition(":")[2]), [_elements(shape) for shape in args.shapes] + [None] * 2
    size = next(filter(None, map(element_bytes, args.types)), None)
    if "::" not in name:
        total = None if None in counts[:-2] or not args.shapes else sum(filter(None, counts))
        return _Note(Place.ANNOTATION, name, op, total, None, size)
    if name.startswith("c10d::") and op in _OUTPUT_FIRST:
        return _Note(Place.OPERATOR, name, op, counts[1], counts[0], size)
    # c10d::send(tensors, process_group, dst, tag), and c10d::recv_ likewise.
    peer = args.values[2] if name in ("c10d::send", "c10d::recv_") and len(args.values) > 2 else ""
    return _Note(Place.OPERATOR, name, op, counts[0], None, size, int(peer) if re.fullmatch(r"\d{1,6}", peer) else None)


def _from_record(place: Place, args: _Args) -> _Note:
    if not args.collective:
        return _Note(place)
    op = op_from_name(args.collective)
    group = args.group_id if args.group is None else args.group
    return _Note(
        place,
        args.collective,
        op,
        args.elements_in,
        args.elements_out,
        element_bytes(args.dtype),
        peer_in_group=_counted(args.group_rank) if op in (Op.SEND, Op.RECV) else None,
        peer=_counted(args.source if op == Op.RECV else args.destination if op == Op.SEND else None),
        sequence=_counted(args.sequence),
        group_size=_counted(args.group_size) or None,
        group_name=None if group is None else str(group),
        description=args.description,
        members=_members(args),
        kernel_stream=args.stream,
    )


def _counted(value: int | None) -> int | None:
    """PyTorch writes -1 for what it does not know."""
    return None if value is None or value < 0 else value


def _members(args: _Args) -> str:
    if args.first_rank >= 0 and args.rank_stride > 0 and (args.group_size or 0) > 2:
        return f"[{args.first_rank}, {args.first_rank + args.rank_stride}, ...]"
    return str(args.ranks)


def members_of(listed: str | Sequence[int], size: int | None) -> list[int] | None:
    """Ranks from `[0, 2, 4]`, or from `[0, 2, ..., 126]`, as PyTorch shortens more than 30, if evenly spaced."""
    if not isinstance(listed, str):
        return _checked(list(listed), size)
    head, dots, tail = listed.partition("...")
    ranks, last = (list(map(int, re.findall(r"\d{1,9}", text))) for text in (head, tail))
    if dots:
        if len(ranks) < 2 or ranks[1] <= ranks[0] or not size or not 0 < size <= MAX_RANKS:
            return None
        whole = list(range(ranks[0], ranks[0] + size * (ranks[1] - ranks[0]), ranks[1] - ranks[0]))
        ranks = whole if whole[: len(ranks)] == ranks and last in ([], whole[-1:]) else []
    return _checked(ranks, size)


def _checked(ranks: list[int], size: int | None) -> list[int] | None:
    return ranks if ranks and size in (None, len(ranks)) and min(ranks) >= 0 and max(ranks) < MAX_RANKS else None


def _elements(shape: object, depth: int = 0) -> int | None:
    """Elements of a shape, or of a list of them. Scalars and shapes that were not recorded are empty."""
    if not isinstance(shape, list) or not shape or depth > 2:
        return None
    if all(isinstance(side, int) and 0 <= side <= _MAX_ELEMENTS for side in shape):
        total = math.prod(shape[:64])
    else:
        parts = [1 if part == [] else _elements(part, depth + 1) for part in shape]
        if None in parts:
            return None
        total = sum(filter(None, parts))
    return total if total <= _MAX_ELEMENTS else None
