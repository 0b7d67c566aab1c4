"""The Trace itself."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import msgspec
import polars as pl

from commtrace.trace.facts import Facts
from commtrace.trace.schema import TABLES, Kind, conform


class Input(msgspec.Struct, frozen=True):
    """A file that went into a Trace. The counts are lines of a log, or records of any other format."""

    path: str
    formats: tuple[str, ...]
    used: int | None = None
    skipped: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """One run: its facts, and the tables that `schema` describes. Build one with `Trace.of`."""

    facts: Facts
    events: pl.DataFrame
    groups: pl.DataFrame
    steps: pl.DataFrame
    ranks: pl.DataFrame
    dependencies: pl.DataFrame
    timers: pl.DataFrame
    warnings: tuple[str, ...] = ()  # Reasons to doubt a figure.
    hints: tuple[str, ...] = ()  # What to turn on to learn more.
    inputs: tuple[Input, ...] = ()
    # Never saved: where all that was read for it lies, which nothing may overwrite, and every file that it may name.
    sources: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        facts: Facts | None = None,
        *,
        warnings: Iterable[str] = (),
        hints: Iterable[str] = (),
        inputs: Iterable[Input] = (),
        sources: Iterable[str] = (),
        mentions: Iterable[str] = (),
        **tables: pl.DataFrame | None,
    ) -> Self:
        """A Trace from whichever tables and columns an input has."""
        if stray := tables.keys() - TABLES.keys():
            raise ValueError(f"tables outside the schema: {stray}")
        return cls(
            facts or Facts(),
            **{name: conform(tables.get(name), schema) for name, schema in TABLES.items()},
            warnings=tuple(dict.fromkeys(warnings)),
            hints=tuple(dict.fromkeys(hints)),
            inputs=tuple(inputs),
            sources=tuple(sources),
            mentions=tuple(mentions),
        )

    @property
    def files(self) -> list[str]:
        """Every path that its texts may hold."""
        return [*(file.path for file in self.inputs), *self.mentions, *self.sources]

    def replace(self, **changes: Any) -> Self:
        return self.of(**{field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | changes)

    def warn(self, *warnings: str) -> Self:
        return dataclasses.replace(self, warnings=tuple(dict.fromkeys(self.warnings + warnings)))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in TABLES}

    def comm(self) -> pl.LazyFrame:
        """The communication events, each with its group's `group_name` and `group_size`."""
        groups = self.groups.lazy().select("group", group_name="name", group_size="size")
        events = self.events.lazy().filter(pl.col("kind") == Kind.COMM)
        return events.join(groups, on="group", how="left", maintain_order="left")
