"""The figures behind the page of `report`, which are also its JSON."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar

import msgspec

from commtrace.analysis.results import Diagnosis
from commtrace.planning.cost.bill import Plan
from commtrace.replay.prediction import Prediction
from commtrace.replay.scheduling import ScheduledPrediction
from commtrace.runtime.errors import CommtraceError
from commtrace.runtime.result import Result
from commtrace.trace.calls import Collective
from commtrace.trace.model import Input


class WhatIf(msgspec.Struct, frozen=True):
    name: str
    prediction: Prediction


class Frontier(msgspec.Struct, frozen=True, kw_only=True):
    """The plans that no other beats in both time and cost, for each GPU type, doing `steps` recorded steps' work."""

    steps: int
    baseline: Plan
    best: Plan
    by_gpu: dict[str, list[Plan]]
    caveats: list[str]  # Of `best`.


class LeftOut(msgspec.Struct, frozen=True):
    part: str
    reason: str


class Report(Result, msgspec.Struct, frozen=True, kw_only=True):
    """None is what the input does not allow, and `left_out` says why."""

    command: ClassVar[str] = "report"

    path: str | None  # Of the page, if one was written.
    inputs: list[Input]  # By base name.
    diagnosis: Diagnosis
    collectives: list[Collective]
    baseline: ScheduledPrediction | None  # The run as recorded, replayed.
    what_if: ScheduledPrediction | None  # The one that was asked for.
    usual_what_ifs: list[WhatIf]
    frontier: Frontier | None
    sources: list[str]  # Of the hardware figures and prices.
    left_out: list[LeftOut]
    warnings: list[str]


@contextlib.contextmanager
def optional(part: str, left_out: list[LeftOut]) -> Iterator[None]:
    """One part that fails, even by a bug, must not cost the reader all the others."""
    try:
        yield
    except CommtraceError as error:
        left_out.append(LeftOut(part, str(error)))
    except Exception as error:
        left_out.append(LeftOut(part, f"commtrace failed here with {type(error).__name__}; please report it"))
