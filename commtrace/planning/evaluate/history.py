"""The history: a CSV of trials, appended to as they end, from which a search resumes."""

import contextlib
import csv
import functools
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

import commtrace
from commtrace import parsers, replay
from commtrace.hardware.catalog import Catalog
from commtrace.planning.evaluate.trial import Trial
from commtrace.planning.space.candidate import Candidate, Key, key_of
from commtrace.planning.space.choices import dimension_name, value_of
from commtrace.runtime.errors import InputError, UsageError, check_version
from commtrace.runtime.files import parse_csv, read_text
from commtrace.runtime.output import Output, text_kind
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import terms

FORMAT_VERSION = 1
# "# commtrace plan history, version 1, inputs 0123456789abcdef, models 0123456789abcdef"
_HEADER = re.compile(r'"?# commtrace plan history, version (\d+), inputs (\w+)(?:, models (\w+))?')
HISTORY = text_kind("a history of `commtrace plan`", "# commtrace plan history, version ")
_MOST_BYTES = 2**31
_RESULTS = Trial.__struct_fields__
_PER_SHARE = ("compute_s", "comm_s", "work")

Record = Callable[[Candidate, Trial], None]


class Stamp(NamedTuple):
    """Digests of all that decides a trial."""

    inputs: str  # What the user gave, as this release reads it.
    models: str  # The release itself.


class History(NamedTuple):
    trials: dict[Key, Trial]
    is_stale: bool = False  # Another release timed them.
    other_inputs: str | None = None  # Its digest of the inputs, where that is not today's.


def stamp_of(trace: Trace, catalog: Catalog, settings: object) -> Stamp:
    """Where the input lies does not matter, and neither does the order of its rows."""
    recorded = [trace.steps["duration_ns"].sum(), trace.events["duration_ns"].sum(), trace.facts.known()]
    return Stamp(_digest(recorded, catalog, settings), _release_digest())


@functools.cache
def _release_digest() -> str:
    """Of its code and data, since a version number does not change with every model."""
    folders = [Path(folder) for package in (commtrace, parsers, replay) for folder in package.__path__]
    files = sorted({file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".toml")})
    return _digest(sorted(file.read_bytes() for file in files))


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def read_history(path: Path, catalog: Catalog, stamp: Stamp | None = None) -> History:
    """The trials so far. With a `stamp`, a history of other inputs is refused.

    Another release may have read the same inputs otherwise, so its digest of them proves nothing.
    """
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise UsageError(f"--history {path}: a history is read again to resume, so it must be a file")
    if path.suffix == ".gz":
        raise UsageError(f"--history {path}: a history grows line by line, so it cannot be compressed; drop the .gz")
    if not path.exists() or not (text := read_text(path, _MOST_BYTES)):
        return History({})
    if not (header := _HEADER.match(text)):
        raise InputError(f"{path}: not a history of commtrace plan, so it is left alone; choose another --history")
    check_version(int(header[1]), FORMAT_VERSION, "histories", path)
    is_stale = stamp is not None and header[3] != stamp.models
    if stamp and not is_stale and header[2] != stamp.inputs:
        raise InputError(
            f"{path}: this history is of another trace, catalog or cluster; "
            "use the inputs that it began with, or choose another --history"
        )
    value = functools.cache(lambda name, cell: value_of(dimension_name(name), cell, catalog))
    # A process that is killed while it writes leaves a last line without its end.
    whole_lines, trials = text.count("\n"), {}
    for line, row in parse_csv(text, str(path), lambda column: column in (*_RESULTS, *terms())).rows:
        try:
            if line <= whole_lines:
                candidate, trial = _parsed(row, value)
                trials[key_of(candidate)] = trial
        except (UsageError, msgspec.ValidationError) as error:
            raise InputError(f"{path}, line {line}: {error}; remove the line to have that trial run again") from error
    return History(trials, is_stale, header[2] if stamp and header[2] != stamp.inputs else None)


def kept_copy(path: Path, digest: str) -> Path:
    """Of a history that may be another run's, and is about to be renewed."""
    copy = path.with_stem(f"{path.stem}-{digest}")
    Output.at(copy, HISTORY).write_text(read_text(path, _MOST_BYTES))
    return copy


@contextlib.contextmanager
def appending(path: Path, stamp: Stamp, names: Iterable[str], earlier: dict[Key, Trial]) -> Iterator[Record]:
    """Yields a function that adds a trial. The file is first renewed whole, as a new search may add columns."""
    columns = [*dict.fromkeys([*names, *sorted({name for key in earlier for name, _ in key})]), *_RESULTS]
    header = f"# commtrace plan history, version {FORMAT_VERSION}, inputs {stamp.inputs}, models {stamp.models}\n"
    lines = [header, _line(columns)]
    Output.at(path, HISTORY).write_text(
        "".join(lines + [_row(columns, dict(key), trial) for key, trial in earlier.items()])
    )
    with path.open("ab", buffering=0) as file:

        def record(candidate: Candidate, trial: Trial) -> None:
            try:
                file.write(_row(columns, candidate, trial).encode())
            except OSError as error:
                raise InputError(f"{path}: cannot write ({error.strerror}); free some space and resume") from error

        yield record
        with contextlib.suppress(OSError):
            os.fsync(file.fileno())


def _row(columns: list[str], candidate: Candidate, trial: Trial) -> str:
    results = {"refusal": trial.refusal} if trial.refusal else msgspec.structs.asdict(trial)
    return _line(_cell(candidate.get(name, results.get(name))) for name in columns)


def _cell(value: object) -> str:
    """Numbers keep every digit, so that a resumed search ends with the very same answer."""
    if isinstance(value, tuple):
        return " ".join(map(_cell, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else " ".join(str(value).split())


def _line(cells: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _parsed(row: dict[str, str], value: Callable[[str, str], Any]) -> tuple[Candidate, Trial]:
    candidate = {name: value(name, text) for name, text in row.items() if name not in _RESULTS}
    results: dict[str, Any] = {
        name: row[name].split() if name in _PER_SHARE else row[name] for name in _RESULTS if name in row
    }
    trial = msgspec.convert(results, Trial, strict=False)
    if not trial.refusal and not (
        trial.step_s > 0 and len(trial.compute_s) == len(trial.comm_s) == len(trial.work) > 0
    ):
        raise UsageError("its times are incomplete")
    return candidate, trial
