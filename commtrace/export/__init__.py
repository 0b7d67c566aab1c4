"""A run in other tools' formats."""

from typing import ClassVar, Literal

import msgspec

from commtrace.runtime.result import Result

ExportFormat = Literal["perfetto", "chakra", "csv"]


class Exported(Result, msgspec.Struct, frozen=True):
    command: ClassVar[str] = "export"

    path: str
    format: str
    files: int
    events: int  # Slices, rows, or nodes over all ranks.
    step_s: float | None  # Of the replay; None for the run as recorded.
    warnings: list[str]
