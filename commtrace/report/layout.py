"""What a page is made of. It holds plain text and numbers, never markup: only `render` knows HTML."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from commtrace.analysis.wording import ranks_text
from commtrace.runtime.units import format_percent

Tone = Literal["good", "warn", "bad", "plain"]

LOWER_BOUND = "lower bound"
PREDICTED = "predicted"
# How a value is known. A page explains those that it uses.
TAGS = {
    "measured": "Read from the input.",
    "logged": "The calls were timed, but nothing that ran between them.",
    "timers": "From the framework's own phase timers.",
    "derived": "Computed from other facts of the run, not seen in the input.",
    "assumed": "A default, or given with --assume.",
    "modelled": "From a replay, fitted to the measured step if there is one.",
    PREDICTED: "A replay of something that was not run. A range is meant to hold the truth 8 times in 10.",
    LOWER_BOUND: "The time may include waiting for ranks that were not recorded, so the true bandwidth may be higher.",
}


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # What its column sorts by.
    tag: str | None = None
    tone: Tone | None = None  # Shows the text as a badge.


def number(value: float | None, spell: Callable[[float | None], str], tag: str | None = None) -> Cell:
    return Cell(spell(value), value, tag if value is not None else None)


def factor(value: float | None) -> Cell:
    return Cell("-" if value is None else f"{value:.2f}x", value)


def change(fraction: float | None) -> Cell:
    return Cell(format_percent(fraction, signed=True), fraction)


def whole(count: int | None) -> Cell:
    return number(count, lambda value: "-" if value is None else f"{value:,}")


@dataclasses.dataclass(frozen=True)
class Table:
    """A column whose name starts with `<` holds text. One in which nothing is known is not shown."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    title: str = ""
    note: str = ""
    folded: bool = False
    total: Sequence[Cell | str] = ()


@dataclasses.dataclass(frozen=True)
class Chart:
    """A plotly figure. A colour is the name of one in the style sheet, and a newline in a text breaks the line."""

    title: str
    traces: Sequence[dict[str, Any]]
    layout: dict[str, Any]
    note: str = ""
    half: bool = False  # Shares its row with another.


@dataclasses.dataclass(frozen=True)
class Text:
    text: str
    muted: bool = False


@dataclasses.dataclass(frozen=True)
class Notes:
    items: Sequence[str]
    title: str = ""
    folded: bool = False
    tone: Tone = "plain"


@dataclasses.dataclass(frozen=True)
class Card:
    title: str
    badge: str = ""
    tone: Tone = "plain"
    evidence: Sequence[str] = ()
    remedy: str = ""


@dataclasses.dataclass(frozen=True)
class Code:
    title: str
    text: str


@dataclasses.dataclass(frozen=True)
class Fields:
    """Names and values, each perhaps with a tag."""

    title: str
    fields: Sequence[tuple[str, Cell]]


Block = Table | Chart | Text | Notes | Card | Code | Fields


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block] = ()
    tag: str | None = None


def section(title: str, *blocks: Block | None, tag: str | None = None) -> Section:
    """Leaves out the blocks that hold nothing."""
    return Section(title, [block for block in blocks if block and _content(block)], tag)


def _content(block: Block) -> object:
    match block:
        case Table():
            return block.rows
        case Chart():
            return block.traces
        case Notes():
            return block.items
        case Fields():
            return block.fields
        case Card():
            return block.title
        case _:
            return block.text


@dataclasses.dataclass(frozen=True)
class Tile:
    """A key figure."""

    label: str
    value: str
    detail: str = ""
    tag: str | None = None


@dataclasses.dataclass(frozen=True)
class Page:
    command: str
    title: str
    subtitle: str
    verdict: Sequence[str]  # The answer first.
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    warnings: Sequence[str] = ()


def joined(parts: Iterable[object], between: str = ", ") -> str:
    """Leaves out the parts that are unknown or empty."""
    return between.join(str(part) for part in parts if part)


def shortened(text: str, most: int = 80) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def runs_of(numbers: Sequence[int]) -> str:
    """`0-3 and 8`, cut short if long."""
    return ranks_text(numbers).partition(" ")[2]
