"""Printing. Results go to standard output and warnings to standard error; text from logs stays text."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click
import msgspec

from commtrace.runtime.redaction import with_texts

_WIDTH = 100
# Control characters and bidirectional overrides, with which a log could redraw the screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def _wrapped(text: str, first: str = "", later: str = "") -> str:
    width = min(shutil.get_terminal_size((_WIDTH, 0)).columns, _WIDTH) if sys.stdout.isatty() else _WIDTH
    return textwrap.fill(printable(text), width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def print_json(result: object) -> None:
    """Prints a record, or the `to_json()` of a result that has one. NaN and infinity become null."""
    document = result.to_json() if hasattr(result, "to_json") else result
    try:
        encoded = msgspec.json.encode(document)
    except UnicodeEncodeError:  # A file's name that is not UTF-8.
        encoded = msgspec.json.encode(with_texts(document, printable))
    click.echo(msgspec.json.format(encoded))


def print_warnings(warnings: Iterable[str]) -> None:
    for text in warnings:
        click.secho(_wrapped(text, "Warning: ", "  "), fg="yellow", err=True)


def print_heading(text: str) -> None:
    click.secho("\n" + printable(text), bold=True)


def print_text(text: str) -> None:
    click.echo(_wrapped(text))


def print_list(heading: str, items: Sequence[str]) -> None:
    if items:
        print_heading(heading)
        for text in items:
            click.echo(_wrapped(text, "- ", "  "))


def print_fields(fields: Sequence[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in fields) + 2
    for name, text in fields:
        click.echo(_wrapped(text, printable(name).ljust(width), " " * width))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column whose name starts with `<` holds text and aligns left. The others hold figures, which are never cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        left = name.startswith("<")
        header = Text(printable(name.lstrip("<")))
        table.add_column(header, justify="left" if left else "right", no_wrap=not left, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    columns_free = shutil.get_terminal_size((_WIDTH, 0)).columns if sys.stdout.isatty() else 2 * _WIDTH
    Console(width=max(columns_free, _WIDTH), highlight=False).print(table)
