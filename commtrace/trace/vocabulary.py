"""Reading facts that a person typed, or that a log states, and checking each against its range."""

import contextlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import inspect

from commtrace.runtime.errors import UsageError, unknown_name
from commtrace.runtime.units import parse_count, parse_duration_s, parse_size_bytes
from commtrace.trace.facts import FACT_NAMES, Facts, Origin

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Term(NamedTuple):
    name: str
    description: str
    what_if: bool
    annotation: Any

    @property
    def kind(self) -> inspect.Type:
        union = inspect.type_info(self.annotation)
        assert isinstance(union, inspect.UnionType)
        return union.types[0]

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
        return "a number above 0" if isinstance(kind, inspect.FloatType) else "a name"


@cache
def terms() -> dict[str, Term]:
    hints = {name: get_args(Facts.__annotations__[name]) for name in FACT_NAMES}
    return {name: Term(name, meta.description, meta.extra["what_if"], hint) for name, (hint, meta) in hints.items()}


def fact_name(spelling: str) -> str:
    name = spelling.strip().lower().lstrip("-").replace("-", "_").replace(" ", "_")
    if name not in FACT_NAMES:
        raise UsageError(unknown_name("fact", spelling, FACT_NAMES))
    return name


def fact_value(name: str, value: object) -> Any:
    """`value` as the fact's own type. Text may carry a unit: `7B`, `64MiB`, `1.5s`."""
    term = terms()[name]
    try:
        typed = _from_text(term, value.strip().strip("\"'")) if isinstance(value, str) else value
        if isinstance(typed, float) and typed.is_integer() and not isinstance(term.kind, inspect.FloatType):
            typed = int(typed)
        return msgspec.convert(typed, term.annotation)
    except (msgspec.ValidationError, UsageError, ValueError, KeyError) as error:
        raise UsageError(f"{name} must be {term.expected}, not {value!r}") from error


def _from_text(term: Term, text: str) -> object:
    if not text:
        raise ValueError(text)
    if isinstance(term.kind, inspect.BoolType):
        return _TRUTH[text.lower()]
    if term.name.endswith("_bytes"):
        return parse_size_bytes(text)
    if term.name.endswith("_s"):
        return parse_duration_s(text)
    if term.name in ("params", "steps"):
        return parse_count(text)
    if isinstance(term.kind, inspect.IntType | inspect.FloatType) or term.name == "zero":
        return float(text)
    if term.name == "framework":
        return text.lower().replace("_", "-")
    return text if term.name == "gpu" else text.lower()


def facts_from(values: Mapping[str, object], origin: Origin = Origin.ASSUMED) -> Facts:
    """Facts from a user's names and values. Anything unknown or out of range is an error."""
    named = {fact_name(spelling): value for spelling, value in values.items() if value is not None}
    return Facts().learn(origin, **{name: fact_value(name, value) for name, value in named.items()})


def facts_from_log(origin: Origin, **values: object) -> Facts:
    """Facts from a log. A value that is out of range, as in a torn line, stays unknown."""
    valid = {}
    for name, value in values.items():
        with contextlib.suppress(UsageError):
            valid[name] = fact_value(name, value)
    return Facts().learn(origin, **valid)
