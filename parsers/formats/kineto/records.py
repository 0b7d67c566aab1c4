"""The few kinds of event that matter, as tables. Everything else is dropped as soon as its block is decoded."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Annotated

import msgspec
import polars as pl

from commtrace.parsers.formats.kineto.document import Document, Event, decode_each
from commtrace.parsers.formats.kineto.notes import notes_of
from commtrace.runtime.errors import UsageError
from commtrace.trace.schema import Kind

COMM_KERNELS = (
    r"^(?:void )?(?:\w+::)*(?:nccl|rccl|msccl)\w*Kernel",  # ncclDevKernel_Generic, void rcclGenericKernel<1>
    r"(?:multimem|one_shot|two_shot)_(?:all_reduce|all_gather|reduce_scatter)",  # PyTorch's symmetric memory
    r"cross_device_reduce|allreduce_fusion_kernel|quickreduce::allreduce",  # vLLM and FlashInfer
    r"(?:dpsk::ep|deep_ep)::\w+::(?:\w*dispatch\b|combine|cached_notify)",  # DeepEP
    r"userbuffers_\w+|kuserbuffers_(?:push|pull)",  # Transformer Engine's tensor-parallel overlap
)
# The second name of each is that of 2021.
_KERNELS = ("kernel", "Kernel")
_COPIES = ("gpu_memcpy", "Memcpy", "gpu_memset", "Memset")
_API_CALLS = ("cuda_runtime", "Runtime", "cuda_driver")
_OPERATORS = ("cpu_op", "Operator")

# cudaLaunchKernel, cuLaunchKernelEx, hipMemcpyWithStream, cudaStreamSynchronize, cudaStreamWaitEvent
_USEFUL_CALL = re.compile(r"Launch|Mem(?:cpy|set)|Synchronize|WaitEvent")
# ProfilerStep#12, Optimizer.step#AdamW.step
_MARK = re.compile(r"ProfilerStep#\d{1,15}$|Optimizer\.step#")
# record_param_comms, nccl:all_reduce, c10d::allreduce_, symm_mem::multimem_all_reduce_
_NOTE = re.compile(
    r"record_param_comms$|(?:nccl|rccl|gloo):\w|c10d::"
    r"|(?!_?c10d)\w+::\w*(?:all_?reduce|all_?gather|reduce_?scatter|all_?to_?all)"
)
_MAX_NS = 2**61  # Until 2043; two such times and a base still add up within an int64.

_Id = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


class _Call(msgspec.Struct, gc=False):
    """HIP's calls also have a `stream`, but it is a pointer."""

    correlation: _Id | None = None


class _Work(_Call, gc=False):
    stream: _Id | None = None
    device: _Id | None = None


class _Sync(_Work, gc=False):
    wait_on_stream: _Id | None = None
    wait_on_cuda_event_record_corr_id: _Id | None = None


@dataclasses.dataclass(frozen=True)
class Records:
    """Every table has `name`, `thread`, `start_ns` and `end_ns`."""

    device: pl.DataFrame  # Kernels, copies and fills, with `kind`, `correlation`, `device` and `stream`.
    calls: pl.DataFrame  # Into CUDA or HIP, with `correlation`.
    syncs: pl.DataFrame  # cuda_sync events.
    marks: pl.DataFrame  # Steps, and the optimizer's part of them.
    notes: pl.DataFrame  # See `notes`.


def comm_kernel_test(patterns: Sequence[str]) -> Callable[[str], bool]:
    try:
        compiled = [re.compile(pattern) for pattern in (*COMM_KERNELS, *patterns)]
    except re.error as error:
        raise UsageError(f"the kernel pattern {error.pattern!r} is not a regular expression ({error})") from error
    return cache(lambda name: any(pattern.search(name) for pattern in compiled))


class _Table:
    """Gathers events, and turns them into columns only once there are enough to repay the calls into polars."""

    _ROWS = 2**13

    def __init__(self, columns: Callable[[list[Event]], pl.DataFrame] | None = None) -> None:
        self._columns = columns
        self._events: list[Event] = []
        self._parts: list[pl.DataFrame] = []

    def add(self, events: list[Event]) -> None:
        self._events += events
        if len(self._events) >= self._ROWS:
            self.flush()

    def flush(self) -> None:
        if self._events or not self._parts:
            intervals = _intervals(self._events)
            self._parts.append(intervals.hstack(self._columns(self._events)) if self._columns else intervals)
            self._events = []

    def finish(self, document: Document) -> pl.DataFrame:
        self.flush()
        start, duration = pl.col("start_ns"), pl.col("duration_ns")
        whole = pl.concat(self._parts, rechunk=True)
        valid = whole.filter(start.is_between(0, _MAX_NS), duration.is_between(0, _MAX_NS // 2**10))
        document.reject(whole.height - valid.height)
        return valid.with_columns(end_ns=start + duration).drop("duration_ns").sort("start_ns", maintain_order=True)


# An event's raw fields keep its whole block alive, so none may wait in a table for more than this many blocks.
_BLOCKS_HELD = 32


def records_of(document: Document, is_comm: Callable[[str], bool]) -> Records:
    def device(events: list[Event]) -> pl.DataFrame:
        kinds = {name: Kind.COMM if is_comm(name) else Kind.COMPUTE for name in {event.name for event in events}}
        kind = [kinds[event.name] if event.cat in _KERNELS else Kind.COPY for event in events]
        return _ids(events, _Work).with_columns(kind=pl.Series(kind, dtype=pl.String))

    tables = {
        "device": _Table(device),
        "calls": _Table(lambda events: _ids(events, _Call)),
        "syncs": _Table(lambda events: _ids(events, _Sync)),
        "marks": _Table(),
        "host_notes": _Table(lambda events: notes_of(events, on_device=False)),
        "kernel_notes": _Table(lambda events: notes_of(events, on_device=True).hstack(_ids(events, _Work))),
    }
    useful_call, mark, note = cache(_USEFUL_CALL.search), cache(_MARK.match), cache(_NOTE.match)
    for block, events in enumerate(document.batches(), start=1):
        by_category = defaultdict(list)
        for event in events:
            by_category[event.cat].append(event)
        for category, found in by_category.items():
            if category in _KERNELS:
                tables["kernel_notes"].add(_named(found, is_comm))
            if category in _KERNELS + _COPIES:
                tables["device"].add(found)
            elif category in _API_CALLS:
                tables["calls"].add(_named(found, useful_call))
            elif category == "cuda_sync":
                tables["syncs"].add(found)
            elif category in (*_OPERATORS, "user_annotation"):
                found = _named(found, lambda name: mark(name) or note(name))
                tables["marks"].add(_named(found, mark))
                tables["host_notes"].add(_named(found, note))
        if block % _BLOCKS_HELD == 0:
            for table in tables.values():
                table.flush()
    done = {name: table.finish(document) for name, table in tables.items()}
    notes = pl.concat([done.pop("host_notes"), done.pop("kernel_notes")], how="diagonal")
    return Records(**done, notes=notes)


def operators_of(document: Document) -> pl.DataFrame:
    """Every host operator, which a trace without GPU work needs as its compute."""
    table = _Table()
    for events in document.batches():
        table.add([event for event in events if event.cat in _OPERATORS])
        table.flush()
    return table.finish(document).filter(~pl.col("name").cast(pl.String).str.contains("^(ProfilerStep#|gloo:)"))


def _named(events: list[Event], wanted: Callable[[str], object]) -> list[Event]:
    names = set(filter(wanted, {event.name for event in events}))
    return [event for event in events if event.name in names] if names else []


def _intervals(events: list[Event]) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "name": pl.Series([event.name for event in events], dtype=pl.String).cast(pl.Categorical),
            "thread": pl.Series([event.tid for event in events], dtype=pl.Int64, strict=False).fill_null(0),
            "start_ns": _nanoseconds([event.ts for event in events]),
            "duration_ns": _nanoseconds([event.dur for event in events]),
        }
    )


def _nanoseconds(microseconds: list[msgspec.Raw]) -> pl.Series:
    """Exact, from decimal text; null for what is no number."""
    if not microseconds:
        return pl.Series(dtype=pl.Int64)
    text = b"\0".join(microseconds).replace(b'"', b"").decode(errors="replace")
    numbers = pl.Series([text]).str.split("\0").explode()
    return numbers.cast(pl.Decimal(19, 3), strict=False).to_physical().cast(pl.Int64, strict=False)


def _ids(events: list[Event], kind: type[_Call]) -> pl.DataFrame:
    absent = kind()
    rows = [row or absent for row in decode_each([event.args for event in events], kind)]
    return pl.DataFrame(
        [pl.Series(name, list(map(attrgetter(name), rows)), pl.Int64) for name in kind.__struct_fields__]
    )
