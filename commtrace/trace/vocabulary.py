"""Reading facts that a person typed, or that a log states, and checking each against its range."""

import contextlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import inspect

from commtrace.runtime import values as typed
from commtrace.runtime.errors import UsageError, unknown_name
from commtrace.runtime.values import AmbiguousNumber, Marks
from commtrace.trace.facts import FACT_NAMES, Facts, Kind, Origin

# Judgements: no job lies outside these, so such a value is a slip of the unit or of the hand.
_PLAUSIBLE = {
    "bucket_bytes": (2**14, 2**40, "bytes; for megabytes write the unit, as in 25MiB"),
    "node_gbps": (0.01, 1e6, "gigabits per second"),
    "oversubscription": (0.01, 1000, "to one"),
    "step_s": (1e-6, 1e7, "seconds"),
    "startup_s": (1e-6, 1e7, "seconds"),
    "capacity_factor": (0.01, 1000, "times the mean"),
    "mtp_layers": (0, 100, "layers"),
    "layers": (1, 10_000, "layers"),
}


class Term(NamedTuple):
    name: str
    description: str
    subject: Kind
    unsaid: object
    annotation: Any

    @property
    def what_if(self) -> bool:
        return self.subject is not Kind.RECORDED

    @property
    def kind(self) -> inspect.Type:
        union = inspect.type_info(self.annotation)
        assert isinstance(union, inspect.UnionType)
        kind = union.types[0]
        return kind.type if isinstance(kind, inspect.Metadata) else kind

    @property
    def choices(self) -> tuple[Any, ...]:
        """Every value of a fact that has few, in the order declared."""
        if isinstance(self.kind, inspect.BoolType):
            return (True, False)
        return get_args(get_args(self.annotation)[0]) if isinstance(self.kind, inspect.LiteralType) else ()

    @property
    def expected(self) -> str:
        kind = self.kind
        if self.choices:
            return "one of " + ", ".join(str(choice).lower() for choice in self.choices)
        if isinstance(kind, inspect.IntType):
            return f"a whole number from {kind.ge} to {kind.le:,}"
        if isinstance(kind, inspect.FloatType):
            return "a number above 0" if kind.gt == 0 else f"a number from {kind.ge:g} to {kind.le:g}"
        shapes = get_args(get_args(self.annotation)[0])
        return str(shapes[1].description) if shapes else "a name"


@cache
def terms() -> dict[str, Term]:
    hints = {name: get_args(Facts.__annotations__[name]) for name in FACT_NAMES}
    return {
        name: Term(name, meta.description, meta.extra["kind"], meta.extra["unsaid"], hint)
        for name, (hint, meta) in hints.items()
    }


def fact_name(spelling: str) -> str:
    name = spelling.strip().lower().lstrip("-").replace("-", "_").replace(" ", "_")
    if name not in FACT_NAMES:
        raise UsageError(unknown_name("fact", spelling, FACT_NAMES))
    return name


def fact_value(name: str, value: object, marks: Marks = Marks.TYPED) -> Any:
    """What a user gave as the fact's own type. Text may carry a unit: `7B`, `64MiB`, `1.5s`."""
    fact = _converted(terms()[name], value, marks)
    if name in _PLAUSIBLE:
        least, most, unit = _PLAUSIBLE[name]
        if not least <= fact <= most:
            raise UsageError(f"{name} cannot be {value}: it runs from {least:,.15g} to {most:,.15g} {unit}")
    return fact


def _converted(term: Term, value: object, marks: Marks) -> Any:
    try:
        given = value.strip().strip("\"'") if isinstance(value, str) else typed.plain(value)
        return msgspec.convert(_read(term, given, marks), term.annotation)
    except AmbiguousNumber as error:
        raise AmbiguousNumber(f"{term.name}: {error}") from error
    except (msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{term.name} must be {term.expected}, not {value!r}") from error


def _read(term: Term, value: object, marks: Marks) -> object:
    if isinstance(term.kind, inspect.BoolType):
        return typed.parse_truth(value)
    if term.name.endswith("_bytes"):
        return typed.parse_size_bytes(value, marks)
    if term.name.endswith("_s"):
        return typed.parse_duration_s(value, marks)
    if term.name.endswith("params") or term.name == "steps":
        return typed.parse_count(value, marks)
    if isinstance(term.kind, inspect.IntType) or term.name == "zero":
        return typed.parse_whole(value, marks)
    if isinstance(term.kind, inspect.FloatType):
        return typed.parse_number(value, marks)
    if isinstance(value, list | tuple) and term.name in ("chunk_layers", "recompute_modules"):
        value = "+".join(map(str, value))
    if not isinstance(value, str) or not value:
        raise UsageError(f"{value!r} is not a name")
    if term.name in ("framework", "model", "mixer", "pipeline_schedule"):
        return value.lower().replace("_", "-")
    if term.name in ("chunk_layers", "recompute_modules"):
        return "+".join(value.lower().replace(",", " ").replace("+", " ").split())
    return str(value) if term.name in ("gpu", "unmodelled") else value.lower()


def facts_from(values: Mapping[str, object], origin: Origin = Origin.ASSUMED) -> Facts:
    """Facts from a user's names and values. Anything unknown or out of range is an error."""
    if not isinstance(values, Mapping):
        raise UsageError(f"{values!r} is not a mapping of facts; write it as {{'gpus': 64}}")
    named = {fact_name(spelling): value for spelling, value in values.items() if value is not None}
    return Facts().learn(origin, **{name: fact_value(name, value) for name, value in named.items()})


def facts_from_log(origin: Origin, **values: object) -> Facts:
    """Facts from a log. A value that is out of range, as in a torn line, stays unknown."""
    valid = {}
    for name, value in values.items():
        with contextlib.suppress(UsageError):
            valid[name] = _converted(terms()[name], value, Marks.POINT)
    return Facts().learn(origin, **valid)
