"""From a Page to one HTML file that asks for nothing else. All text is escaped here, and nowhere else."""

import base64
import functools
import hashlib
import html
import importlib.resources
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import markupsafe
import msgspec

from commtrace import __version__
from commtrace.report.layout import TAGS, Cell, Chart, Fields, Page, Table
from commtrace.runtime.units import UNKNOWN

_TEMPLATES = Path(__file__).with_name("templates")
# Control characters, bidirectional overrides and lone surrogates, which hide text or cannot be written.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Add `commtrace plan`, or --assume gpu=a100.
_CODE = re.compile(r"`([^`\n]+)`|(?<![\w-])(--[a-z][\w-]*(?: [\w-]+=[\w.-]*\w| true| false)?)")
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[um]?s|min|h|d|[kMBT]|[KMGT]iB|[kMG][Bb]/s)\b)")
_DIGITS = 7  # Finer than a microsecond in a second, and far shorter than a double.


def html_of(page: Page) -> str:
    scripts = [_plotly_js(), (_TEMPLATES / "page.js").read_text(encoding="utf-8")]
    used = set(_tags_of(page))
    return (
        _environment()
        .get_template("page.html")
        .render(
            page=page,
            sections=[section for section in page.sections if section.blocks],
            tags={tag: meaning for tag, meaning in TAGS.items() if tag in used},
            version=__version__,
            style=markupsafe.Markup((_TEMPLATES / "style.css").read_text(encoding="utf-8")),
            scripts=list(map(markupsafe.Markup, scripts)),
            script_sources=markupsafe.Markup(" ".join(map(_hash_source, scripts))),
        )
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, markupsafe.Markup) else _printable(str(value)),
    )
    environment.filters |= {"prose": _prose, "figure": _figure_json, "known_columns": _known_columns, "cell": _cell}
    environment.filters |= {"kind": lambda block: type(block).__name__.lower(), "meaning": TAGS.get}
    return environment


@functools.cache
def _plotly_js() -> str:
    return (importlib.resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _hash_source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def _prose(text: str) -> markupsafe.Markup:
    """Commands and flags are set as code, and a number stays on the line of its unit."""
    escaped = _BEFORE_UNIT.sub("&nbsp;", markupsafe.escape(_printable(text)))
    return markupsafe.Markup(_CODE.sub(lambda match: f"<code>{match[1] or match[2]}</code>", escaped))


def _figure_json(chart: Chart) -> markupsafe.Markup:
    """Safe inside a script element, since it holds no `<` with which to close it."""
    figure = msgspec.json.encode(_for_plotly({"data": chart.traces, "layout": chart.layout})).decode()
    return markupsafe.Markup(figure.replace("<", "\\u003c"))


def _for_plotly(value: Any) -> Any:
    """Plotly reads tags in every label and hover, links among them, so no string reaches it with one of its own."""
    if isinstance(value, str):
        return html.escape(_printable(value), quote=False).replace("\n", "<br>")
    if isinstance(value, float):
        return float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _for_plotly(item) for key, item in value.items()}
    return list(map(_for_plotly, value)) if isinstance(value, list | tuple) else value


def _cell(content: Cell | str) -> Cell:
    return content if isinstance(content, Cell) else Cell(content)


def _known_columns(table: Table) -> list[int]:
    columns = range(len(table.columns))
    return [at for at in columns if any(_cell(row[at]).text not in (UNKNOWN, "") for row in table.rows)]


def _tags_of(page: Page) -> Iterator[str | None]:
    yield from (tile.tag for tile in page.tiles)
    for section in page.sections:
        yield section.tag if section.blocks else None
        for block in section.blocks:
            rows: Sequence[Sequence[Cell | str]] = (
                block.rows if isinstance(block, Table) else block.fields if isinstance(block, Fields) else ()
            )
            yield from (_cell(content).tag for row in rows for content in row)
