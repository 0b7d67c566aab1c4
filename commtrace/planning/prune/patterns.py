"""The user's patterns of candidates to leave out, such as `tp=8,pp>1`."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from commtrace.hardware.catalog import Catalog
from commtrace.planning.space.candidate import Candidate, dp_of, fleet_of
from commtrace.planning.space.choices import dimension_name, value_of
from commtrace.runtime.errors import UsageError

# pp>=4
_PART = re.compile(r"\s*([\w-]+)\s*(<=|>=|!=|==?|<|>)\s*(\S+)\s*")
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class _Part(NamedTuple):
    name: str
    test: str
    wanted: Any  # None stands for `*`: in use.

    def holds(self, values: Candidate) -> bool:
        value = dp_of(values) if self.name == "dp" else values.get(self.name)
        if self.wanted is None:
            in_use = bool(value) if self.name == "zero" or isinstance(value, bool) else value not in (None, 1, "none")
            return in_use == (self.test != "!=")
        if self.name == "gpu":
            return (self.wanted in (value, *fleet_of(values["gpu"]).types)) == (self.test != "!=")
        return self.test == "!=" if value is None else bool(_TESTS[self.test](value, self.wanted))


class Pattern(NamedTuple):
    text: str
    parts: tuple[_Part, ...]

    @property
    def reads(self) -> frozenset[str]:
        names = {part.name for part in self.parts}
        return frozenset(names | ({"gpus", "tp", "cp", "pp"} if "dp" in names else set()))

    def matches(self, values: Candidate) -> bool:
        return all(part.holds(values) for part in self.parts)


def pattern_of(text: str, catalog: Catalog) -> Pattern:
    try:
        return Pattern(text, tuple(_part(part, catalog) for part in text.split(",")))
    except UsageError as error:
        raise UsageError(f"the pattern {text!r}: {error}") from error


def _part(text: str, catalog: Catalog) -> _Part:
    if not (match := _PART.fullmatch(text)):
        raise UsageError("write comparisons joined by commas, as in tp=8,pp>1 or zero=*")
    name = "dp" if match[1].lower() == "dp" else dimension_name(match[1])
    wanted = None if match[3] == "*" else value_of(name, match[3], catalog)
    if match[2][0] in "<>" and (wanted is None or isinstance(wanted, str | bool)):
        raise UsageError(f"{name} has no order here; compare it with = or !=")
    return _Part(name, match[2], wanted)
