from collections.abc import Iterator
from pathlib import Path

from commtrace.analysis.watch import Update, Watcher
from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, read_options
from commtrace.parsers.io.following import arriving
from commtrace.runtime.values import parse_path


def watch(
    log: str | Path, *, follow: bool = True, assume: Assume = (), catalog: CatalogSource = None
) -> Iterator[Update]:
    """Each step of a text log as it ends, with any alert. `-` is standard input.

    A file is followed until the caller stops, through rotation and restarts. Without `follow` it ends at its last line.
    """
    path = parse_path(log)
    watcher = Watcher("standard input" if str(path) == "-" else str(path), read_options(assume), hardware(catalog))
    return watcher.updates(arriving(path, follow))
