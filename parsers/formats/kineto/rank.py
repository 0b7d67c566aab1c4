"""One file, which is one process, as a Trace on its own clock."""

from typing import NamedTuple

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto import NAME, cpu, gpu, waits
from commtrace.parsers.formats.kineto.document import Document, Header
from commtrace.parsers.formats.kineto.groups import with_groups
from commtrace.parsers.formats.kineto.notes import Place
from commtrace.parsers.formats.kineto.records import Records, comm_kernel_test, operators_of, records_of
from commtrace.parsers.sources import Source
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.operations import Op
from commtrace.trace.schema import EVENTS, Kind, Timing
from commtrace.trace.vocabulary import facts_from_log

# The range that the profiler opens as it stops is far shorter than this share of a step.
_STUB_SHARE = 0.1
# A host that is held back by a full launch queue keeps the GPU's pace to within this factor.
_OUTRUN = 1.05

_NAME = pl.col("name").cast(pl.String)
_IS_COMM = pl.col("kind") == Kind.COMM


class _Work(NamedTuple):
    events: pl.DataFrame
    groups: pl.DataFrame
    dependencies: pl.DataFrame | None = None


def read_rank(source: Source, options: ReadOptions) -> Trace:
    document = Document(source)
    records = records_of(document, comm_kernel_test(options.comm_kernels))
    header = document.header()
    on_gpu = not records.device.is_empty()
    if on_gpu:
        work = _gpu_work(records, header)
    elif records.notes.select(_NAME.str.contains("^[nr]ccl:").any()).item() or not records.calls.is_empty():
        work = _enqueued_work(records, header)
    else:
        work = _cpu_work(records, header, source)
    steps = _steps(records.marks)
    events = _in_steps(work.events, steps)
    if on_gpu and not steps.is_empty():
        steps = _at_gpu_pace(steps, events)
    rank = pl.lit(header.distributed.rank, pl.Int32).alias("rank")
    events = events.with_columns(
        rank, pl.col("launch_ns", "start_ns") + header.base_ns, duration_ns=pl.col("end_ns") - pl.col("start_ns")
    )
    return Trace.of(
        _facts(header, records),
        events=events.select(name for name in EVENTS if name in events.columns),
        groups=work.groups,
        dependencies=None if work.dependencies is None else work.dependencies.with_columns(rank),
        steps=steps.with_columns(rank, pl.col("start_ns") + header.base_ns),
        ranks=pl.select(rank, host=pl.lit(header.host, pl.String), recorded=True),
        warnings=_warnings(document, records),
        inputs=[Input(source.name, (NAME,), document.decoded, document.malformed)],
    )


def _gpu_work(records: Records, header: Header) -> _Work:
    events = gpu.device_events(records)
    described = gpu.described_kernels(events, records.notes)
    comm = described.join(events.select("event", "stream"), on="event").sort("event")
    comm, groups = with_groups(comm, header.distributed, gloo=False)
    dependencies = waits.dependencies_of(events, records)
    events = events.join(comm, on="event", how="left", maintain_order="left")
    events = events.join(waits.asynchronous(events, dependencies), on="event", how="left", maintain_order="left")
    return _Work(events, groups, dependencies)


def _cpu_work(records: Records, header: Header, source: Source) -> _Work:
    events = cpu.thread_events(operators_of(Document(source)), cpu.gloo_transfers(records.notes))
    comm, groups = with_groups(events.filter(_IS_COMM), header.distributed, gloo=True)
    dependencies, asynchronous = cpu.thread_dependencies(events, records.marks)
    events = events.drop("op", "sequence", "peer")
    for table in (comm, asynchronous):
        events = events.join(table, on="event", how="left", maintain_order="left")
    return _Work(events, groups, dependencies)


def _enqueued_work(records: Records, header: Header) -> _Work:
    """A GPU job of which only the host was recorded: it shows which collectives ran, but not for how long."""
    calls = records.notes.filter(pl.col("place") == Place.RECORD, pl.col("op") != Op.OTHER)
    if calls.is_empty():
        calls = records.notes.filter(pl.col("place") == Place.ANNOTATION, pl.col("op") != Op.OTHER)
    calls = calls.with_columns(event=pl.int_range(pl.len()), stream=pl.lit(0))
    comm, groups = with_groups(calls, header.distributed, gloo=False)
    events = calls.select("event", "start_ns", "end_ns", name="label", launch_ns="start_ns").join(comm, on="event")
    return _Work(events.with_columns(timing=pl.lit(Timing.ENQUEUE.value)), groups)


def _steps(marks: pl.DataFrame) -> pl.DataFrame:
    duration_ns = pl.col("duration_ns")
    steps = (
        marks.select(
            "start_ns",
            step=_NAME.str.extract(r"^ProfilerStep#([0-9]+)$").cast(pl.Int64),
            duration_ns=pl.col("end_ns") - pl.col("start_ns"),
        )
        .drop_nulls()
        .unique("step", keep="first", maintain_order=True)
    )
    last = pl.int_range(pl.len()) == pl.len() - 1
    stub = last & (duration_ns < _STUB_SHARE * duration_ns.filter(~last).median()).fill_null(False)
    return steps.filter(~stub)


def _in_steps(events: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """The GPU lags the host, so an event belongs to the step in which it was launched."""
    if steps.is_empty() or events.is_empty():
        return events
    launch_ns = events["launch_ns"]
    if "issued_ns" in events.columns:
        launch_ns = launch_ns.fill_null(events["issued_ns"])
    launch_ns = launch_ns.fill_null(events["start_ns"])
    position = steps["start_ns"].search_sorted(launch_ns, side="right").cast(pl.Int64) - 1
    inside = (position >= 0) & (launch_ns <= steps["start_ns"][-1] + steps["duration_ns"][-1])
    return events.with_columns(step=pl.when(inside).then(steps["step"].gather(position.clip(0))))


def _at_gpu_pace(steps: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """A host that runs ahead ends a step sooner than its kernels can; such a step lasts as long as they do."""
    start, end = pl.col("start_ns"), pl.col("end_ns")
    streams = (
        events.filter(~_IS_COMM)
        .group_by("step", "stream")
        .agg(busy_ns=(end - start).sum(), span_ns=end.max() - start.min())
    )
    busiest = streams.sort("busy_ns", "span_ns").unique("step", keep="last")
    outran = pl.col("busy_ns") > _OUTRUN * pl.col("duration_ns")
    return steps.join(busiest, on="step", how="left", maintain_order="left").select(
        "step", "start_ns", duration_ns=pl.when(outran).then("span_ns").otherwise("duration_ns")
    )


def _facts(header: Header, records: Records) -> Facts:
    job, used = header.distributed, records.device["device"].drop_nulls().mode().min()
    device = next((device for device in header.devices if device.id == used), next(iter(header.devices), None))
    rocm = header.rocm or records.calls.head(100).select(_NAME.str.starts_with("hip").any()).item()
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


def _warnings(document: Document, records: Records) -> list[str]:
    name, devices = document.source.name, records.device["device"].drop_nulls().n_unique()
    warnings = []
    if document.truncated:
        warnings.append(f"{name} is cut short; its {document.decoded:,} whole events are used.")
    if malformed := max(document.malformed - document.truncated, 0):
        warnings.append(f"{name}: {malformed:,} malformed event{'s were' if malformed > 1 else ' was'} skipped.")
    if devices > 1:
        warnings.append(f"{name}: one process drove {devices} GPUs; they are shown as one rank.")
    return warnings
