"""Sorting a tree of folders into jobs. Among many jobs, two files are joined only if something links them."""

import re
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from commtrace.parsers.jobs.pieces import Piece
from commtrace.parsers.jobs.sorting import Job, sort_into_jobs

_PART_OF_A_JOB = re.compile(r"(rank|node|worker)[-_]?\d+", re.IGNORECASE)


class Placed(NamedTuple):
    job: Job
    path: Path  # The folder that is its own, or else its first file.
    set_aside: list[Piece]  # What lay beside it.


def entry_of(path: Path, folder: Path) -> Path | None:
    """The subfolder that holds a file, unless the file belongs to `folder` itself."""
    first, *rest = path.relative_to(folder).parts
    return folder / first if rest and not _PART_OF_A_JOB.fullmatch(first) else None


def jobs_under(folder: Path, pieces: Sequence[Piece], may_be_one: bool = True) -> Iterator[Placed]:
    """A folder is one job if all in it agrees. Otherwise its subfolders and its own files are sorted apart."""
    if not (pieces := [piece for piece in pieces if piece.clues]):
        return
    by_entry: dict[Path | None, list[Piece]] = {}
    for piece in pieces:
        by_entry.setdefault(entry_of(piece.source.path, folder), []).append(piece)
    jobs, set_aside = sort_into_jobs(pieces)
    if len(jobs) == 1 and may_be_one:
        yield Placed(jobs[0], folder, set_aside)
        return
    own = by_entry.pop(None, [])
    if by_entry:
        jobs, set_aside = sort_into_jobs(own) if own else ([], [])
    linked = [part for job in jobs for part in _linked(job)]
    yield from (Placed(job, job.pieces[0].source.path, set_aside if len(linked) == 1 else []) for job in linked)
    for entry, inside in by_entry.items():
        assert entry
        yield from jobs_under(entry, inside)


def _linked(job: Job) -> list[Job]:
    """Its parts that are of one format of rank files, are named alike but for numbers, or ran at the same time."""
    if len(job.pieces) == 1:
        return [job]
    alike: dict[Hashable, Job] = {}
    for piece in job.pieces:
        stem = re.sub(r"\d+", "", piece.source.path.name.partition(".")[0])
        alike.setdefault(piece.format or stem, Job()).add(piece)
    parts: list[Job] = []
    for part in alike.values():
        met = (other for other in parts if part.span and other.span and part.span.gap_s(other.span) <= 0)
        if other := next(met, None):
            for piece in part.pieces:
                other.add(piece)
        else:
            parts.append(part)
    return parts
