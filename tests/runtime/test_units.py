import pytest

from commtrace.runtime import units
from commtrace.runtime.errors import UsageError


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [("1024", 1024), ("64MiB", 64 * 2**20), ("64 mb", 64_000_000), ("1.5G", 3 * 2**29), ("1e6", 10**6), ("0B", 0)],
)
def test_sizes_keep_binary_and_decimal_units_apart(text, size_bytes):
    assert units.parse_size_bytes(text) == size_bytes


def test_counts_durations_and_fractions_take_their_units():
    assert units.parse_count("300B") == units.parse_count("300,000M") == 300 * 10**9
    assert units.parse_duration_s("2w") == units.parse_duration_s("14 days") == 14 * 24 * 3600
    assert units.parse_fraction("5%") == pytest.approx(0.05)


@pytest.mark.parametrize("text", ["", "-1", "12 parsecs", "1e999", "nan", "1,5GB"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(UsageError, match="is not a size"):
        units.parse_size_bytes(text)


def test_figures_read_in_their_natural_unit():
    assert units.format_bytes(3 * 2**19) == "1.5 MiB"
    assert units.format_seconds(0.00421) == "4.21 ms"
    assert units.format_bandwidth(235.26e9) == "235 GB/s"
    assert units.format_usd(1234.5) == "$1,234"
    assert units.format_usd(2.814e-5) == "$0.0000281"
    assert units.format_seconds(None) == "-"
