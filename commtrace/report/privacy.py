"""A Trace that is fit to forward: no folder names, and on request no host names."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath

import msgspec
import polars as pl

from commtrace.trace.model import Trace

_SUFFIXES = (".log", ".out", ".txt", ".json", ".gz", ".zst", ".csv", ".toml", ".et", ".parquet")
# /data/runs/, ~/runs/ or C:\runs\ before any name, and runs/old/ before a file's; never the slash in GB/s or a/b.
_FOLDERS = re.compile(
    r"(?<![\w/.])(?:(?:~|\.{1,2})?/(?:[^\s/,;]+/)+|[A-Za-z]:\\(?:[^\s\\]+\\)+)(?=[^\s/])"
    rf"|(?<![\w/.-])(?:[\w.-]+/)+(?=[\w.-]+(?:{'|'.join(map(re.escape, _SUFFIXES))})\b)"
)


def without_folders(text: str) -> str:
    return _FOLDERS.sub("", text)


def shareable(trace: Trace, anonymize: bool) -> Trace:
    """Anonymous files are numbered, since a file's name can hold a host's that the input states nowhere else."""
    paths = [PurePath(file.path) for file in trace.inputs]
    names = [_numbered(path, n) if anonymize else path.name for n, path in enumerate(paths, start=1)]
    files = {
        spelling: name
        for file, path, name in zip(trace.inputs, paths, names, strict=True)
        for spelling in (file.path, path.name)
        if spelling != "-"
    }
    # A message names a folder of inputs by its path. A bare word, as in `traces`, may just be that word.
    folders = {str(path.parent): "the input" for path in paths if len(path.parent.parts) > 1}
    hosts = _aliases(trace.ranks.sort("rank")["host"].drop_nulls().unique(maintain_order=True)) if anonymize else {}
    known = folders | files | hosts

    def rewrite(text: str) -> str:
        return without_folders(_replaced(text, hosts))

    return trace.replace(
        inputs=[msgspec.structs.replace(file, path=name) for file, name in zip(trace.inputs, names, strict=True)],
        warnings=(without_folders(_replaced(warning, known)) for warning in trace.warnings),
        hints=(_replaced(hint, known) for hint in trace.hints),
        ranks=trace.ranks.with_columns(pl.col("host").replace(hosts)),
        groups=_rewritten(trace.groups, rewrite, "name"),
        events=_rewritten(trace.events, rewrite, "name", "caller"),
    )


def _numbered(path: PurePath, number: int) -> str:
    return f"input-{number}" + "".join(suffix for suffix in path.suffixes if suffix in _SUFFIXES)


def _aliases(hosts: Iterable[str]) -> dict[str, str]:
    """A host also goes by its name without the domain."""
    full = {host: f"host-{number}" for number, host in enumerate(hosts, start=1)}
    short = {host.partition(".")[0]: alias for host, alias in full.items() if not host[:1].isdigit()}
    return short | full


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    """Only whole names are replaced, the longest first, so that node1 does not change node12."""
    if not (names := sorted((name for name in replacements if name and name in text), key=len, reverse=True)):
        return text
    pattern = f"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, names))})(?![A-Za-z0-9])"
    return re.sub(pattern, lambda match: replacements[match[0]], text)


def _rewritten(table: pl.DataFrame, rewrite: Callable[[str], str], *columns: str) -> pl.DataFrame:
    for column in columns:
        texts = table[column].unique().drop_nulls().cast(pl.String)
        if changes := {text: new for text in texts if (new := rewrite(text)) != text}:
            table = table.with_columns(pl.col(column).cast(pl.String).replace(changes))
    return table
