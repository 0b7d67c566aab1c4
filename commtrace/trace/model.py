"""The Trace itself."""

import dataclasses
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import msgspec
import polars as pl

from commtrace.runtime.words import counted
from commtrace.trace.facts import Facts
from commtrace.trace.notes import Code, Level, Note, note_of
from commtrace.trace.phases import phased
from commtrace.trace.schema import TABLES, Kind, conform


class Input(msgspec.Struct, frozen=True):
    """A file that went into a Trace. The counts are lines of a log, or records of any other format."""

    path: str
    formats: tuple[str, ...]
    used: int | None = None
    skipped: int | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One run: its facts, and the tables that `schema` describes. Build one with `Trace.of`."""

    facts: Facts
    events: pl.DataFrame
    groups: pl.DataFrame
    steps: pl.DataFrame
    ranks: pl.DataFrame
    dependencies: pl.DataFrame
    timers: pl.DataFrame
    counters: pl.DataFrame
    attempts: pl.DataFrame
    notes: tuple[Note, ...] = ()
    inputs: tuple[Input, ...] = ()
    # Never saved: where all that was read for it lies, which nothing may overwrite, and every file that it may name.
    sources: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        facts: Facts | None = None,
        *,
        notes: Iterable[Note] = (),
        warnings: Iterable[str | Note] = (),
        hints: Iterable[str] = (),
        inputs: Iterable[Input] = (),
        sources: Iterable[str] = (),
        mentions: Iterable[str] = (),
        **tables: pl.DataFrame | None,
    ) -> Self:
        """A Trace from whichever tables and columns an input has."""
        if stray := tables.keys() - TABLES.keys():
            raise ValueError(f"tables outside the schema: {stray}")
        return (
            cls(
                facts or Facts(),
                **{name: conform(tables.get(name), schema) for name, schema in TABLES.items()},
                notes=(),
                inputs=tuple(inputs),
                sources=tuple(sources),
                mentions=tuple(mentions),
            )
            .warn(*notes, *warnings)
            .hint(*hints)
        )

    def __repr__(self) -> str:
        rows = ", ".join(f"{table.height:,} {name}" for name, table in self.tables().items() if table.height)
        return f"<Trace of {counted(len(self.inputs), 'file')}: {len(self.facts.origins)} facts, {rows or 'no rows'}>"

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.notes if note.level is Level.WARNING)

    @property
    def hints(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.notes if note.level is Level.HINT)

    @cached_property
    def phased_steps(self) -> pl.DataFrame:
        return phased(self.steps)

    @property
    def files(self) -> list[str]:
        """Every path that its texts may hold."""
        return [*(file.path for file in self.inputs), *self.mentions, *self.sources]

    def replace(self, **changes: Any) -> Self:
        return self.of(**{field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | changes)

    def warn(self, *warnings: str | Note) -> Self:
        notes = (*self.notes, *(note_of(warning, Level.WARNING) for warning in warnings))
        return dataclasses.replace(self, notes=tuple(dict.fromkeys(notes))) if warnings else self

    def hint(self, *hints: str) -> Self:
        return self.warn(*(Note(hint, Level.HINT) for hint in hints))

    def retract(self, *codes: Code) -> Self:
        return dataclasses.replace(self, notes=tuple(note for note in self.notes if note.code not in codes))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in TABLES}

    def comm(self) -> pl.LazyFrame:
        """The communication events, each with its group's `group_name` and `group_size`."""
        groups = self.groups.lazy().select("group", group_name="name", group_size="size")
        events = self.events.lazy().filter(pl.col("kind") == Kind.COMM)
        return events.join(groups, on="group", how="left", maintain_order="left")
