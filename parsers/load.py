"""From a command's inputs to the Trace of one job."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from commtrace.hardware.catalog import Catalog
from commtrace.parsers.combine.complete import complete
from commtrace.parsers.combine.merge import merge
from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats import file_formats, log_formats
from commtrace.parsers.io.logs import ScannedLog, build_logs
from commtrace.parsers.io.sources import Source, sources_of, why_unusable
from commtrace.parsers.jobs.clues import JOB_FACTS, Standing
from commtrace.parsers.jobs.pieces import Piece, Pieces, read_pieces
from commtrace.parsers.jobs.sorting import Job, choose_job, earlier_attempts, sort_into_jobs
from commtrace.runtime.errors import InputError, UsageError
from commtrace.trace.facts import Origin, describe
from commtrace.trace.model import Trace

_MOST_LISTED = 4
_MOST_ATTEMPTS = 50
GIVEN_WAY = {
    Standing.DESCRIPTION: "a run description that is not known to be of this job",
    Standing.EARLIER_OUTPUT: "an earlier output of commtrace",
    Standing.BENCHMARK: "a benchmark",
}


def load_trace(
    inputs: Sequence[Path], options: ReadOptions, catalog: Catalog, run: int | None = None, dask: str | None = None
) -> Trace:
    if not inputs:
        raise UsageError("no input was given; name a log, a trace, a folder or a run description")
    with sources_of(inputs) as sources:
        read = read_pieces(sources, options, dask)
        if not read.pieces:
            raise read.failures[0][1]
        jobs, set_aside = sort_into_jobs(read.pieces)
        job, notices = choose_job(jobs, run)
        trace = trace_of(job, read, options)
        if not trace.inputs:
            raise read.failures[0][1] if read.failures else InputError(_nothing_read(inputs, sources))
        trace = _with_attempts(trace, earlier_attempts(jobs, job), read, options)
        warnings = [*notices, *_skipped(read, job, trace)]
    used = [piece.source for piece in job.pieces if piece.format or piece.source.name in trace.files]
    if len(jobs) == 1 and (description := description_of(trace, set_aside)):
        trace = described(trace, description)
        set_aside.remove(description)
        used.append(description.source)
    trace = complete(trace, options.assumed, catalog).warn(*warnings, *_set_aside(set_aside))
    return trace.replace(
        sources=dict.fromkeys(
            str(source.path.absolute()) for source in (*used, *(one for one in sources if one.named))
        ),
        mentions=(source.name for source in sources),
    )


def trace_of(job: Job, read: Pieces, options: ReadOptions) -> Trace:
    """The job's pieces as one Trace, before the user's word and what follows from it."""
    by_format: dict[FileFormat, list[Trace]] = {}
    logs = []
    for piece in job.pieces:
        if isinstance(piece.content, ScannedLog):
            logs.append((piece.source, piece.content))
        elif piece.format:
            by_format.setdefault(piece.format, []).append(piece.content)
    views = [format.combine(traces, options) for format, traces in by_format.items()]
    return merge([*views, *build_logs(logs, read.logs, options)])


def _with_attempts(trace: Trace, jobs: Sequence[Job], read: Pieces, options: ReadOptions) -> Trace:
    """Back to where the run began. An attempt that did not start before the next one was not resumed by it."""
    tables, first = [], trace.steps["step"].min()
    for job in reversed(jobs[-_MOST_ATTEMPTS:]):
        with contextlib.suppress(InputError):
            steps = trace_of(job, read, options).steps
            if first is None or not (steps["step"] < first).any():
                break
            tables.append(steps)
            first = steps["step"].min()
    numbered = [steps.with_columns(attempt=number) for number, steps in enumerate(reversed(tables), start=1)]
    return trace.replace(attempts=pl.concat(numbered)) if tables else trace


def description_of(trace: Trace, set_aside: Sequence[Piece]) -> Piece | None:
    found = [piece for piece in set_aside if _describes(piece, trace)]
    return found[0] if len(found) == 1 else None


def _describes(piece: Piece, trace: Trace) -> bool:
    """Whether it is a description that shares a fact with the job, and contradicts none."""
    if not (isinstance(piece.content, Trace) and piece.clues and piece.clues.standing is Standing.DESCRIPTION):
        return False
    own = {name: value for name, value in trace.facts.known().items() if trace.facts.origins[name] != Origin.ASSUMED}
    shared = [
        (own[name], value) for name, value in piece.content.facts.known().items() if name in own.keys() & JOB_FACTS
    ]
    return bool(shared) and all(ours == theirs for ours, theirs in shared)


def described(trace: Trace, description: Piece) -> Trace:
    """One that was only found adds what the job leaves unknown, and never a measurement."""
    assert isinstance(description.content, Trace)
    stated = description.content.facts.forget("step_s", "steps", "startup_s", "peak_memory_bytes").known()
    added = {name: stated[name] for name in trace.facts.lacks(*stated)}
    trace = trace.replace(
        facts=trace.facts.fill(Origin.ASSUMED, **added), inputs=trace.inputs + description.content.inputs
    )
    return trace.warn(f"{description.source.name}, found in the folder, adds {describe(added)}.") if added else trace


def _set_aside(pieces: Sequence[Piece]) -> Iterator[str]:
    for standing, what in GIVEN_WAY.items():
        if names := [piece.source.name for piece in pieces if piece.clues and piece.clues.standing is standing]:
            more = f" and {len(names) - 1:,} more like it" if names[1:] else ""
            yield f"Left out {names[0]}{more}: {what}, and only found in the folder. Name it to have it read."


def _skipped(read: Pieces, job: Job, trace: Trace) -> Iterator[str]:
    yield from (f"Skipped {error}" for _, error in read.failures)
    used = set(trace.files)
    for piece in job.pieces:
        if piece.source.named and piece.source.name not in used and not (piece.format and piece.clues):
            yield f"Skipped {_unrecognised(piece.source)}"
    copies = [(copy, original) for copy, original in read.copies if copy.clues and copy.clues.has_steps]
    for copy, original in copies[:_MOST_LISTED]:
        yield f"{copy.source.name} repeats {original.name}, and counts once."
    if len(copies) > _MOST_LISTED:
        yield f"{len(copies) - _MOST_LISTED:,} more files repeat others, and count once."


def _unrecognised(source: Source) -> str:
    if why := why_unusable(source):
        return why
    names = [format.name for format in log_formats() if format.name != "crash"] + [
        format.name for format in file_formats()
    ]
    return f"{source.name}: nothing recognised; commtrace reads {', '.join(names)}"


def _nothing_read(inputs: Sequence[Path], sources: list[Source]) -> str:
    if len(sources) == 1:
        return _unrecognised(sources[0])
    cause = f"none of {len(sources)} files is a log or trace that commtrace reads"
    return f"{', '.join(map(str, inputs[:3]))}: {cause}; check the path"
