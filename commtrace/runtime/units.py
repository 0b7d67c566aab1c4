"""Quantities as people type and read them. Everything inside commtrace is in base units."""

import decimal
import math
import re

from commtrace.runtime.errors import UsageError

UNKNOWN = "-"
SECONDS_PER_HOUR = 3600.0
BYTES_PER_S_PER_GBPS = 1e9 / 8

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
# Commas only as in 1,000,000: elsewhere one may be a decimal point.
_QUANTITY = re.compile(r"\s*(\d{1,3}(?:,\d{3})+|\d[\d_]*\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([a-z%]*)\s*")


def _quantity(text: str, units: dict[str, float], what: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if match and match[2] in units and math.isfinite(value := float(re.sub("[_,]", "", match[1])) * units[match[2]]):
        return value
    raise UsageError(f"{text!r} is not {what}")


def parse_size_bytes(text: str) -> int:
    return round(_quantity(text, _SIZE_UNITS, "a size; write bytes, or a unit as in 64MiB or 1.5GB"))


def parse_count(text: str) -> int:
    return round(_quantity(text, _COUNT_UNITS, "a count; write it as 7000000000, 7e9 or 7B"))


def parse_duration_s(text: str) -> float:
    return _quantity(text, _TIME_UNITS, "a duration; write seconds, or a unit as in 90min, 36h, 14d or 2w")


def parse_fraction(text: str) -> float:
    return _quantity(text, {"": 1.0, "%": 0.01}, "a fraction; write it as 5% or 0.05")


def format_number(value: float | None) -> str:
    """Three significant digits, and never an exponent for everyday values."""
    if value is None:
        return UNKNOWN
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{decimal.Decimal(f'{value:.3g}'):f}" if abs(value) >= 1e-9 else f"{value:.3g}"


def _scaled(value: float | None, units: list[tuple[float, str]]) -> str:
    """`value` in the first of the descending `units` that it reaches."""
    if value is None:
        return UNKNOWN
    scale, unit = next((pair for pair in units if abs(value) >= pair[0]), units[-1])
    return f"{format_number(value / scale)} {unit}".rstrip()


def format_bytes(size_bytes: float | None) -> str:
    return _scaled(size_bytes, [(2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")])


def format_seconds(time_s: float | None) -> str:
    if time_s == 0:
        return "0 s"
    return _scaled(time_s, [(3600, "h"), (1, "s"), (1e-3, "ms"), (1e-6, "us")])


def format_duration(time_s: float | None) -> str:
    """The length of a job, where minutes read better than hundreds of seconds."""
    return _scaled(time_s, [(86400, "d"), (3600, "h"), (60, "min"), (1, "s")])


def format_bandwidth(bytes_per_s: float | None) -> str:
    return _scaled(bytes_per_s, [(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s"), (1, "B/s")])


def format_count(count: float | None) -> str:
    return _scaled(count, [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")])


def format_percent(fraction: float | None, signed: bool = False) -> str:
    if fraction is None:
        return UNKNOWN
    return f"{fraction:{'+' if signed else ''}.{1 if abs(fraction) < 0.0995 else 0}%}"


def format_usd(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    return f"${usd:,.2f}" if 0.1 <= usd < 1000 else f"${format_number(usd)}"
