"""The few kinds of event that matter, as tables. Everything else is dropped as soon as its block is decoded."""

import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import polars as pl

from commtrace.parsers.formats.kineto.document import Document, Event, decode_each
from commtrace.parsers.formats.kineto.notes import NOTES, Columns, notes_of
from commtrace.parsers.formats.kineto.shapes import SHAPED, shapes_of
from commtrace.trace.schema import EVENTS, Kind, Schema

# The second name of each is that of 2021.
_KERNELS = ("kernel", "Kernel")
_COPIES = ("gpu_memcpy", "Memcpy", "gpu_memset", "Memset")
_API_CALLS = ("cuda_runtime", "Runtime", "cuda_driver")
_OPERATORS = ("cpu_op", "Operator")

# cudaLaunchKernel, cuLaunchKernelEx, hipMemcpyWithStream, cudaStreamSynchronize, cudaStreamWaitEvent
USEFUL_CALL = r"Launch|Mem(?:cpy|set)|Synchronize|WaitEvent"
# ProfilerStep#12, Optimizer.step#AdamW.step
_MARK = re.compile(r"ProfilerStep#\d{1,15}$|Optimizer\.step#")
# record_param_comms, nccl:all_reduce, c10d::allreduce_, symm_mem::multimem_all_reduce_
_NOTE = re.compile(
    r"record_param_comms$|(?:nccl|rccl|gloo):\w|c10d::"
    r"|(?!_?c10d)\w+::\w*(?:all_?reduce|all_?gather|reduce_?scatter|all_?to_?all)"
)
_MAX_NS = 2**61  # Until 2043; with a base and a duration it stays within an int64.
_MAX_DURATION_NS = 2**51  # 26 days.
_THREADS_PER_FILE = 2**52  # More than any address, which is what some thread ids are.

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
    """Every table has `name`, `thread`, `start_ns`, `end_ns` and `file`, and is in order of file and start.

    `file` counts the documents that were read together. No two of them share a `thread`.
    """

    device: pl.DataFrame  # Kernels, copies and fills, with `kind`, `correlation`, `device` and `stream`.
    calls: pl.DataFrame  # Into CUDA or HIP, with `correlation`.
    syncs: pl.DataFrame  # cuda_sync events.
    marks: pl.DataFrame  # Steps, and the optimizer's part of them.
    notes: pl.DataFrame  # See `notes`.
    shapes: pl.DataFrame  # Operators, with `shape`.

    def of_files(self, files: Sequence[int]) -> "Records":
        return Records(*(table.filter(pl.col("file").is_in(files)) for table in vars(self).values()))


class _Table:
    """Takes what it needs from each block's events at once, since their raw fields keep the whole block alive."""

    _ROWS = 2**15  # Enough to repay the calls into polars.

    def __init__(self, details: Callable[[list[Event]], Columns] = lambda events: {}, schema: Schema | None = None):
        self._details = details
        self._schema = {"file": pl.Int64(), "name": pl.Int64(), "thread": pl.Int64(), **(schema or {})}
        self._parts: list[pl.DataFrame] = []
        self._added: Counter[int] = Counter()
        self._start_part()

    def _start_part(self) -> None:
        self._columns: dict[str, list[Any]] = {name: [] for name in self._schema}
        # Names are long and few, so the column holds their numbers.
        self._names: dict[str, int] = defaultdict(itertools.count().__next__)
        self._starts: list[bytes] = []
        self._durations: list[bytes] = []

    def add(self, events: list[Event], file: int) -> None:
        if not events:
            return
        numbers = self._names
        columns: Columns = {
            "file": [file] * len(events),
            "name": [numbers[event.name] for event in events],
            "thread": [event.tid for event in events],
            **self._details(events),
        }
        for name, values in columns.items():
            self._columns[name] += values
        self._starts.append(b"\0".join([event.ts for event in events]))
        self._durations.append(b"\0".join([event.dur for event in events]))
        self._added[file] += len(events)
        if len(self._columns["name"]) >= self._ROWS:
            self._flush()

    def _flush(self) -> None:
        thread = (pl.col("thread").fill_null(0) + _THREADS_PER_FILE // 2) % _THREADS_PER_FILE
        self._parts.append(
            pl.LazyFrame(self._columns, self._schema, strict=False)
            .with_columns(
                name=pl.lit(pl.Series(list(self._names), dtype=pl.Categorical)).gather("name"),
                thread=thread + pl.col("file") * _THREADS_PER_FILE,
                ts=_nanoseconds(self._starts),
                dur=_nanoseconds(self._durations),
            )
            .filter(pl.col("ts").is_between(0, _MAX_NS), pl.col("dur").is_between(0, _MAX_DURATION_NS))
            .select(pl.exclude("ts", "dur"), start_ns="ts", end_ns=pl.col("ts") + pl.col("dur"))
            .collect(engine="in-memory")
        )
        self._start_part()

    def finish(self) -> pl.DataFrame:
        self._flush()
        return pl.concat(self._parts, rechunk=True).sort("file", "start_ns", maintain_order=True)

    def rejected(self) -> Counter[int]:
        """How many events of each file had no usable times."""
        files = pl.concat(part["file"] for part in self._parts)
        if len(files) == self._added.total():
            return Counter()
        return self._added - Counter(dict(files.value_counts().iter_rows()))


def records_of(documents: Sequence[Document], is_comm: Callable[[str], bool]) -> Records:
    device = _Table(
        lambda events: _ids(events, _Work) | {"copy": [events[0].cat in _COPIES] * len(events)},
        _id_schema(_Work) | {"copy": pl.Boolean()},
    )
    calls = _Table(lambda events: _ids(events, _Call), _id_schema(_Call))
    syncs = _Table(lambda events: _ids(events, _Sync), _id_schema(_Sync))
    marks = _Table()
    notes = _Table(lambda events: notes_of(events, on_device=events[0].cat in _KERNELS), NOTES)
    shapes, shaped = _Table(shapes_of, {"shape": pl.String()}), cache(SHAPED.match)
    useful_call, mark, note = cache(re.compile(USEFUL_CALL).search), cache(_MARK.match), cache(_NOTE.match)
    mark_or_note = cache(lambda name: mark(name) or note(name))
    for file, category, events in _by_category(documents):
        if category in _KERNELS:
            device.add(events, file)
            notes.add(_named(events, is_comm), file)
        elif category in _COPIES:
            device.add(events, file)
        elif category in _API_CALLS:
            calls.add(_named(events, useful_call), file)
        elif category == "cuda_sync":
            syncs.add(events, file)
        elif category in (*_OPERATORS, "user_annotation"):
            found = _named(events, mark_or_note)
            marks.add(_named(found, mark), file)
            notes.add(_named(found, note), file)
            if category in _OPERATORS and b"Input Dims" in bytes(events[0].args):
                shapes.add(_named(events, shaped), file)
    tables = device, calls, syncs, marks, notes, shapes
    records = Records(*(table.finish() for table in tables))
    for table in tables:
        for file, count in table.rejected().items():
            documents[file].reject(count)
    return dataclasses.replace(records, device=with_kinds(records.device, is_comm))


def with_kinds(device: pl.DataFrame, is_comm: Callable[[str], bool]) -> pl.DataFrame:
    comm = pl.col("name").is_in(list(filter(is_comm, device["name"].unique())))
    kinds = {kind: pl.lit(kind.value, EVENTS["kind"]) for kind in Kind}
    kind = pl.when("copy").then(kinds[Kind.COPY]).when(comm).then(kinds[Kind.COMM]).otherwise(kinds[Kind.COMPUTE])
    return device.with_columns(kind=kind).drop("copy")


def _by_category(documents: Sequence[Document]) -> Iterator[tuple[int, str, list[Event]]]:
    """A block's events of one category at a time, with their file."""
    for file, document in enumerate(documents):
        for events in document.batches():
            by_category = defaultdict(list)
            for event in events:
                by_category[event.cat].append(event)
            for category, found in by_category.items():
                yield file, category, found


def operators_of(document: Document, file: int) -> pl.DataFrame:
    """Every host operator, which a trace without GPU work needs as its compute."""
    table = _Table()
    for events in document.batches():
        table.add([event for event in events if event.cat in _OPERATORS], file)
    return table.finish().filter(~pl.col("name").cast(pl.String).str.contains("^(ProfilerStep#|gloo:)"))


def host_operations(document: Document, ranges: re.Pattern[str]) -> pl.DataFrame:
    """Every host operator, and the annotations that `ranges` matches."""
    table = _Table()
    for events in document.batches():
        table.add(
            [e for e in events if e.cat in _OPERATORS or (e.cat == "user_annotation" and ranges.match(e.name))], 0
        )
    return table.finish().filter(~pl.col("name").cast(pl.String).str.starts_with("ProfilerStep#"))


def _named(events: list[Event], wanted: Callable[[str], object]) -> list[Event]:
    names = set(filter(wanted, {event.name for event in events}))
    return [event for event in events if event.name in names] if names else []


def _nanoseconds(microseconds: list[bytes]) -> pl.Expr:
    """Exact, from runs of decimal texts with a zero byte between them; null for what is no number."""
    runs = pl.Series([run.replace(b'"', b"").decode(errors="replace") for run in microseconds], dtype=pl.String)
    texts = pl.lit(runs).str.split("\0").explode()
    return texts.cast(pl.Decimal(19, 3), strict=False).to_physical().cast(pl.Int64, strict=False)


def _ids(events: list[Event], kind: type[_Call]) -> Columns:
    absent = kind()
    rows = [row or absent for row in decode_each([event.args for event in events], kind)]
    return {name: list(map(attrgetter(name), rows)) for name in kind.__struct_fields__}


def _id_schema(kind: type[_Call]) -> dict[str, pl.DataType]:
    return dict.fromkeys(kind.__struct_fields__, pl.Int64())
