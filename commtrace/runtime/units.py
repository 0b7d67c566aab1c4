"""Quantities as people read them. Everything inside commtrace is in base units."""

import decimal

UNKNOWN = "-"
SECONDS_PER_HOUR = 3600.0
BYTES_PER_S_PER_GBPS = 1e9 / 8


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


def format_calls(calls: float | None) -> str:
    """A mean over steps, of which the last may be cut short."""
    return format_number(round(calls) if calls and abs(calls - round(calls)) < 0.02 * calls else calls)


def format_bytes(size_bytes: float | None) -> str:
    size_bytes = size_bytes and round(size_bytes)
    return _scaled(size_bytes, [(2**40, "TiB"), (2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")])


def format_seconds(time_s: float | None) -> str:
    if time_s == 0:
        return "0 s"
    return _scaled(time_s, [(3600, "h"), (1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")])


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
    return f"{fraction:{'+' if signed else ''}z.{1 if abs(fraction) < 0.0995 else 0}%}"


def format_usd(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    return f"${usd:,.2f}" if 0.1 <= usd < 1000 else f"${format_number(usd)}"
