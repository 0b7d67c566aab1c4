"""From a folder to its jobs' rows. Each subfolder is one task, and so is each job among the files beside them."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from commtrace.analysis.fleet.hosts import recurring_hosts
from commtrace.analysis.fleet.results import Fleet, JobRow
from commtrace.analysis.fleet.rows import judged
from commtrace.analysis.run import Run
from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.parsers.combine.complete import complete
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.io.sources import Source, sources_in, why_unusable
from commtrace.parsers.jobs.pieces import Piece, Pieces, read_pieces
from commtrace.parsers.jobs.sorting import Job
from commtrace.parsers.jobs.tree import entry_of, jobs_under
from commtrace.parsers.load import GIVEN_WAY, described, description_of, trace_of
from commtrace.runtime.errors import CommtraceError, InputError
from commtrace.runtime.executor import executor_for
from commtrace.runtime.progress import progress
from commtrace.runtime.words import joined, listed
from commtrace.trace.store import is_saved_trace

# A worker takes about as long to start as so many small jobs, or so many bytes, take to judge.
_JOBS_PER_WORKER, _BYTES_PER_WORKER = 60, 2**27


class Survey(NamedTuple):
    options: ReadOptions
    catalog: Catalog
    cluster: ClusterFile | None


class _Found(NamedTuple):
    """A job that has been read, but not judged."""

    row: JobRow
    job: Job
    logs: list[Source]
    descriptions: list[Piece]


class _Folder(NamedTuple):
    path: Path
    sources: list[Source]


def fleet_of(folder: Path, survey: Survey, dask: str | None) -> Fleet:
    folders, loose = _entries(folder)
    found, passed_over = _sorted(_Folder(folder, loose), survey, dask, may_be_one=False)
    tasks: list[_Found | _Folder] = [*found, *folders]
    size_bytes = sum(source.expected_bytes for each in folders for source in each.sources)
    rows: list[JobRow] = []
    workers = 1 + len(tasks) // _JOBS_PER_WORKER + size_bytes // _BYTES_PER_WORKER
    with executor_for(dask, min(workers, len(tasks))) as executor, progress("Judging jobs", len(tasks)) as advance:
        for own, skipped in executor.map(partial(_rows, survey), tasks):
            rows += own
            passed_over += skipped
            advance(1)
    if not rows:
        raise InputError(f"{folder}: holds no job; passed over {listed(passed_over) or 'nothing, as it is empty'}")
    return Fleet(jobs=_costliest_first(rows), hosts=recurring_hosts(rows), passed_over=passed_over)


def _entries(folder: Path) -> tuple[list[_Folder], list[Source]]:
    if not folder.is_dir() or is_saved_trace(folder):
        raise InputError(f"{folder}: not a folder of jobs; check the path, or give one job to `commtrace analyze`")
    by_entry: dict[Path | None, list[Source]] = {}
    for source in sources_in(folder):
        by_entry.setdefault(entry_of(source.path, folder), []).append(source)
    return [_Folder(entry, sources) for entry, sources in by_entry.items() if entry], by_entry.get(None, [])


def _sorted(folder: _Folder, survey: Survey, dask: str | None, may_be_one: bool) -> tuple[list[_Found], list[str]]:
    """The jobs, and what was passed over."""
    read = read_pieces(folder.sources, survey.options, dask)
    placed = list(jobs_under(folder.path, read.pieces, may_be_one))
    runs, numbers, found = Counter(each.path for each in placed), Counter[Path](), []
    for job, path, set_aside in placed:
        numbers[path] += 1
        name = joined((may_be_one and path != folder.path and path.parent.name, path.name), ": ")
        row = JobRow(name=name, path=str(path), run=numbers[path] if runs[path] > 1 else None, message="")
        own = {piece.source.name for piece in job.pieces}
        logs = [source if source.name in own else job.pieces[0].source for source in read.logs]  # Less to send.
        found.append(_Found(row, job, logs, set_aside))
    used = {piece for each in placed for piece in (*each.job.pieces, *each.set_aside)}
    passed_over = [
        *(str(error) for _, error in read.failures),
        *(f"{copy.source.name}: repeats {original.name}" for copy, original in read.copies),
        *(_why_unused(piece) for piece in read.pieces if piece not in used),
    ]
    return found, passed_over


def _why_unused(piece: Piece) -> str:
    if piece.clues:
        return f"{piece.source.name}: {GIVEN_WAY[piece.clues.standing]}"
    return why_unusable(piece.source) or f"{piece.source.name}: nothing recognised"


def _rows(survey: Survey, task: _Found | _Folder) -> tuple[list[JobRow], list[str]]:
    if isinstance(task, _Found):
        return [_row(task, survey)], []
    try:
        found, passed_over = _sorted(task, survey, None, may_be_one=True)
    except Exception as error:
        return [JobRow(name=task.path.name, path=str(task.path), message=_reason(error))], []
    return [_row(each, survey) for each in found], passed_over


def _row(found: _Found, survey: Survey) -> JobRow:
    try:
        trace = trace_of(found.job, Pieces([], [], [], found.logs), survey.options)
        if description := description_of(trace, found.descriptions):
            trace = described(trace, description)
        run = Run(complete(trace, survey.options.assumed, survey.catalog), survey.catalog, survey.cluster)
        return judged(found.row, run)
    except Exception as error:  # One bad job never stops the rest.
        return msgspec.structs.replace(found.row, message=_reason(error))


def _reason(error: Exception) -> str:
    return (
        str(error) if isinstance(error, CommtraceError) else f"commtrace failed on it ({type(error).__name__}: {error})"
    )


def _costliest_first(rows: Sequence[JobRow]) -> list[JobRow]:
    """For the order alone, a GPU without a price is taken to cost what the fleet's others do."""
    usual = statistics.median(list(_prices(rows)) or [1.0])

    def cost(row: JobRow) -> tuple[bool, float, float, bool]:
        usd = row.lost_usd or (row.lost_gpu_hours or 0) * usual
        return row.lost_gpu_hours is None, -usd, -(row.comm_share or 0), row.judgement != "fault"

    return sorted(rows, key=cost)


def _prices(rows: Sequence[JobRow]) -> Iterator[float]:
    return (row.lost_usd / row.lost_gpu_hours for row in rows if row.lost_usd and row.lost_gpu_hours)
