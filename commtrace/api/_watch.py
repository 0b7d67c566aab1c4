from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import msgspec

from commtrace.analysis.watch import Alert, Update, Watcher
from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, read_options
from commtrace.parsers.io.following import arriving
from commtrace.runtime.values import parse_names, parse_path


def watch(
    log: str | Path,
    *,
    follow: bool = True,
    fail_on: str | Sequence[str] = (),
    assume: Assume = (),
    catalog: CatalogSource = None,
) -> Iterator[Update]:
    """Each step of a text log as it ends, with any alert. `-` is standard input.

    A file is followed through rotation and restarts, until the caller stops or an alert of `fail_on` comes; that update
    has `failed`. Without `follow` it ends at the file's last line.
    """
    path = parse_path(log)
    fatal = parse_names(fail_on, "alert", (*get_args(Alert), "any"))
    watcher = Watcher("standard input" if str(path) == "-" else str(path), read_options(assume), hardware(catalog))
    return _until(get_args(Alert) if "any" in fatal else fatal, watcher.updates(arriving(path, follow)))


def _until(alerts: Collection[str], updates: Iterable[Update]) -> Iterator[Update]:
    for update in updates:
        if update.alert in alerts:
            yield msgspec.structs.replace(update, failed=True)
            return
        yield update
