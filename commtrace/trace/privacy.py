"""A Trace that is fit to forward: no folders or secrets, and on request no names of hosts or files."""

import re
from collections.abc import Callable, Iterable

import msgspec
import polars as pl

from commtrace.runtime.redaction import Redaction, replaced, without_secrets
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Level, Note

_MESSAGE = re.compile(r"(?<=Error): .*")


def shareable(trace: Trace, redaction: Redaction | None = None) -> Trace:
    """`redaction` must know the Trace's `files`. By default it knows no others, and keeps their base names."""
    redaction = redaction or Redaction(trace.files)
    known_hosts = [*trace.ranks.sort("rank")["host"].drop_nulls().unique(maintain_order=True)]
    hosts = host_aliases(known_hosts) if redaction.anonymize else {}

    def label(text: str) -> str:
        return replaced(without_secrets(text), hosts)

    def note(note: Note) -> Note:
        redact = redaction.message if note.level is Level.WARNING else redaction.text
        # An exception's message may name any host.
        text = _MESSAGE.sub(".", note.text) if redaction.anonymize and note.code is Code.CRASH else note.text
        return msgspec.structs.replace(note, text=replaced(redact(text), hosts))

    return trace.replace(
        facts=redaction.record(trace.facts),
        inputs=[msgspec.structs.replace(file, path=redaction.file(file.path)) for file in trace.inputs],
        notes=map(note, trace.notes),
        ranks=_rewritten(trace.ranks, label, "host", "transport"),
        groups=_rewritten(trace.groups, label, "name"),
        events=_rewritten(trace.events, label, "name", "caller", "algorithm"),
    )


def host_aliases(hosts: Iterable[str]) -> dict[str, str]:
    """A host also goes by its name without the domain."""
    full = {host: f"host-{number}" for number, host in enumerate(hosts, start=1)}
    short = {host.partition(".")[0]: alias for host, alias in full.items() if not host[:1].isdigit()}
    return short | full


def _rewritten(table: pl.DataFrame, rewrite: Callable[[str], str], *columns: str) -> pl.DataFrame:
    for column in columns:
        texts = table[column].unique().drop_nulls().cast(pl.String)
        if changes := {text: new for text in texts if (new := rewrite(text)) != text}:
            table = table.with_columns(pl.col(column).cast(pl.String).replace(changes))
    return table
