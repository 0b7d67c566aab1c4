"""The facts and files that a result rests on."""

from collections.abc import Mapping, Sequence
from typing import Any

from commtrace.report.document import Cell, Fields, Row, Table, whole
from commtrace.trace.facts import Origin, spell
from commtrace.trace.model import Input

_MOST_INPUTS = 64


def facts_fields(title: str, facts: Mapping[str, Any], origins: Mapping[str, Origin], short: bool = False) -> Fields:
    return Fields(title, [(name, Cell(_spelt(value), tag=origins.get(name))) for name, value in facts.items()], short)


def _spelt(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) and value >= 10**6 else spell(value)


def inputs_table(inputs: Sequence[Input]) -> Table:
    files: list[Row] = [
        [file.path, ", ".join(file.formats), whole(file.used), whole(file.skipped)] for file in inputs[:_MOST_INPUTS]
    ]
    some = f"the first {len(files)} of " if len(files) < len(inputs) else ""
    columns = ["<file", "<format", "lines or records used", "skipped"]
    return Table(columns, files, f"Input files ({some}{len(inputs):,})", folded=len(files) > 1, short=False)
