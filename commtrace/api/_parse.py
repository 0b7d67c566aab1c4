import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, load
from commtrace.api._sharing import Sharing
from commtrace.trace.calls import Collective, collectives
from commtrace.trace.model import Trace
from commtrace.trace.steps import StepStats, step_stats
from commtrace.trace.store import SAVED_TRACE, save_trace

if TYPE_CHECKING:
    import pyarrow as pa


@dataclasses.dataclass(frozen=True)
class Parsed:
    """What a run's inputs hold. `trace` can be given to any other function in place of the inputs."""

    trace: Trace
    rows: list[Collective]
    step_stats: StepStats

    @property
    def run(self) -> dict[str, Any]:
        return self.trace.facts.known()

    @property
    def collectives(self) -> "pa.Table":
        """One row per group, operation and size."""
        columns = list(Collective.__struct_fields__)
        return pl.DataFrame(msgspec.to_builtins(self.rows), schema=columns, infer_schema_length=None).to_arrow()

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


def parse(
    inputs: Inputs,
    *,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Parsed:
    """Which collectives ran, by group, operation and size. `output` is a folder in which to save the Trace."""
    known = hardware(catalog, prices=prices)
    trace = load(inputs, assume=assume, run=run, comm_kernels=comm_kernels, catalog=known, dask=dask)
    if output or anonymize:
        sharing = Sharing(anonymize, [trace], [catalog])
        trace = sharing.trace(trace) if anonymize else trace
        if output:
            save_trace(trace, sharing.output(output, SAVED_TRACE))
    stats = step_stats(trace)
    if stats.stall_s:
        trace = trace.warn(
            f"Stalls lift the mean step ({stats.mean_s:.4g} s) well above the median ({stats.median_s:.4g} s)."
        )
    return Parsed(trace, collectives(trace), stats)
