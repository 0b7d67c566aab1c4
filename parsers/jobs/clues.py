"""What a piece of input shows of the job that wrote it. Each format gives its own, and `jobs` weighs them."""

import dataclasses
import enum
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Self

import polars as pl

from commtrace.trace.facts import Facts, Origin
from commtrace.trace.schema import FIRST_DATE_S

# Facts that no job changes while it runs, and that every format means alike.
JOB_FACTS = ("gpus", "tp", "pp", "cp", "ep", "zero", "layers", "hidden", "heads", "experts", "seq", "micro_batch")
# The claim of which library reduces the gradients.
ENGINE = ("training", "engine")


class Standing(enum.IntEnum):
    """How directly an input speaks of a job. What was only found in a folder gives way to any that stands higher."""

    DESCRIPTION = enum.auto()
    EARLIER_OUTPUT = enum.auto()
    BENCHMARK = enum.auto()
    RECORDING = enum.auto()


class Span(NamedTuple):
    """Seconds since 1970, in whatever time zone the input uses."""

    first_s: float
    last_s: float = math.inf  # Where only the start is dated.

    def gap_s(self, other: "Span") -> float:
        """Negative where they overlap."""
        return max(self.first_s - other.last_s, other.first_s - self.last_s)


def span_of(times: pl.Series, ticks_per_s: float) -> Span | None:
    first, last = times.min(), times.max()
    if not isinstance(first, int | float) or not isinstance(last, int | float) or first / ticks_per_s < FIRST_DATE_S:
        return None
    return Span(first / ticks_per_s, last / ticks_per_s)


def joined(spans: Iterable[Span | None]) -> Span | None:
    known = [span for span in spans if span]
    last_s = max((span.last_s for span in known if span.last_s < math.inf), default=math.inf)
    return Span(min(span.first_s for span in known), last_s) if known else None


@dataclasses.dataclass(frozen=True)
class Clues:
    # All pieces of one job that make a claim agree on it: a run fact by its name, a rank's process, a step's time.
    claims: Mapping[Hashable, object] = dataclasses.field(default_factory=dict)
    # The same for dates that several machines give, and so only roughly.
    moments_s: Mapping[Hashable, float] = dataclasses.field(default_factory=dict)
    # What only one piece of a job can be at a time, such as rank 0's log, and when this one was.
    seats: Mapping[Hashable, Span | None] = dataclasses.field(default_factory=dict)
    span: Span | None = None
    least_gpus: int = 1  # Where it shows a group, but not the whole job.
    begins: bool = False  # It holds the start of rank 0.
    has_steps: bool = False  # Or, in a format without steps, calls.
    standing: Standing = Standing.RECORDING

    @classmethod
    def together(cls, clues: Iterable[Self]) -> Self:
        each = list(clues)
        return cls(
            claims={key: value for one in each for key, value in one.claims.items()},
            moments_s={key: value for one in each for key, value in one.moments_s.items()},
            seats={key: value for one in each for key, value in one.seats.items()},
            span=joined(one.span for one in each),
            least_gpus=max(one.least_gpus for one in each),
            begins=any(one.begins for one in each),
            has_steps=any(one.has_steps for one in each),
            standing=max(one.standing for one in each),
        )


def fact_claims(facts: Facts, origin: Origin = Origin.MEASURED) -> dict[Hashable, object]:
    return {name: getattr(facts, name) for name in JOB_FACTS if facts.origins.get(name) == origin}


def whole_job(format: str, facts: Facts, standing: Standing = Standing.RECORDING) -> Clues:
    """For a format in which one file is all that there is of a job."""
    return Clues(fact_claims(facts), seats={format: None}, begins=True, has_steps=True, standing=standing)


def marked_job(format: str, facts: Facts, marks: pl.DataFrame, begins: bool) -> Clues:
    """For a log that dates the `end_s` of each `step`, perhaps on every node."""
    dated = marks.drop_nulls("end_s")
    moments_s: dict[Hashable, float] = {(format, step): end_s for step, end_s in dated["step", "end_s"].rows()}
    return Clues(
        fact_claims(facts), moments_s, span=span_of(dated["end_s"], 1), begins=begins, has_steps=len(marks) > 0
    )
