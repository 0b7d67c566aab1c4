"""An export's tables as the profiler reader's records. The job's environment, which it also holds, is never read."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.kineto.notes import NOTES, Place
from commtrace.parsers.formats.kineto.records import USEFUL_CALL, Records, with_kinds
from commtrace.parsers.io.sources import Source
from commtrace.parsers.ranks.matching import op_column
from commtrace.runtime.errors import InputError
from commtrace.runtime.scratch import scratch_folder, using_scratch
from commtrace.trace.operations import Op

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
# An id of a thread holds that of its process above its last 24 bits.
_OF_GPU = "globalPid >> 24, 0, start, end, correlationId, streamId, deviceId"
_OF_HOST = "globalTid >> 24, globalTid & 16777215, start, end"
_SPAN = {"name": pl.String, "process": pl.Int64, "thread": pl.Int64, "start_ns": pl.Int64, "end_ns": pl.Int64}
_CALL = _SPAN | {"correlation": pl.Int64}
_WORK = _CALL | {"stream": pl.Int64, "device": pl.Int64}
_SYNC_COLUMNS = ("stream", "device", "wait_on_stream", "wait_on_cuda_event_record_corr_id")
# "iteration 12", "step_12", "ProfilerStep#12"
_STEP = r"(?i)^(?:profilerstep|(?:train(?:ing)?[ _])?(?:step|iter|iteration))[ _#:=]*([0-9]{1,15})$"
# NCCL's own ranges, and PyTorch's under emit_nvtx.
_NCCL_RANGE = r"^nccl:?(\w+)"
_THREADS_PER_PROCESS = 2**24


class Export(NamedTuple):
    records: Records  # Their `file` counts the processes, in the order of their GPUs.
    processes: int
    base_ns: int
    gpu: str | None


def export_of(source: Source, is_comm: Callable[[str], bool]) -> Export:
    try:
        with _opened(source) as database:
            return _export(_Tables(database), is_comm, source.name)
    except (sqlite3.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{source.name}: the export cannot be read ({cause}); run `nsys export --type sqlite` again"
        ) from error


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[sqlite3.Connection]:
    with contextlib.ExitStack() as stack:
        path = source.path.absolute()
        if source.expected_bytes != path.stat().st_size:  # SQLite needs the plain file.
            path = stack.enter_context(scratch_folder()) / "export.sqlite"
            with using_scratch(path.parent.parent), path.open("wb") as plain:
                plain.writelines(source.blocks())
        database = stack.enter_context(contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)))
        database.text_factory = lambda text: text.decode(errors="replace")
        yield database


class _Tables:
    """An export has only the tables of what was traced. Views, which could run for ever, are not read."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._names = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def rows(
        self, table: str, columns: str, schema: dict[str, type[pl.DataType]], named_by: str | None = None
    ) -> pl.DataFrame:
        if not {table, "StringIds"} <= self._names:
            return pl.DataFrame(schema=schema)
        names = f" LEFT JOIN StringIds ON StringIds.id = {named_by}" if named_by else ""
        rows = self._database.execute(f"SELECT {columns} FROM {table}{names}").fetchall()
        return pl.DataFrame(rows, schema=schema, orient="row", strict=False)


def _export(tables: _Tables, is_comm: Callable[[str], bool], name: str) -> Export:
    kernels = tables.rows(_KERNELS, f"StringIds.value, {_OF_GPU}", _WORK, named_by="demangledName")
    if kernels.is_empty():
        raise InputError(f"{name}: the export holds no kernels; profile with `nsys profile --trace=cuda,nvtx`")
    processes = kernels.group_by("process").agg(pl.col("device").min()).sort("device", "process")["process"]
    copies = [
        tables.rows(f"CUPTI_ACTIVITY_KIND_{kind.upper()}", f"'{kind}', {_OF_GPU}", _WORK)
        for kind in ("Memcpy", "Memset")
    ]
    device = pl.concat([kernels.with_columns(copy=False), *(table.with_columns(copy=True) for table in copies)])
    calls = tables.rows(
        "CUPTI_ACTIVITY_KIND_RUNTIME", f"StringIds.value, {_OF_HOST}, correlationId", _CALL, named_by="nameId"
    )
    calls = calls.with_columns(pl.col("name").str.replace("_v[0-9]+$", "")).filter(
        pl.col("name").str.contains(USEFUL_CALL)
    )
    ranges = tables.rows("NVTX_EVENTS", f"coalesce(text, StringIds.value), {_OF_HOST}", _SPAN, named_by="textId")
    marks = ranges.with_columns(name="ProfilerStep#" + pl.col("name").str.extract(_STEP))
    syncs = calls.clear().with_columns(**dict.fromkeys(_SYNC_COLUMNS, pl.lit(None, pl.Int64)))
    shapes = calls.clear().with_columns(shape=pl.lit(None, pl.String))
    device, *others = (_by_process(each, processes) for each in (device, calls, syncs, marks, _notes(ranges), shapes))
    began = tables.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", {"at_ns": pl.Int64})["at_ns"].drop_nulls()
    gpus = tables.rows("TARGET_INFO_GPU", "name", {"name": pl.String})["name"].drop_nulls().unique()
    records = Records(with_kinds(device, is_comm), *others)
    return Export(records, len(processes), began[0] if len(began) else 0, gpus[0] if len(gpus) == 1 else None)


def _notes(ranges: pl.DataFrame) -> pl.DataFrame:
    """A range names the operation of the kernel that is launched within it. It gives no size."""
    ranges = ranges.with_columns(label=pl.col("name").str.extract(_NCCL_RANGE)).drop_nulls("label")
    notes = ranges.with_columns(op=op_column(ranges["label"]).cast(pl.String), place=pl.lit(Place.ANNOTATION.value))
    notes = notes.filter(pl.col("op") != Op.OTHER)
    return notes.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in NOTES.items() if name not in notes)


def _by_process(table: pl.DataFrame, processes: pl.Series) -> pl.DataFrame:
    file = pl.col("process").replace_strict(processes, range(len(processes)), default=None, return_dtype=pl.Int64)
    table = table.with_columns(pl.col("name").cast(pl.Categorical), file=file).drop_nulls(["file", "name"])
    return (
        table.filter(pl.col("end_ns") >= pl.col("start_ns"))
        .with_columns(pl.col("thread") + pl.col("file") * _THREADS_PER_PROCESS)
        .drop("process")
        .sort("file", "start_ns", maintain_order=True)
    )
