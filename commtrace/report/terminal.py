"""A Document as text for a terminal. Text from logs stays text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click

from commtrace.report.document import (
    BEFORE_UNIT,
    CODE,
    LAUNCH_ONLY,
    LOWER_BOUND,
    TAGS,
    UPPER_BOUND,
    Block,
    Card,
    Cell,
    Code,
    Document,
    Explorer,
    Fields,
    Notes,
    Table,
    Text,
    cell_of,
    column_name,
)
from commtrace.runtime.words import printable

WIDTH = 100
_GAP = "  "
_NO_BREAK = "\N{NO-BREAK SPACE}"
_MARKS = {LOWER_BOUND: ">{}", UPPER_BOUND: "<{}", "derived": "{}*", "assumed": "{}?", LAUNCH_ONLY: "{}!"}
_UNSAID_TAGS = (None, "predicted")


def print_document(document: Document, everything: bool = False) -> None:
    click.echo("\n".join(lines_of(document, everything)))


def print_warnings(warnings: Iterable[str]) -> None:
    for text in warnings:
        click.secho("\n".join(_wrapped(text, "Warning: ", "  ")), fg="yellow", err=True)


def lines_of(document: Document, everything: bool = False) -> Iterator[str]:
    for sentence in document.answer:
        yield from _wrapped(sentence)
    if figures := document.figures:
        yield ""
        values = (_marked(Cell(one.value, tag=one.tag if one.tag == LOWER_BOUND else None)) for one in figures)
        texts = (f"{value} ({one.detail})" if one.detail else value for one, value in zip(figures, values, strict=True))
        yield from _fields([one.label for one in figures], texts)
    explained: set[str | None] = set()
    for section in document.shown_sections(everything):
        tag = "" if section.tag in _UNSAID_TAGS else f" ({section.tag})"
        for at, block in enumerate(section.blocks):
            title = "" if isinstance(block, Card | Text | Explorer) else block.title
            if title or not at:
                yield from ("", click.style(printable((title or section.title) + tag * (not at)), bold=True))
            yield from _block(block, document, everything, explained)


def _width() -> int:
    return min(shutil.get_terminal_size((WIDTH, 0)).columns, WIDTH) if sys.stdout.isatty() else WIDTH


def _wrapped(text: str, first: str = "", later: str = "") -> list[str]:
    """A flag stays on one line with its value, and a number with its unit."""
    text = CODE.sub(lambda match: match[1] or match[2].replace(" ", _NO_BREAK), printable(text))
    lines = textwrap.wrap(
        BEFORE_UNIT.sub(_NO_BREAK, text),
        _width(),
        initial_indent=first,
        subsequent_indent=later,
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK, " ") for line in lines]


def _fields(names: Sequence[str], texts: Iterable[str]) -> Iterator[str]:
    width = max(map(len, names)) + len(_GAP)
    for name, text in zip(names, texts, strict=True):
        yield from _wrapped(text, printable(name).ljust(width), " " * width)


def _marked(cell: Cell) -> str:
    return _MARKS.get(cell.tag or "", "{}").format(printable(cell.text))


def _block(block: Block, document: Document, everything: bool, explained: set[str | None]) -> Iterator[str]:
    cells: Iterable[Cell] = ()
    match block:
        case Text():
            yield from _wrapped(block.text)
        case Notes():
            yield from (line for item in block.items for line in _wrapped(item, "- ", "  "))
        case Code():
            yield from printable(block.text, newlines=True).splitlines()
        case Card():
            yield from _card(block, is_told=any(sentence.startswith(block.title) for sentence in document.answer))
        case Fields():
            cells = [cell for _, cell in block.fields]
            yield from _wrapped(", ".join(f"{name}={_marked(cell)}" for name, cell in block.fields))
        case Table():
            table = block if everything else block.shortened()
            columns = _fitting_columns(table)
            cells = [cell_of(row[at]) for row in table.rows for at in columns]
            yield from _table(table, columns)
            if len(table.rows) < len(block.rows):
                yield f"{len(table.rows):,} of {len(block.rows):,} rows; --all lists every one."
            if table.note not in explained:
                explained.add(table.note)
                yield from _wrapped(table.note)
    tags = {cell.tag for cell in cells} - explained
    explained |= tags
    yield from (
        line for tag, mark in _MARKS.items() if tag in tags for line in _wrapped(f"{mark.format('')} {TAGS[tag]}")
    )


def _card(card: Card, is_told: bool) -> Iterator[str]:
    """`is_told` if the answer has said its title."""
    yield from _wrapped(card.badge if is_told else f"{card.title} [{card.badge}]", "- ", "  ")
    for at, line in enumerate(card.evidence):
        yield from _wrapped(line, "        " if at else "  seen  ", "        ")
    yield from _wrapped(card.remedy, "  try   ", "        ")


def _texts(table: Table, at: int) -> list[str]:
    return [
        printable(column_name(table.columns[at])),
        *(_marked(cell_of(row[at])) for row in (*table.rows, table.total) if row),
    ]


def _fitting_columns(table: Table) -> list[int]:
    """The optional ones go from the right, until the rest have room."""
    widths = {at: max(map(len, _texts(table, at))) + len(_GAP) for at in table.known_columns}
    for at in reversed(table.known_columns):
        if table.columns[at].endswith("?") and sum(widths.values()) - len(_GAP) > WIDTH:
            del widths[at]
    return list(widths)


def _table(table: Table, columns: Sequence[int]) -> Iterator[str]:
    """Figures are never cut, and texts wrap."""
    from rich import box, console, text
    from rich import table as rich_table

    drawn = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    names, *rows = zip(*(map(text.Text, _texts(table, at)) for at in columns), strict=True)
    for at, name in zip(columns, names, strict=True):
        is_text = table.columns[at].startswith("<")
        drawn.add_column(name, justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
    for row in rows:
        drawn.add_row(*row)
    lines = console.Console(width=WIDTH).render_lines(drawn, pad=False)
    return ("".join(segment.text for segment in line).rstrip() for line in lines)
