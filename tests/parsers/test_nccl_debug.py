import json
import re

import pytest

from commtrace import api
from commtrace.parsers.formats import nccl_debug
from tests.parsers.nccl_lines import call, init, inspected, line

WORLD = [0, 1, 2, 3]


def table(parsed):
    return sorted((row.group, row.group_size, row.op, row.size_bytes, row.calls, row.algorithm) for row in parsed.rows)


def members(trace):
    return sorted(trace.groups["ranks"].to_list())


def test_a_whole_log_gives_groups_calls_algorithms_and_transports(samples):
    parsed = api.parse(samples / "nccl/synthetic_nccl_debug.log", assume={"tp": 2})
    assert table(parsed) == [
        ("dp", 4, "all_gather", 2**27, 2, "ring/simple"),
        ("dp", 4, "reduce_scatter", 2**27, 2, "ring/simple"),
        ("tp", 2, "all_reduce", 2**23, 4, "ring/simple"),
        ("world", 8, "all_reduce", 4, 2, "tree/ll"),
    ]
    assert all(row.members_seen == row.group_size for row in parsed.rows)
    assert parsed.run.items() >= {"gpus": 8, "gpus_per_node": 4, "fabric": "infiniband"}.items()
    ranks = parsed.trace.ranks.select("host", "transport", "gpu_direct", "recorded")
    assert [ranks.row(rank) for rank in (0, 7)] == [("n1", "IB", None, True), ("n2", "IB", True, True)]


def test_identical_lines_are_separate_calls(write):
    parsed = api.parse(write(call([0], count=1024, size=2) * 2))
    assert table(parsed) == [("world", 2, "all_reduce", 4096, 2, None)]
    assert parsed.trace.events.select("peer", "duration_ns").rows() == [(None, None)] * 2


def test_members_share_one_call_of_the_whole_buffer(write):
    gather = call([0, 1], "AllGather", op_count="1f", per_node=1).replace("datatype 7", "datatype 9")
    parsed = api.parse(write(init([0, 1], per_node=1) + gather))
    assert table(parsed) == [("world", 2, "all_gather", 4000, 1, None)]
    assert parsed.trace.events.select("call", "sequence").unique().rows() == [(0, 31)]
    assert parsed.trace.ranks["host"].to_list() == ["n0", "n1"]


def test_a_group_of_one_from_a_patched_build_sends_nothing(write):
    parsed = api.parse(write(call([0], "[2] AllReduce", count=10**6, op_count="e")))
    assert table(parsed) == [("world", 1, "all_reduce", 4_000_000, 1, None)]
    assert not parsed.rows[0].busbw_bytes_per_s


def test_splits_are_told_apart_by_parent_count_and_colour(write):
    splits = [([0, 1], 1, 0), ([2, 3], 1, 1), ([0, 2], 2, 0), ([1, 3], 2, 1)]
    lines = [init(ranks, f"0xb{n}", f"parent 0xa splitCount {n} color {color} key 0") for ranks, n, color in splits]
    trace = api.load(write(init(WORLD) + "".join(lines)))
    assert members(trace) == [[0, 1], WORLD, [0, 2], [1, 3], [2, 3]]
    assert not trace.warnings


def test_without_ids_members_are_guessed_and_marked(write):
    trace = api.load(write(init([0, 2], "0xb", "") + init([1, 3], "0xb", "") + init(WORLD, label="")))
    assert members(trace) == [WORLD, [0, 2], [1, 3]]
    assert trace.groups.filter(size=2)["origin"].to_list() == ["assumed"] * 2


def test_start_and_complete_are_one_member_and_a_pointer_may_be_reused(write):
    first = init(WORLD).replace("COMPLETE", "START") + init(WORLD) + call(WORLD)
    parsed = api.parse(write(first + init([0, 1], label="commId 0x88") + call([0, 1], count=5)))
    assert table(parsed) == [("stride-1", 2, "all_reduce", 20, 1, None), ("world", 4, "all_reduce", 4000, 1, None)]
    assert parsed.trace.groups.height == 2


def test_a_send_meets_its_receive_by_global_rank(write):
    pair = init([1, 3], "0xb", "commId 0x88")
    transfers = call([1], "Send", comm="0xb", size=2, root=1) * 2 + call([3], "Recv", comm="0xb", size=2, root=0) * 2
    events = api.load(write(init(WORLD) + pair + transfers)).events
    assert events.select("rank", "peer", "call").rows() == [(1, 3, 0), (1, 3, 1), (3, 1, 0), (3, 1, 1)]


@pytest.mark.parametrize(
    "choice",
    [
        "16000 Bytes -> Algo 1 proto 2 time 21.5",
        "AllGather: 16000 Bytes -> Algo 1 proto 2 time 21.5",
        "AllGather: 4000 Bytes -> Algo RING proto SIMPLE channel{Lo..Hi}={0..15}",
    ],
)
@pytest.mark.parametrize("calls", [call(WORLD, "AllGather"), ""])
def test_tuning_lines_of_every_version_find_their_call(write, choice, calls):
    (row,) = api.parse(write(init(WORLD) + calls + line(0, choice))).rows
    assert (row.size_bytes, row.calls, row.group_size, row.algorithm) == (16000, 1, 4, "ring/simple")


def test_rccl_gives_global_ranks_without_init_lines(write):
    text = call([0], size=2).replace(" count", " acc (nil) count").replace("0x1\n", "0x1 task 0 globalrank 5\n")
    trace = api.load(write("RCCL version 2.20.5+hip6.2\n" + text))
    assert (trace.facts.backend, trace.events["rank"][0], trace.events["size_bytes"][0]) == ("rccl", 5, 4000)


def test_glued_lines_and_timestamps_give_the_clean_result(write):
    clean = init(WORLD) + call(WORLD) + call(WORLD, "Broadcast")
    expected = api.parse(write(clean, "clean.log"))
    lines = clean.splitlines(keepends=True)
    glued = "".join(text.rstrip() if n % 3 == 0 else text for n, text in enumerate(lines))
    for text in (glued, "".join(f"[2025-01-01 10:00:{n:02}] {text}" for n, text in enumerate(lines))):
        parsed = api.parse(write(text))
        assert (table(parsed), parsed.run) == (table(expected), expected.run)
        assert parsed.trace.ranks.equals(expected.trace.ranks)


def test_one_file_per_process_gives_the_same_run(write):
    lines = (init(WORLD) + call(WORLD)).splitlines(keepends=True)
    parsed = api.parse([write("".join(lines[rank::4]), f"nccl.{rank}") for rank in reversed(WORLD)])
    assert (table(parsed), parsed.trace.warnings) == ([("world", 4, "all_reduce", 4000, 1, None)], ())


def test_the_path_for_large_logs_gives_the_same_events(samples, write, monkeypatch):
    lines = (samples / "nccl/synthetic_nccl_debug.log").read_text().splitlines(keepends=True)
    path = write("".join(("", " 3: ", "\x1b[0m", "50%\r")[n % 4] + text for n, text in enumerate(lines)))
    expected = api.load(samples / "nccl/synthetic_nccl_debug.log").events
    monkeypatch.setattr("commtrace.parsers.io.log_batches.SIFT_FROM_BYTES", 0)
    monkeypatch.setattr("commtrace.parsers.io.logs.log_formats", lambda: [nccl_debug.FORMAT])
    assert api.load(path).events.equals(expected)


def test_a_restart_is_a_launch_of_its_own(write):
    path = write(init(WORLD) + call(WORLD) + init(WORLD, label="commId 0x99", pid=200) + call(WORLD, pid=200) * 3)
    last, first = api.load(path), api.load(path, run=1)
    assert (last.facts.gpus, last.events.height, first.events.height) == (4, 12, 4)
    assert "2 runs" in last.warnings[0]


def test_sockets_count_only_between_nodes(write):
    loaded = [line(rank, "Using network " + ("Socket" if rank > 1 else "IB")) for rank in WORLD]
    assert api.load(write("".join(loaded) + init(WORLD))).ranks["transport"].to_list() == [
        "IB",
        "IB",
        "Socket",
        "Socket",
    ]
    assert api.load(write(line(0, "Using network Socket") + init([0, 1]))).ranks["transport"].to_list() == [None] * 2


def test_some_ranks_of_a_job_do_not_claim_to_be_all(write):
    trace = api.load(write("".join(init(WORLD).splitlines(keepends=True)[2:]) + call([2, 3], size=4)))
    assert (trace.facts.gpus, trace.facts.origins["gpus"], trace.facts.gpus_per_node) == (4, "derived", None)
    assert trace.ranks.filter("recorded")["rank"].to_list() == [2, 3]


def test_too_many_ranks_are_refused(cli, write):
    assert "past the limit" in cli.error("parse", write(call([0], size=9_999_999)))


def test_inspector_warns_of_dropped_records(write):
    parsed = api.parse(write(inspected(10) + inspected(14) * 2))
    assert [(row.calls, row.busbw_bytes_per_s) for row in parsed.rows] == [(2, pytest.approx(10e9))]
    assert "3 of 5 sequence numbers are missing" in parsed.trace.warnings[0]


@pytest.mark.parametrize("numbers", [(0, 1, 2, 3), (0, 0, 1, 1)])
def test_inspector_may_count_operations_together_or_apart(write, numbers):
    text = "".join(map(inspected, numbers, ["AllReduce", "AllGather"] * 2))
    assert not api.load(write(text)).warnings


def test_inspector_takes_the_shortest_member_and_skips_a_torn_line(write):
    both = [inspected(0, "AllGather", rank, time_us=100 + 50 * rank, metadata={"pid": rank}) for rank in (0, 1)]
    (row,) = api.parse(write("".join(both) + inspected(1)[:-4])).rows
    assert (row.size_bytes, row.mean_s, row.wait_s, row.lower_bound) == (2_000_000, 100e-6, 25e-6, False)


def test_inspector_records_may_be_pretty_printed(write):
    records = [inspected(0), inspected(1, "AllGather")]
    pretty = api.parse(write("".join(json.dumps(json.loads(text), indent=2) + "\n" for text in records), "pretty.log"))
    assert len(pretty.rows) == 2
    assert pretty.rows == api.parse(write("".join(records))).rows


def test_whole_jobs_on_other_hosts_are_not_joined(cli, write):
    one = init(WORLD) + call(WORLD)
    other = re.sub(r"(?m)^(?=\w)", "other-", one).replace("commId 0x", "commId 0x9")
    assert "2 jobs" in cli.error("parse", write(one, "a.log"), write(other, "b.log"))


def test_one_nodes_lines_do_not_give_the_jobs_size(write):
    line = "n1:10{0}:10{0} [{0}] NCCL INFO comm 0x{1}{0} rank {2} nranks {3} cudaDev {0} busId {0}a000 commId {4}"
    own = [line.format(n, "a", n, 8, "0x77") for n in range(8)]
    across = [line.format(n, "b", 0, 4, f"0x8{n}") for n in range(8)]
    logs = ("".join(f"{text} - Init COMPLETE\n" for text in lines) for lines in (own, own + across))
    assert [api.parse(write(text)).run.get("gpus") for text in logs] == [8, None]
