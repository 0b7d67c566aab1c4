"""What every function of the library returns."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from commtrace.runtime.words import shortened

if TYPE_CHECKING:
    import polars as pl


FOUND_STATUS = 3  # Where `--fail-on` finds what it names.


class Result:
    """It displays in a notebook, has a short `repr`, and gives its tables as polars frames."""

    __slots__ = ()
    command: ClassVar[str]  # Names the module of `report.pages` that lays it out.

    @property
    def exit_status(self) -> int:
        """Of its command."""
        return 0

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(msgspec.to_builtins(self))

    @property
    def frames(self) -> dict[str, "pl.DataFrame"]:
        """Each list of records in it, by its path in the JSON and in the JSON's units."""
        import polars as pl

        return {
            name: pl.json_normalize(rows, infer_schema_length=None, strict=False)
            for name, rows in _tables(self.to_json())
        }

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {shortened(' '.join(_report('pages').document_of(self).answer), 400)}>"

    def _repr_html_(self) -> str:
        return str(_report("html").fragment_of(_report("pages").document_of(self)))


def _report(module: str) -> Any:
    """The report lies above every result, so it is found by name, and only once one is shown."""
    return importlib.import_module(f"commtrace.report.{module}")


def _tables(record: dict[str, Any], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in record.items():
        rows = list(value.values()) if isinstance(value, dict) else value
        are_records = isinstance(rows, list | tuple) and rows and all(isinstance(row, dict) for row in rows)
        # A mapping is a table only if its records have their keys as names, as the catalog's do.
        if are_records and (rows is value or [row.get("name") for row in rows] == list(value)):
            yield path + name, list(rows)
        elif isinstance(value, dict):
            yield from _tables(value, f"{path}{name}.")
