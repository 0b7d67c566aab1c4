"""The one reader of typed values, from a flag, a TOML file, a spreadsheet's cell or a call of the library."""

import enum
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from commtrace.runtime.errors import UsageError


class Marks(enum.Enum):
    """What is known of the decimal mark where a number was written."""

    TYPED = enum.auto()  # A point is decimal. A comma may be either.
    POINT = enum.auto()  # As in a file whose cells are parted by commas.
    UNKNOWN = enum.auto()  # As in one with semicolons: either mark may be either.


class AmbiguousNumber(UsageError):
    """Its message is complete, so a caller does not put its own in its place."""


_PLAIN = {"": 1.0}
# A bare K, M or G is binary, as in nccl-tests' flags.
_SIZE_UNITS = {"": 1.0, "b": 1.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_COUNT_UNITS = {"": 1.0, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
_TIME_UNITS = {"": 1.0, "us": 1e-6, "ms": 1e-3} | {
    spelling: seconds
    for word, seconds in {"second": 1.0, "minute": 60.0, "hour": 3600.0, "day": 86400.0, "week": 604800.0}.items()
    for spelling in (word[0], word[:3], word, word + "s")
}
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}

_QUANTITY = re.compile(r"\+?(?P<digits>[.,]?\d[\d.,_'\s]*?)(?P<exponent>e[+-]?\d+)?\s*(?P<unit>[a-z%]*)")
# 3.200 or 1,024
_ONE_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# 1,000,000 or 1.024,5 or 1 024
_GROUPED = re.compile(r"(?P<whole>[1-9]\d{0,2}(?P<mark>[.,'\s])\d{3}(?:(?P=mark)\d{3})*)(?:(?!(?P=mark))[.,](\d+))?")


def plain(value: object) -> Any:
    """NumPy's numbers and arrays as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def one_or_many(items: object) -> list[Any]:
    """A text is one item, and not its letters."""
    given = plain(items)
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def parse_path(value: str | os.PathLike[str]) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{value!r} is not a path")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path's raises on an unknown user)


def parse_truth(value: object) -> bool:
    if (truth := _TRUTH.get(str(plain(value)).strip().lower())) is None:
        raise UsageError(f"{value!r} is neither true nor false")
    return truth


def parse_number(value: object, marks: Marks = Marks.TYPED) -> float:
    return _quantity(value, _PLAIN, "a number", marks)


def parse_whole(value: object, marks: Marks = Marks.TYPED) -> int:
    return _whole(value, _PLAIN, "a whole number", marks)


def parse_count(value: object, marks: Marks = Marks.TYPED) -> int:
    return _whole(value, _COUNT_UNITS, "a count; write it as 7000000000, 7e9 or 7B", marks)


def parse_size_bytes(value: object, marks: Marks = Marks.TYPED) -> int:
    what = "a size; write bytes, or a unit as in 64MiB or 1.5GB"
    return round(_quantity(value, _SIZE_UNITS, what, marks, has_thousandths=False))


def parse_duration_s(value: object, marks: Marks = Marks.TYPED) -> float:
    return _quantity(value, _TIME_UNITS, "a duration; write seconds, or a unit as in 90min, 36h, 14d or 2w", marks)


def parse_fraction(value: object) -> float:
    return _quantity(value, {"": 1.0, "%": 0.01}, "a fraction; write it as 5% or 0.05", Marks.TYPED)


def parse_usd(value: object, has_thousandths: bool = False) -> float:
    """A price for an hour may have thousandths of a dollar. A budget has none."""
    amount = value.strip().removeprefix("$") if isinstance(value, str) else value
    what = "an amount; write dollars as in 2.50, 40k or 1.5M"
    return _quantity(amount, _COUNT_UNITS, what, Marks.TYPED, has_thousandths)


def _whole(value: object, units: Mapping[str, float], what: str, marks: Marks) -> int:
    number = _quantity(value, units, what, marks, has_thousandths=False)
    if not math.isclose(number, round(number), rel_tol=1e-12):
        raise UsageError(f"{value!r} is not {what}")
    return value if type(value) is int else round(number)


def _quantity(
    value: object, units: Mapping[str, float], what: str, marks: Marks, has_thousandths: bool = True
) -> float:
    given = plain(value)
    try:
        if type(given) in (int, float):
            number = float(given)
        elif (match := _QUANTITY.fullmatch(str(given).strip().lower())) and match["unit"] in units:
            digits = _with_decimal_point(match["digits"], marks, has_thousandths, scaled=units[match["unit"]] != 1)
            number = float(digits + (match["exponent"] or "")) * units[match["unit"]]
        else:
            number = math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise UsageError(f"{value!r} is not {what}")
    return number


def _with_decimal_point(digits: str, marks: Marks, has_thousandths: bool, scaled: bool) -> str:
    if _ONE_MARK.fullmatch(digits):
        grouped, decimal = re.sub("[.,]", "", digits), digits.replace(",", ".")
        if marks is Marks.UNKNOWN:
            reading = None if has_thousandths or scaled else grouped
        elif "," in digits:
            reading = None if has_thousandths and marks is Marks.TYPED else grouped
        else:
            reading = decimal if has_thousandths or scaled else None
        if reading is None:
            raise AmbiguousNumber(f"{digits} could be {float(decimal):g} or {grouped}; write the one that is meant")
        return reading
    if match := _GROUPED.fullmatch(digits):
        return f"{match['whole'].replace(match['mark'], '')}.{match[3] or ''}"
    return digits.replace(",", ".")


def parse_names(given: str | Sequence[str], what: str, known: Sequence[str]) -> list[str]:
    """`hang, Slow-Optimizer` is two of the `known` names."""
    words = ",".join([given] if isinstance(given, str) else given).lower().replace("-", "_").replace(",", " ").split()
    if stray := [word for word in words if word not in known]:
        raise UsageError(f"{stray[0]!r} is no {what}; choose from {', '.join(known)}")
    return words
