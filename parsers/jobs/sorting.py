"""Sorting pieces of input into the jobs that wrote them, and choosing the one that an answer is of."""

import dataclasses
import math
import os.path
import re
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from commtrace.parsers.jobs.clues import JOB_FACTS, Clues, Span, Standing, joined
from commtrace.parsers.jobs.pieces import Piece
from commtrace.runtime.errors import InputError, UsageError
from commtrace.trace.facts import describe

# Judgements. Logs give local time and traces UTC, so inputs of one job can seem most of a day apart.
_MOST_GAP_S = 86_400
_MOST_SKEW_S = 600
_MOST_ROTATION_GAP_S = 3600
_MOST_JOBS_LISTED, _MOST_FILES_LISTED = 12, 3
# slurm-4711.out, slurm-4711_2.err
_SLURM_NAME = re.compile(r"slurm[-_.]?([0-9]{1,12})", re.IGNORECASE)
_SLURM_JOB = ("slurm", "job")


@dataclasses.dataclass(eq=False)
class Job:
    """Pieces that nothing tells apart, with all their clues."""

    pieces: list[Piece] = dataclasses.field(default_factory=list)
    files: dict[str, int] = dataclasses.field(default_factory=dict)  # With the runs that follow this one in each.
    claims: dict[Hashable, object] = dataclasses.field(default_factory=dict)
    moments_s: dict[Hashable, float] = dataclasses.field(default_factory=dict)
    seats: dict[Hashable, Span | None] = dataclasses.field(default_factory=dict)
    formats: dict[str, set[bool]] = dataclasses.field(default_factory=dict)  # Whether each came in a saved trace.
    span: Span | None = None
    least_gpus: int = 1
    has_steps: bool = False

    @property
    def facts(self) -> dict[str, object]:
        return {name: self.claims[name] for name in ("gpu", *JOB_FACTS) if name in self.claims}

    def admits(self, piece: Piece, clues: Clues) -> bool:
        if any(seat in self.seats and not _follow(self.seats[seat], span) for seat, span in clues.seats.items()):
            return False  # As most pairs among many jobs do.
        gpus = self.claims.get("gpus") or clues.claims.get("gpus")
        return not (
            piece.source.name in self.files
            or any(self.claims.get(key, value) != value for key, value in clues.claims.items())
            or any(abs(self.moments_s.get(key, at_s) - at_s) > _MOST_SKEW_S for key, at_s in clues.moments_s.items())
            or (isinstance(gpus, int) and gpus < max(self.least_gpus, clues.least_gpus))
            or self._doubles_a_saved_trace(piece)
            or (self.span and clues.span and self.span.gap_s(clues.span) > _MOST_GAP_S)
        )

    def _doubles_a_saved_trace(self, piece: Piece) -> bool:
        """A saved trace is all that a job has of each format that went into it."""
        saved = piece.source.is_saved_trace
        return any(saved or other for format in piece.formats for other in self.formats.get(format, ()))

    def add(self, piece: Piece) -> None:
        clues = _clues(piece)
        self.pieces.append(piece)
        self.files[piece.source.name] = piece.runs_after
        for format in piece.formats:
            self.formats.setdefault(format, set()).add(piece.source.is_saved_trace)
        self.claims |= clues.claims
        self.moments_s |= clues.moments_s
        self.seats |= {seat: joined([self.seats.get(seat), span]) for seat, span in clues.seats.items()}
        self.span = joined([self.span, clues.span])
        self.least_gpus = max(self.least_gpus, clues.least_gpus)
        self.has_steps |= clues.has_steps

    def __str__(self) -> str:
        names = [piece.source.name for piece in self.pieces if piece.clues] or list(self.files)
        files = ", ".join(names[:_MOST_FILES_LISTED])
        if len(names) > _MOST_FILES_LISTED:
            files += f" and {len(names) - _MOST_FILES_LISTED:,} more"
        traits = [describe(dict(list(self.facts.items())[:3]))]
        if self.span:
            traits.append(f"from {datetime.fromtimestamp(self.span.first_s, UTC):%Y-%m-%d %H:%M}")
        if not self.has_steps:
            traits.append("no steps")
        return f"{files} ({', '.join(filter(None, traits))})" if any(traits) else files


class Sorting(NamedTuple):
    jobs: list[Job]  # The oldest first.
    set_aside: list[Piece]  # Only found in a folder, beside what speaks of a job more directly.


def sort_into_jobs(pieces: Sequence[Piece]) -> Sorting:
    """Each piece joins the likeliest of the jobs that it does not contradict, or else begins one."""
    if len(pieces) == 1:  # Its clues would cost a second look at a log that may be huge.
        return Sorting([Job([pieces[0]], {pieces[0].source.name: 0})], [])
    highest = max((piece.clues.standing for piece in pieces if piece.clues), default=Standing.DESCRIPTION)
    jobs, set_aside = list[Job](), []
    for piece in sorted(pieces, key=_turn):
        clues = _clues(piece)
        if piece.clues and piece.clues.standing < highest and not piece.source.named:
            set_aside.append(piece)
        elif open_jobs := [job for job in jobs if job.admits(piece, clues)]:
            (max(open_jobs, key=lambda job: _likeness(job, piece)) if open_jobs[1:] else open_jobs[0]).add(piece)
        elif piece.clues or not jobs:
            jobs.append(Job())
            jobs[-1].add(piece)
    places = {piece: n for n, piece in enumerate(pieces)}
    for job in jobs:
        job.pieces.sort(key=places.__getitem__)
    return Sorting(_oldest_first(jobs), set_aside)


def choose_job(jobs: Sequence[Job], run: int | None) -> tuple[Job, list[str]]:
    """Number `run`, from 1, or else the only job or its latest attempt with steps; and the warning that names it."""
    if run is not None and not 1 <= run <= len(jobs):
        advice = f"give --run from 1 to {len(jobs)}" if len(jobs) > 1 else "leave --run out"
        raise UsageError(f"{_holding(jobs)}; {advice}")
    if len(jobs) == 1:
        return jobs[0], []
    chosen = jobs[run - 1] if run else _latest_attempt(jobs)
    if chosen is None:
        listed = [f"--run {number}: {job}" for number, job in enumerate(jobs[:_MOST_JOBS_LISTED], start=1)]
        if len(jobs) > _MOST_JOBS_LISTED:
            listed.append(f"and {len(jobs) - _MOST_JOBS_LISTED:,} more")
        raise InputError(
            f"the inputs hold {len(jobs)} jobs, and an answer is of one; name only its files, or choose with "
            + "; ".join(listed)
        )
    why = ", the latest that has steps" if not run and chosen is not jobs[-1] and chosen.has_steps else ""
    which = "" if _shared_file(jobs) else f": {chosen}"
    return chosen, [f"{_holding(jobs)}; this is run {jobs.index(chosen) + 1}{why}{which}. Choose another with --run."]


def earlier_attempts(jobs: Sequence[Job], job: Job) -> list[Job]:
    """The oldest first."""
    return [other for other in jobs[: jobs.index(job)] if other.has_steps and _is_superseded(other, job)]


def _clues(piece: Piece) -> Clues:
    clues = piece.clues or Clues()
    # Benchmarks are run as many jobs on purpose.
    if clues.standing is Standing.RECORDING and (number := _SLURM_NAME.match(piece.source.path.name)):
        return dataclasses.replace(clues, claims={**clues.claims, _SLURM_JOB: int(number[1])})
    return clues


def _follow(one: Span | None, other: Span | None) -> bool:
    """As the parts of a rotated log do."""
    return bool(one and other and 0 <= one.gap_s(other) <= _MOST_ROTATION_GAP_S)


def _turn(piece: Piece) -> tuple[object, ...]:
    """Those that begin a job come first, so that all jobs are there for the rest to choose from."""
    clues = piece.clues or Clues()
    first_s = clues.span.first_s if clues.span else math.inf
    return (
        piece.clues is None,
        not clues.begins,
        not clues.has_steps,
        piece.source.path.parent,
        first_s,
        _in_natural_order(piece.source.name),
    )


def _in_natural_order(name: str) -> list[object]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]{1,18})", name))]


def _likeness(job: Job, piece: Piece) -> tuple[float, ...]:
    """By Slurm's number, by folder, by which began last before it, by the place in a file, and by name."""
    clues, first = _clues(piece), job.pieces[0]
    alike = os.path.commonprefix([piece.source.name, first.source.name])  # noqa: RUF071 (letters count too)
    later_s = clues.span.first_s - job.span.first_s if clues.span and job.span else math.inf
    return (
        _SLURM_JOB in clues.claims and _SLURM_JOB in job.claims,
        alike.count(os.sep),
        later_s >= -_MOST_SKEW_S / 10,
        -abs(later_s),
        piece.runs_after == first.runs_after,
        len(alike),
    )


def _shared_file(jobs: Sequence[Job]) -> str | None:
    return next((name for name in jobs[0].files if all(name in job.files for job in jobs)), None)


def _holding(jobs: Sequence[Job]) -> str:
    runs = f"{len(jobs)} runs" if len(jobs) > 1 else "one run"
    file = _shared_file(jobs)
    return f"{file} holds {runs}" if file and (len(jobs) > 1 or len(jobs[0].files) == 1) else f"The inputs hold {runs}"


def _oldest_first(jobs: list[Job]) -> list[Job]:
    if jobs and (file := _shared_file(jobs)):
        return sorted(jobs, key=lambda job: -job.files[file])
    jobs = sorted(jobs, key=lambda job: (_in_natural_order(job.pieces[0].source.name), -job.pieces[0].runs_after))
    return sorted(jobs, key=lambda job: job.span or ()) if all(job.span for job in jobs) else jobs


def _latest_attempt(jobs: Sequence[Job]) -> Job | None:
    """A job that was only found in a folder is no rival to one that was named."""
    rivals = [job for job in jobs if any(piece.source.named and piece.clues for piece in job.pieces)] or jobs
    latest = next((job for job in reversed(rivals) if job.has_steps), rivals[-1])
    return latest if all(job is latest or _is_superseded(job, latest) for job in rivals) else None


def _is_superseded(job: Job, latest: Job) -> bool:
    """A restart appends to its log. In another file, only the same model or recipe, run later, is the same job."""
    if job.files.keys() & latest.files.keys():
        return True
    shared = job.facts.keys() & latest.facts.keys()
    if not shared - {"gpus"} or any(job.claims[name] != latest.claims[name] for name in shared):
        return False
    if latest.has_steps and not job.has_steps:
        return True
    if job.span and latest.span:
        ended_s = job.span.last_s if job.span.last_s < math.inf else job.span.first_s
        return job.span.first_s < latest.span.first_s and ended_s <= latest.span.first_s
    earlier, later = job.claims.get(_SLURM_JOB), latest.claims.get(_SLURM_JOB)
    return isinstance(earlier, int) and isinstance(later, int) and earlier < later
