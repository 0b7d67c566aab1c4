"""Reading the values of one dimension: `auto`, one value, a list or a range."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from commtrace.hardware.catalog import Catalog
from commtrace.planning.space.candidate import LAYOUT, SCHEDULER, fleet_of
from commtrace.replay.schedulers import SCHEDULER_NAMES
from commtrace.runtime.errors import UsageError, one_of, unknown_name
from commtrace.runtime.values import Marks, plain
from commtrace.trace.vocabulary import fact_value, terms
from commtrace.training.names import check_name

AUTO = "auto"
_MAX_VALUES = 10_000
# 64..512, or 64..512:64
_RANGE = re.compile(r"(?P<min>[^:]*?)\.\.(?P<max>[^:]*)(?::(?P<step>.*))?")


def key_name(spelling: str) -> str:
    return "_".join(spelling.lower().replace("-", " ").split())


def dimension_name(spelling: str) -> str:
    name = key_name(spelling)
    known = [term.name for term in terms().values() if term.what_if and term.name != "dp"] + [SCHEDULER]
    if name == "dp":
        raise UsageError("dp follows from the other sizes, so it is no dimension; vary gpus, or exclude values of dp")
    if name not in known:
        raise UsageError(unknown_name("dimension", spelling, known))
    return name


def is_auto(choice: object) -> bool:
    return isinstance(choice, str) and choice.strip().lower() == AUTO


def values_of(name: str, choice: object, catalog: Catalog) -> list[Any]:
    """The values that `choice` lists, without repeats."""
    choice = plain(choice)
    if isinstance(choice, str) and _may_be_one_number(choice):
        raise UsageError(
            f"{name}: {choice} could be a list or one number; write numbers without commas, or end a list with one"
        )
    if isinstance(choice, Mapping):
        values = _range(name, choice)
    elif isinstance(choice, str) and "," in choice:
        values = values_of(name, [part for part in choice.split(",") if part.strip()], catalog)
    elif isinstance(choice, str) and (bounds := _RANGE.fullmatch(choice)):
        values = _range(name, {key: text for key, text in bounds.groupdict().items() if text is not None})
    elif isinstance(choice, Sequence) and not isinstance(choice, str):
        values = [value for part in choice for value in values_of(name, part, catalog)]
    elif str(choice).strip().lower() == "all" and name in ("gpu", SCHEDULER):
        values = list(catalog.gpus if name == "gpu" else SCHEDULER_NAMES)
    else:
        values = [value_of(name, choice, catalog)]
    if not values:
        raise UsageError(f"{name} has no values; list at least one, or write {AUTO}")
    return list(dict.fromkeys(values))


def _may_be_one_number(text: str) -> bool:
    """1,024 is no list, and 8,192 and 3,200 are rounder as numbers than as lists. 64,128 is not."""
    if not re.fullmatch(r"\s*\d{1,3},\d{3}\s*", text):
        return bool(re.search(r"\d,0\d\d", text))
    whole = int(text.replace(",", ""))
    odd_part = whole // (whole & -whole or 1)
    return ",0" in text or odd_part in (1, 3, 5) or (whole % 100 == 0 and whole < 20_000)


def value_of(name: str, value: object, catalog: Catalog, marks: Marks = Marks.TYPED) -> Any:
    if name == SCHEDULER:
        return one_of("scheduler", str(value), SCHEDULER_NAMES)
    typed = fact_value(name, value, marks)
    check_name(name, typed)
    if name == "gpu":
        fleet = fleet_of(typed)
        fleet = fleet._replace(shares=tuple(catalog.gpu(share).name for share in fleet.shares))
        return str(fleet) if len(fleet.types) > 1 else fleet.shares[0]
    return catalog.fabric(typed).name if name == "fabric" else typed


def _range(name: str, bounds: Mapping[str, object]) -> list[Any]:
    """Inclusive. Without a step, a layout's sizes count up by one and anything else doubles."""
    if not {"min", "max"} <= bounds.keys() <= {"min", "max", "step"}:
        raise UsageError(f"the range of {name} has the keys {', '.join(bounds)}; it takes min, max and perhaps step")
    if name == SCHEDULER or isinstance(low := fact_value(name, bounds["min"]), str | bool):
        raise UsageError(f"{name} has no order, so it takes no range; list its values")
    high, step = fact_value(name, bounds["max"]), fact_value(name, bounds["step"]) if "step" in bounds else None
    if low > high:
        raise UsageError(f"the range of {name} runs from {low:g} down to {high:g}; put the smaller first")
    if not step and name not in LAYOUT:
        return [*(low * 2**power for power in range(64) if low * 2**power < high), high]
    count = int((high - low) / (step or 1)) + 1
    if count > _MAX_VALUES:
        raise UsageError(f"the range of {name} has {count:,} values, and the most is {_MAX_VALUES:,}; add a :STEP")
    return [low + index * (step or 1) for index in range(count)]
