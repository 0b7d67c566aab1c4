"""A run in other tools' formats."""

from typing import Literal

ExportFormat = Literal["perfetto", "chakra", "csv"]
