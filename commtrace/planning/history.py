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
from typing import Any

import msgspec
import polars.selectors as cs

from commtrace import __version__
from commtrace.hardware.catalog import Catalog
from commtrace.planning.candidate import Candidate, Key, key_of
from commtrace.planning.choices import dimension_name, value_of
from commtrace.planning.trial import Trial
from commtrace.runtime.errors import InputError, UsageError, check_version
from commtrace.runtime.files import read_csv, read_text, write_text
from commtrace.trace.model import Trace

FORMAT_VERSION = 1
# "# commtrace plan history, version 1, inputs 0123456789abcdef"
_HEADER = re.compile(r'"?# commtrace plan history, version (\d+), inputs (\w+)')
_RESULTS = Trial.__struct_fields__
_PER_SHARE = ("compute_s", "comm_s", "work")

Record = Callable[[Candidate, Trial], None]


def fingerprint(trace: Trace, *others: object) -> str:
    """Of all that decides a trial. Where the input lies does not, and neither does the order of its rows."""
    sums = [(len(table), table.select(cs.integer().sum()).rows()) for table in trace.tables().values()]
    text = msgspec.json.encode([__version__, trace.facts.known(), repr(sums), *others], order="sorted")
    return hashlib.sha256(text).hexdigest()[:16]


def read_history(path: Path, catalog: Catalog, inputs: str | None = None) -> dict[Key, Trial]:
    """The trials so far. With `inputs`, a history that has another fingerprint is refused."""
    if not path.exists() or not (text := read_text(path)):
        return {}
    if not (header := _HEADER.match(text)):
        raise InputError(f"{path}: not a history of commtrace plan, so it is left alone; choose another --history")
    check_version(int(header[1]), FORMAT_VERSION, "histories", path)
    if inputs and header[2] != inputs:
        raise InputError(
            f"{path}: this history is of another trace, catalog, cluster or release; "
            "use the inputs that it began with, or choose another --history"
        )
    value = functools.cache(lambda name, cell: value_of(dimension_name(name), cell, catalog))
    # A process that is killed while it writes leaves a last line without its end.
    whole_lines, trials = text.count("\n"), {}
    for line, row in read_csv(path):
        try:
            if line <= whole_lines:
                candidate, trial = _parsed(row, value)
                trials[key_of(candidate)] = trial
        except (UsageError, msgspec.ValidationError) as error:
            raise InputError(f"{path}, line {line}: {error}; remove the line to have that trial run again") from error
    return trials


@contextlib.contextmanager
def appending(path: Path, inputs: str, names: Iterable[str], earlier: dict[Key, Trial]) -> Iterator[Record]:
    """Yields a function that adds a trial. The file is first renewed whole, as a new search may add columns."""
    columns = [*dict.fromkeys([*names, *sorted({name for key in earlier for name, _ in key})]), *_RESULTS]
    lines = [f"# commtrace plan history, version {FORMAT_VERSION}, inputs {inputs}\n", _line(columns)]
    write_text(path, "".join(lines + [_row(columns, dict(key), trial) for key, trial in earlier.items()]))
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
