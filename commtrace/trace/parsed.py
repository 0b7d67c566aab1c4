"""What `parse` answers."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import polars as pl

from commtrace.runtime.result import Result
from commtrace.trace.calls import Collective
from commtrace.trace.model import Trace
from commtrace.trace.steps import StepStats

if TYPE_CHECKING:
    import pyarrow as pa


@dataclasses.dataclass(frozen=True, repr=False)
class Parsed(Result):
    """What a run's inputs hold. `trace` can be given to any other function in place of the inputs."""

    command: ClassVar[str] = "parse"

    trace: Trace
    rows: list[Collective]
    step_stats: StepStats

    @property
    def run(self) -> dict[str, Any]:
        return self.trace.facts.known()

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.trace.warnings

    @property
    def collectives(self) -> "pa.Table":
        """One row per group, operation and size."""
        return self.frames["collectives"].to_arrow()

    @property
    def frames(self) -> dict[str, pl.DataFrame]:
        rows, columns = msgspec.to_builtins(self.rows), list(Collective.__struct_fields__)
        return {"collectives": pl.DataFrame(rows, schema=columns, infer_schema_length=None), **self.trace.tables()}

    @property
    def events(self) -> "pa.Table":
        return self.trace.events.to_arrow()

    @property
    def groups(self) -> "pa.Table":
        return self.trace.groups.to_arrow()

    @property
    def steps(self) -> "pa.Table":
        return self.trace.steps.to_arrow()

    def to_json(self) -> dict[str, Any]:
        document = {
            "run": self.run,
            "origins": self.trace.facts.origins,
            "steps": self.step_stats,
            "collectives": self.rows,
            "inputs": self.trace.inputs,
            "warnings": self.trace.warnings,
            "hints": self.trace.hints,
        }
        return dict(msgspec.to_builtins(document))
