import pytest

from commtrace import api

P = "n1:100:100 [0] NCCL INFO"
MODERN = "#       size         count      type   redop    root" + "     time   algbw   busbw #wrong" * 2


def devices(hosts, per_host, group=lambda rank: 0):
    return "".join(
        f"#  Rank {rank:2} Group  {group(rank)} Pid {100 + rank} on n{rank // per_host} device  {rank % per_host} "
        "[0x1a] NVIDIA H100 80GB HBM3\n"
        for rank in range(hosts * per_host)
    )


def row(middle, busbw, count=250_000_000, in_place="0"):
    """A gigabyte in a tenth of a second."""
    return f"  1000000000 {count} float {middle}   100000   10.00 {busbw}   0   100000   10.00 {busbw}   {in_place}\n"


def only(parsed):
    (collective,) = parsed.rows
    return collective


def test_each_named_test_gives_its_out_of_place_times(samples):
    parsed = api.parse(samples / "nccl/synthetic_nccl_tests.log")
    assert parsed.run == {"gpu": "h100-sxm", "gpus": 8, "gpus_per_node": 4, "backend": "nccl"}
    largest = {one.op: one for one in parsed.rows if one.size_bytes == 2**30}
    assert largest["all_reduce"].mean_s == pytest.approx(30e-6 + 2**30 * 1.75 / 40e9, rel=1e-5)
    assert largest["all_gather"].busbw_bytes_per_s == pytest.approx(40e9, rel=2e-3)
    assert len(parsed.rows) == 22
    assert not any(one.lower_bound for one in parsed.rows)


def test_a_row_torn_by_tuning_lines_joins_up(write):
    tuning = f"{P} 1048576 Bytes -> Algo 0 proto 1 time 30.000000"
    parsed = api.parse(
        write(
            f"     1048576        262144     float     sum      -1{tuning}\n"
            f"    100.0   10.49   18.35      0{tuning}\n"
            "     99.0   10.59   18.54      0\n"
        )
    )
    one = only(parsed)
    assert (one.op, one.calls, one.group_size, one.mean_s, one.algorithm) == ("all_reduce", 1, 8, 100e-6, "tree/ll128")
    assert parsed.trace.ranks["host"].to_list() == ["n1"]
    assert not parsed.trace.warnings


def test_a_host_that_starts_with_digits_is_not_read_as_errors(write):
    debug = "38dc:100:100 [0] NCCL INFO Connected all rings"
    pieces = f"1000000000 250000000 float sum -1{debug}\n 100000 10.00 10.00 0{debug}\n 100000 10.00 10.00 0\n"
    parsed = api.parse(write(devices(1, 2).replace("n0", "38dc") + pieces))
    assert (only(parsed).op, parsed.trace.warnings) == ("all_reduce", ())


def test_busbw_above_the_link_speed_is_kept(write):
    one = only(api.parse(write(row("sum -1", "18.75"))))
    assert (one.group_size, one.algbw_bytes_per_s, one.busbw_bytes_per_s) == (16, 10e9, 18.75e9)


@pytest.mark.parametrize(
    ("op", "columns", "line"),
    [
        ("all_reduce", "redop", row("sum", "17.50")),
        ("reduce", "redop root", row("sum 0", "10.00")),
        ("broadcast", "root", row("0", "10.00")),
        ("send_recv", "", row("", "10.00")),
        ("all_gather", "", row("", "8.75", 31_250_000).replace("   0", " N/A")),
        ("all_to_all", "redop", row("", "8.75", 31_250_000).replace("   0", " N/A")),
        ("reduce_scatter", "redop root", row("sum -1", "8.75", 31_250_000)),
        ("all_gather", "redop root", row("none -1", "8.75", 31_250_000)),
        ("all_to_all", "redop root", row("none -1", "8.75", 31_250_000, in_place="N/A")),
        ("send_recv", "redop root", row("sum -1", "10.00", in_place="N/A")),
    ],
)
def test_an_unnamed_test_is_told_by_its_columns_and_not_its_file(write, op, columns, line):
    header = f"# size count type {columns} time algbw busbw error time algbw busbw error\n"
    parsed = api.parse(write(devices(1, 8) + header + line, "scatter.log"))
    assert (only(parsed).op, only(parsed).group_size, parsed.trace.warnings) == (op, 8, ())


def test_the_file_name_breaks_a_tie_and_says_so(write):
    parsed = api.parse(write(devices(1, 8) + row("none 0", "8.75", 31_250_000), "scatter_perf.log"))
    assert only(parsed).op == "scatter"
    assert "from the file's name" in parsed.trace.warnings[0]


def test_each_file_keeps_its_ranks_and_nodes(write):
    files = [write(devices(*shape) + row("sum -1", "15.00"), f"{n}.log") for n, shape in enumerate([(1, 4), (2, 2)])]
    parsed = api.parse(files)
    assert parsed.trace.groups["ranks"].to_list() == [[0, 1, 2, 3], [0, 1, 4, 5]]
    assert [one.group for one in parsed.rows] == ["world", "world on 2 nodes"]


def test_a_split_test_has_the_size_of_one_group(write):
    trace = api.load(write(devices(2, 4, group=lambda rank: rank % 4) + row("sum -1", "10.00")))
    assert trace.groups.select("size", "ranks").rows() == [(2, [0, 4])]
    assert trace.facts.gpus == 8


def test_elided_rank_lines_do_not_shrink_the_group(write):
    assert only(api.parse(write(devices(1, 2) + "# ...\n" + row("sum -1", "18.75")))).group_size == 16


@pytest.mark.parametrize(
    "line",
    [
        "1000000000 250000000 float sum -1 1.0e+05 10.00 17.50 0\n",
        "1000000000 250000000 float sum -1 100000 10.00 17.50 0 99000 101000 100900 0.5 100000 10.00 17.50 0 1 2 3 4\n",
        "1000000000 250000000 float sum -1 100000 10.00 17.50 0 100000 10.00 17.50 0 2025-01-01 10:00:00\n",
        "[0] 1000000000 250000000 float sum -1[0]  100000 10.00 17.50 0[0]  100000 10.00 17.50 0\n",
    ],
)
def test_further_or_fewer_columns_change_nothing(write, line):
    assert only(api.parse(write(devices(1, 8) + line))).busbw_bytes_per_s == 17.5e9


def test_wrong_results_cut_rows_and_host_times_are_named(write):
    text = devices(1, 8) + MODERN.replace("   time", "cputime") + "\n" + row("sum -1", "17.50", in_place="7")
    parsed = api.parse(write(text + "2000000000 500000000 float sum -1\n"))
    assert only(parsed).busbw_bytes_per_s is None
    assert all(words in " ".join(parsed.trace.warnings) for words in ("left out 1 row", "wrong results", "without -C"))


def test_amd_gpus_mean_rccl(write):
    text = devices(1, 8).replace("NVIDIA H100 80GB HBM3", "AMD Instinct MI300X") + row("sum -1", "17.50")
    assert api.load(write(text)).facts.backend == "rccl"
