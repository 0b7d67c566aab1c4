"""Each file, which is one process, as a Trace on its own clock. A batch of files shares its tables until the end."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto import NAME, cpu, gpu, waits
from commtrace.parsers.formats.kineto.document import Distributed, Document, Header
from commtrace.parsers.formats.kineto.gaps import gaps_note
from commtrace.parsers.formats.kineto.groups import with_groups
from commtrace.parsers.formats.kineto.notes import Place
from commtrace.parsers.formats.kineto.records import Records, operators_of, records_of
from commtrace.parsers.formats.kineto.shapes import with_shapes
from commtrace.parsers.formats.kineto.steps import at_gpu_pace, in_steps, steps_of
from commtrace.parsers.io.sources import Source
from commtrace.parsers.kernel_names import comm_kernel_test
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.notes import Note
from commtrace.trace.operations import Op
from commtrace.trace.schema import TABLES, Kind, Schema, Timing, conform
from commtrace.trace.vocabulary import facts_from_log

_NAME = pl.col("name").cast(pl.String)
_IS_COMM = pl.col("kind") == Kind.COMM


class _Work(NamedTuple):
    """Of some files. `event` runs on from one file to the next, and numbers the rows of `events`."""

    files: list[int]
    events: pl.DataFrame
    groups: pl.DataFrame
    dependencies: pl.DataFrame | None = None
    on_gpu: bool = False


class _Devices(NamedTuple):
    """What a file's events show of its GPUs."""

    busiest: int | None = None
    used: int = 0


def read_ranks(sources: Sequence[Source], options: ReadOptions) -> list[Trace]:
    documents = [Document(source) for source in sources]
    records = records_of(documents, comm_kernel_test(options.comm_kernels))
    headers = [document.header() for document in documents]
    tables: dict[int, Trace] = {}
    for work in _works(records, headers, sources):
        tables |= _by_file(work, records.marks, headers)
    devices, hip, graphs = _devices(records), _calling(records, "^hip"), _calling(records, "GraphLaunch")
    return [
        dataclasses.replace(
            tables[file],
            facts=_facts(header, devices.get(file, _Devices()).busiest, rocm=header.rocm or file in hip).learn(
                Origin.MEASURED, cuda_graphs=file in graphs or None
            ),
            inputs=(Input(document.source.name, (NAME,), document.decoded, document.malformed),),
        ).warn(*_warnings(document, devices.get(file, _Devices()).used), *_gaps(records, document, header, file))
        for file, (document, header) in enumerate(zip(documents, headers, strict=True))
    ]


def _gaps(records: Records, document: Document, header: Header, file: int) -> list[Note]:
    """The first rank stands for all."""
    note = None if header.distributed.rank else gaps_note(records.device.filter(file=file), document)
    return [note] if note else []


def gpu_ranks(records: Records, headers: Sequence[Header]) -> list[Trace]:
    """The tables of processes that all ran kernels, from any profiler's records."""
    work = _gpu_work(records, {file: header.distributed for file, header in enumerate(headers)})
    return list(_by_file(work, records.marks, headers).values())


def _works(records: Records, headers: Sequence[Header], sources: Sequence[Source]) -> Iterator[_Work]:
    """All files with GPU work at once, and the others one by one."""
    jobs = {file: headers[file].distributed for file in records.device["file"].unique().sort()}
    if jobs:
        yield _gpu_work(records, jobs)
    for file, header in enumerate(headers):
        if file in jobs:
            continue
        own = records.of_files([file])
        if own.notes.select(_NAME.str.contains("^[nr]ccl:").any()).item() or not own.calls.is_empty():
            yield _enqueued_work(own, file, header.distributed)
        else:
            yield _cpu_work(own, file, header.distributed, sources[file])


def _gpu_work(records: Records, jobs: dict[int, Distributed]) -> _Work:
    events = gpu.device_events(records)
    described = gpu.described_kernels(events, records.notes).sort("event")
    comm = described.hstack(events.select("file", "stream")[described["event"]])
    comm, groups = with_groups(comm, jobs, gloo=False)
    dependencies = waits.dependencies_of(events, records)
    events = events.join(comm, on="event", how="left", maintain_order="left")
    events = events.join(waits.asynchronous(events, dependencies), on="event", how="left", maintain_order="left")
    events = with_shapes(events, records.shapes).with_columns(pl.col("stream") % gpu.STREAMS_PER_FILE)
    return _Work(list(jobs), events, groups, dependencies, on_gpu=True)


def _cpu_work(records: Records, file: int, job: Distributed, source: Source) -> _Work:
    events = cpu.thread_events(operators_of(Document(source), file), cpu.gloo_transfers(records.notes))
    events = events.with_columns(file=pl.lit(file, pl.Int64))
    comm, groups = with_groups(events.filter(_IS_COMM), {file: job}, gloo=True)
    dependencies, asynchronous = cpu.thread_dependencies(events, records.marks)
    events = events.drop("op", "sequence", "peer")
    for table in (comm, asynchronous):
        events = events.join(table, on="event", how="left", maintain_order="left")
    return _Work([file], events, groups, dependencies)


def _enqueued_work(records: Records, file: int, job: Distributed) -> _Work:
    """A GPU job of which only the host was recorded: it shows which collectives ran, but not for how long."""
    calls = records.notes.filter(pl.col("place") == Place.RECORD, pl.col("op") != Op.OTHER)
    if calls.is_empty():
        calls = records.notes.filter(pl.col("place") == Place.ANNOTATION, pl.col("op") != Op.OTHER)
    calls = calls.with_columns(event=pl.int_range(pl.len()), stream=pl.lit(0))
    comm, groups = with_groups(calls, {file: job}, gloo=False)
    events = calls.select("file", "event", "start_ns", "end_ns", name="label", launch_ns="start_ns")
    events = events.join(comm, on="event", maintain_order="left")
    return _Work([file], events.with_columns(timing=pl.lit(Timing.ENQUEUE.value)), groups)


def _by_file(work: _Work, marks: pl.DataFrame, headers: Sequence[Header]) -> dict[int, Trace]:
    """Each file's tables, with its rank, its own event numbers and its clock."""
    files = pl.DataFrame(
        [(file, header.distributed.rank, header.host, header.base_ns) for file, header in enumerate(headers)],
        schema={"file": pl.Int64, "rank": pl.Int32, "host": pl.String, "base_ns": pl.Int64},
        orient="row",
    )
    files = files.with_columns(first_event=work.events["file"].search_sorted(files["file"]))
    rank, base_ns, first_event = (pl.lit(files[name]).gather("file") for name in ("rank", "base_ns", "first_event"))
    steps = steps_of(marks)
    events = in_steps(work.events, steps)
    if work.on_gpu:
        steps = at_gpu_pace(steps, events)
    events = events.with_columns(
        rank,
        pl.col("event") - first_event,
        pl.col("launch_ns", "start_ns") + base_ns,
        duration_ns=pl.col("end_ns") - pl.col("start_ns"),
    )
    tables = {
        "events": events,
        "groups": work.groups,
        "steps": steps.with_columns(rank, pl.col("start_ns") + base_ns),
        "ranks": files.with_columns(recorded=True),
    }
    if work.dependencies is not None:
        dependencies = work.dependencies.with_columns(events["file"].gather(work.dependencies["event"]))
        tables["dependencies"] = dependencies.with_columns(rank, pl.col("event", "after") - first_event)
    pieces = {name: _pieces(table, TABLES[name], work.files) for name, table in tables.items()}
    empty = Trace.of()
    return {file: dataclasses.replace(empty, **{name: pieces[name][file] for name in pieces}) for file in work.files}


def _pieces(table: pl.DataFrame, schema: Schema, files: list[int]) -> dict[int, Any]:
    """The rows of each of `files` in the schema's columns, without a copy. `table` is in order of `file`."""
    starts, ends = (table["file"].search_sorted(pl.Series(files), side) for side in ("left", "right"))
    whole = conform(table.select(name for name in table.columns if name in schema), schema)
    return {file: whole.slice(start, end - start) for file, start, end in zip(files, starts, ends, strict=True)}


def _devices(records: Records) -> dict[int, _Devices]:
    kernels = (
        records.device.group_by("file", "device").len().drop_nulls().sort("len", "device", descending=[True, False])
    )
    devices = kernels.group_by("file").agg(pl.col("device").first(), used=pl.len())
    return {file: _Devices(busiest, used) for file, busiest, used in devices.iter_rows()}


def _calling(records: Records, pattern: str) -> set[int]:
    return set(records.calls.select("file", "name").unique().filter(_NAME.str.contains(pattern))["file"])


def _facts(header: Header, used: int | None, rocm: bool) -> Facts:
    job = header.distributed
    device = next((device for device in header.devices if device.id == used), next(iter(header.devices), None))
    backend = next((name for name in ("nccl", "gloo") if name in job.backend.lower()), None)
    facts = facts_from_log(
        Origin.MEASURED,
        gpu=device.name if device and used is not None else None,
        gpus=job.world_size,
        backend="rccl" if backend == "nccl" and rocm else backend,
    )
    # A process that sees one GPU may have been shown only its own.
    if len(header.devices) > 1 and job.world_size and used is not None:
        facts = facts.learn(Origin.DERIVED, gpus_per_node=min(len(header.devices), job.world_size))
    return facts


def _warnings(document: Document, devices: int) -> list[str]:
    name, warnings = document.source.name, []
    if document.truncated:
        warnings.append(f"{name} is cut short; its {document.decoded:,} whole events are used.")
    if malformed := max(document.malformed - document.truncated, 0):
        warnings.append(f"{name}: {malformed:,} malformed event{'s were' if malformed > 1 else ' was'} skipped.")
    if devices > 1:
        warnings.append(f"{name}: one process drove {devices} GPUs; they are shown as one rank.")
    return warnings
