"""The shapes of matmuls, attention and large elementwise kernels, in a trace recorded with `record_shapes=True`."""

import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from commtrace.parsers.dtypes import element_bytes
from commtrace.parsers.formats.kineto.document import Event, decode_each

SHAPED = re.compile(r"aten::(?:mm|addmm|_scaled_mm|add_?|mul|_scaled_dot_product_(?:flash|cudnn)_attention)$")
# Smaller operations take little more than their launch.
_LEAST_VALUES, _MOST_VALUES = 2**20, 2**40


class _Args(msgspec.Struct):
    dims: list[Any] = msgspec.field(default=[], name="Input Dims")
    types: list[str] = msgspec.field(default=[], name="Input type")
    values: list[str] = msgspec.field(default=[], name="Concrete Inputs")


def shapes_of(events: Sequence[Event]) -> dict[str, Sequence[Any]]:
    arguments = decode_each([event.args for event in events], _Args)
    return {"shape": [args and _shape(event.name, args) for event, args in zip(events, arguments, strict=True)]}


def _shape(name: str, args: _Args) -> str | None:
    tensors = [dims for dims in args.dims if isinstance(dims, list) and dims and all(type(n) is int for n in dims)]
    if len(tensors) < 2 or not _LEAST_VALUES <= max(map(math.prod, tensors)) <= _MOST_VALUES:
        return None
    match name.removeprefix("aten::"), tensors:
        case ("mm" | "_scaled_mm", [[m, k], [_, n], *_]) | ("addmm", [_, [m, k], [_, n]]):
            return f"matmul {m} {k} {n}"
        case "add" | "add_" | "mul", [first, second] if first == second and args.types:
            return f"streamed {3 * math.prod(first) * (element_bytes(args.types[0]) or 2)}"
        case _, [[batch, heads, queries, key_dim], [_, _, keys, _], [*_, value_dim], *_]:
            # Of the flags after the dropout's probability, the first is `is_causal`.
            flags = [value for value in args.values[_after_dropout(args) :] if value in ("True", "False")]
            span = keys if flags[:1] != ["False"] else 2 * keys
            return f"attention {batch} {heads} {queries} {span} {key_dim} {value_dim}"
    return None


def _after_dropout(args: _Args) -> int:
    return next((at for at, value in enumerate(args.values) if re.fullmatch(r"[0-9.]+", value)), 0)


def with_shapes(events: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    """An operator's longest kernel gets its shape."""
    operators = operators.drop_nulls("shape").select("thread", "shape", began_ns="start_ns", ended_ns="end_ns")
    if operators.is_empty():
        return events
    launched = events.drop_nulls("launch_ns").select(
        "event", "thread", "launch_ns", duration_ns=pl.col("end_ns") - pl.col("start_ns")
    )
    longest = (
        launched.sort("launch_ns")
        .join_asof(operators, left_on="launch_ns", right_on="began_ns", by="thread", check_sortedness=False)
        .filter(pl.col("launch_ns") <= pl.col("ended_ns"))
        .sort("duration_ns")
        .unique(["thread", "began_ns"], keep="last")
    )
    return events.join(longest.select("event", "shape"), on="event", how="left", maintain_order="left")
