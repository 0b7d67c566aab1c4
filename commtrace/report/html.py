"""A Document as one HTML file that asks for nothing else, or for a notebook. Only here is text escaped."""

import base64
import functools
import hashlib
import html
import importlib.resources
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import markupsafe
import msgspec

from commtrace import __version__
from commtrace.report.document import (
    BEFORE_UNIT,
    CODE,
    TAGS,
    Chart,
    Document,
    Fields,
    Row,
    Table,
    cell_of,
    column_name,
)
from commtrace.runtime.redaction import with_texts
from commtrace.runtime.words import capitalised, printable

_TEMPLATES = Path(__file__).with_name("templates")
_DIGITS = 7  # Finer than a microsecond in a second, and far shorter than a double.


def html_of(page: Document) -> str:
    scripts = [_plotly_js(), *((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("explorer.js", "page.js"))]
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


def fragment_of(document: Document) -> str:
    return _environment().get_template("notebook.html").render(document=document)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, markupsafe.Markup) else printable(str(value), newlines=True),
    )
    environment.filters |= {"prose": _prose, "figure": _figure_json, "column_name": column_name, "cell": cell_of}
    environment.filters |= {
        "kind": lambda block: type(block).__name__.lower(),
        "meaning": TAGS.get,
        "json": lambda block: _script_json(with_texts(block, printable)),
        "capitalised": capitalised,
    }
    return environment


@functools.cache
def _plotly_js() -> str:
    return (importlib.resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _hash_source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _prose(text: str) -> markupsafe.Markup:
    """Commands and flags are set as code, and a number stays on the line of its unit."""
    escaped = BEFORE_UNIT.sub("&nbsp;", markupsafe.escape(printable(text)))
    return markupsafe.Markup(CODE.sub(lambda match: f"<code>{match[1] or match[2]}</code>", escaped))


def _figure_json(chart: Chart) -> markupsafe.Markup:
    return _script_json(_for_plotly({"data": chart.traces, "layout": chart.layout}))


def _script_json(value: object) -> markupsafe.Markup:
    """Safe inside a script element, since it holds no `<` with which to close it."""
    return markupsafe.Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def _for_plotly(value: Any) -> Any:
    """Plotly reads tags in every label and hover, links among them, so no string reaches it with one of its own."""
    if isinstance(value, str):
        return html.escape(printable(value, newlines=True), quote=False).replace("\n", "<br>")
    if isinstance(value, float):
        return float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _for_plotly(item) for key, item in value.items()}
    return list(map(_for_plotly, value)) if isinstance(value, list | tuple) else value


def _tags_of(page: Document) -> Iterator[str | None]:
    yield from (tile.tag for tile in page.figures)
    for section in page.sections:
        yield section.tag if section.blocks else None
        for block in section.blocks:
            rows: Sequence[Row] = (
                block.rows if isinstance(block, Table) else block.fields if isinstance(block, Fields) else ()
            )
            yield from (cell_of(content).tag for row in rows for content in row)
