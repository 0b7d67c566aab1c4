"""A Trace that is fit to forward: no folder names, and on request no host names."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath

import msgspec
import polars as pl

from commtrace.trace.model import Trace

# /home/ann/runs/, ~/runs/ or C:\runs\, up to the file's own name.
_FOLDERS = re.compile(r"(?<![\w/.])(?:(?:~|\.{1,2})?/(?:[^\s/,;]+/)+|[A-Za-z]:\\(?:[^\s\\]+\\)+)(?=[^\s/])")
_SUFFIXES = (".log", ".out", ".txt", ".json", ".gz", ".zst", ".csv", ".toml", ".et", ".parquet")

Rewrite = Callable[[str], str]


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
    folders = {
        str(path.parent): "the input" if anonymize else path.parent.name for path in paths if path.parent.parent.name
    }
    hosts = _aliases(trace.ranks.sort("rank")["host"].drop_nulls().unique(maintain_order=True)) if anonymize else {}
    without_files, without_hosts = _replacer(folders | files), _replacer(hosts)

    def rewrite(text: str) -> str:
        return without_hosts(_FOLDERS.sub("", without_files(text)))

    return trace.replace(
        inputs=[msgspec.structs.replace(file, path=name) for file, name in zip(trace.inputs, names, strict=True)],
        warnings=map(rewrite, trace.warnings),
        hints=map(rewrite, trace.hints),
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


def _replacer(replacements: Mapping[str, str]) -> Rewrite:
    """Only whole names are replaced, the longest first, so that node1 does not change node12."""
    if not (names := sorted(filter(None, replacements), key=len, reverse=True)):
        return str
    pattern = re.compile(f"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, names))})(?![A-Za-z0-9])")
    return lambda text: pattern.sub(lambda match: replacements[match[0]], text)


def _rewritten(table: pl.DataFrame, rewrite: Rewrite, *columns: str) -> pl.DataFrame:
    for column in columns:
        texts = table[column].unique().drop_nulls().cast(pl.String)
        if changes := {text: new for text in texts if (new := rewrite(text)) != text}:
            table = table.with_columns(pl.col(column).cast(pl.String).replace(changes))
    return table
