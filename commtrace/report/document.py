"""What a result is laid out as, once for the terminal, the page and a notebook. It holds plain text, never markup.

The terminal and a notebook show the short form: the answer, the figures, and the blocks that say `short`.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

from commtrace.runtime.units import UNKNOWN, format_percent

Tone = Literal["good", "warn", "bad", "plain"]

LOWER_BOUND, UPPER_BOUND, PREDICTED, LAUNCH_ONLY = "lower bound", "upper bound", "predicted", "launch only"
# How a value is known. A renderer explains those that it shows.
TAGS = {
    "measured": "Read from the input.",
    "logged": "The calls were timed, but nothing that ran between them.",
    "timers": "From the framework's own phase timers.",
    "derived": "Computed from other facts of the run, not seen in the input.",
    "assumed": "Not in the input: a default, an inference, or given with --assume.",
    "modelled": "From a replay, fitted to the measured step if there is one.",
    PREDICTED: "A replay of something that was not run. A range is meant to hold the truth 8 times in 10.",
    LOWER_BOUND: "A lower bound: the input does not show all of it, as where a call's time may include waiting.",
    UPPER_BOUND: "An upper bound: some of it may have run beside compute.",
    LAUNCH_ONLY: "Only the time to start the call was logged, which gives no bandwidth.",
}
# What prose sets as code, and never breaks: `commtrace plan`, or --assume gpu=a100.
CODE = re.compile(r"`([^`\n]+)`|(?<![\w-])(--[a-z][\w-]*(?: [\w-]+=[\w.-]*\w| true| false)?)")
BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[num]?s|min|h|d|[kMBT]|[KMGT]iB|[kMG][Bb]/s)\b)")


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # What its column sorts by.
    tag: str | None = None
    tone: Tone | None = None  # Shows the text as a badge.


Row = Sequence[Cell | str]


def cell_of(content: Cell | str) -> Cell:
    return content if isinstance(content, Cell) else Cell(content)


def number(value: float | None, spell: Callable[[float | None], str], tag: str | None = None) -> Cell:
    return Cell(spell(value), value, tag if value is not None else None)


def factor(value: float | None) -> Cell:
    return number(value, lambda value: UNKNOWN if value is None else f"{value:.2f}x")


def change(fraction: float | None) -> Cell:
    return Cell(format_percent(fraction, signed=True), fraction)


def whole(count: int | None) -> Cell:
    return number(count, lambda value: UNKNOWN if value is None else f"{value:,}")


@dataclasses.dataclass(frozen=True)
class Table:
    """A column whose name starts with `<` holds text. One that ends in `?` may go where there is no room for it."""

    columns: Sequence[str]
    rows: Sequence[Row]
    title: str = ""
    note: str = ""
    folded: bool = False  # On the page.
    total: Row = ()
    short: bool | int = True  # Or the most rows in the short form.
    weights: Sequence[Any] = ()  # The short form keeps the heaviest rows, or without these the first.
    filtered: bool = False  # On the page, by what the reader types.

    @property
    def known_columns(self) -> list[int]:
        """One in which nothing is known is not shown."""
        return [
            at
            for at in range(len(self.columns))
            if any(cell_of(row[at]).text not in (UNKNOWN, "") for row in self.rows)
        ]

    def shortened(self) -> Self:
        if self.short is True or len(self.rows) <= self.short:
            return self
        order = sorted(range(len(self.weights)), key=self.weights.__getitem__, reverse=True) or range(len(self.rows))
        return dataclasses.replace(self, rows=[self.rows[at] for at in sorted(order[: self.short])])


def column_name(column: str) -> str:
    return column.removeprefix("<").removesuffix("?")


@dataclasses.dataclass(frozen=True)
class Chart:
    """A plotly figure. A colour is the name of one in the style sheet, and a newline in a text breaks the line."""

    title: str
    traces: Sequence[dict[str, Any]]
    layout: dict[str, Any]
    note: str = ""
    half: bool = False  # Shares its row with another.
    short = False


@dataclasses.dataclass(frozen=True)
class Text:
    text: str
    muted: bool = False
    short: bool = True


@dataclasses.dataclass(frozen=True)
class Notes:
    items: Sequence[str]
    title: str = ""
    folded: bool = False
    short: bool = True


@dataclasses.dataclass(frozen=True)
class Card:
    title: str
    badge: str = ""
    tone: Tone = "plain"
    evidence: Sequence[str] = ()
    remedy: str = ""
    short: bool = True


@dataclasses.dataclass(frozen=True)
class Code:
    title: str
    text: str
    short: bool = True


@dataclasses.dataclass(frozen=True)
class Fields:
    """Names and values, each perhaps with a tag."""

    title: str
    fields: Sequence[tuple[str, Cell]]
    short: bool = False


@dataclasses.dataclass(frozen=True)
class Choice:
    name: str
    label: str
    flag: str
    values: Sequence[str]  # The first is empty, and leaves the fact as it is.
    unchanged: str
    first: str


@dataclasses.dataclass(frozen=True)
class Outcome:
    """With only a sentence where there is no answer."""

    sentence: str
    step: str = ""
    likely: str = ""
    fit: str = ""
    memory: str = ""
    parts: Sequence[tuple[str, str, float, str]] = ()  # Name, colour, share of the step, and that in words.
    hours: Sequence[float] = ()
    gpu: str | None = None
    billed_gpus: int | None = None
    usd_per_gpu_hour: float | None = None
    cautions: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Explorer:
    """Only on the page. It has an outcome for each combination of its choices, of which the last varies fastest."""

    choices: Sequence[Choice]
    outcomes: Sequence[Outcome]
    command: Sequence[str]
    work: tuple[str, float]  # The name of its unit, and the amount at first.
    short = False


Block = Table | Chart | Text | Notes | Card | Code | Fields | Explorer
_CONTENT = {Table: "rows", Chart: "traces", Text: "text", Notes: "items", Card: "title", Code: "text"}
_CONTENT |= {Fields: "fields", Explorer: "outcomes"}


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block] = ()
    tag: str | None = None


def section(title: str, *blocks: Block | None, tag: str | None = None) -> Section:
    """Leaves out the blocks that hold nothing."""
    return Section(title, [block for block in blocks if block and getattr(block, _CONTENT[type(block)])], tag)


@dataclasses.dataclass(frozen=True)
class Figure:
    """A key figure."""

    label: str
    value: str
    detail: str = ""
    tag: str | None = None


@dataclasses.dataclass(frozen=True)
class Document:
    command: str
    title: str
    subtitle: str = ""
    answer: Sequence[str] = ()  # A few sentences, which come first.
    figures: Sequence[Figure] = ()
    sections: Sequence[Section] = ()
    warnings: Sequence[str] = ()

    def shown_sections(self, everything: bool) -> Iterator[Section]:
        """Those with something for a renderer that draws no charts."""
        for each in self.sections:
            if blocks := [
                one for one in each.blocks if one.short or (everything and not isinstance(one, Chart | Explorer))
            ]:
                yield dataclasses.replace(each, blocks=blocks)
