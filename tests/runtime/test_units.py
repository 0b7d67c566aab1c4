from commtrace.runtime import units


def test_figures_read_in_their_natural_unit():
    assert units.format_bytes(3 * 2**19) == "1.5 MiB"
    assert units.format_seconds(0.00421) == "4.21 ms"
    assert units.format_bandwidth(235.26e9) == "235 GB/s"
    assert units.format_usd(1234.5) == "$1,234"
    assert units.format_usd(2.814e-5) == "$0.0000281"
    assert units.format_seconds(None) == "-"
