import polars as pl
import pytest

from commtrace import api
from commtrace.trace.model import Trace
from tests.analysis.runs import MIB, MS, facts, finding, group_table, kinds, lockstep, logged


def benchmark(size_bytes, time_s, ranks=8, **known):
    row = {"rank": 0, "op": "all_reduce", "group": 0, "size_bytes": size_bytes, "timing": "benchmark"}
    events = pl.DataFrame([row | {"duration_ns": round(time_s * 1e9)}])
    known = facts(gpu="a100-sxm-80gb", gpus=ranks, **known)
    return Trace.of(known, events=events, groups=group_table(("world", range(ranks))))


@pytest.mark.parametrize(
    ("size_bytes", "time_s", "verdict"),
    [(10**9, 0.0078, "healthy"), (1024, 4e-5, "latency-bound"), (10**9, 0.04, "degraded"), (10**9, 0.001, "too fast")],
)
def test_each_verdict(size_bytes, time_s, verdict):
    diagnosis = api.analyze(benchmark(size_bytes, time_s))
    (row,) = diagnosis.bandwidth.rows
    assert row.busbw_bytes_per_s == pytest.approx(size_bytes * 1.75 / time_s)
    assert row.verdict == verdict
    assert kinds(diagnosis) == ["degraded_link"] * (verdict == "degraded")


def test_a_busbw_above_line_rate_is_explained():
    (row,) = api.analyze(benchmark(10**9, 0.1, ranks=16, node_gbps=100.0)).bandwidth.rows
    assert (row.busbw_bytes_per_s, row.verdict) == (pytest.approx(18.75e9), "healthy")
    assert "line rate of 12.5 GB/s" in row.note


def test_a_verdict_against_a_default_network_says_so_and_a_cluster_file_settles_it(write):
    slow = benchmark(10**9, 0.1, ranks=16)
    assert "default" in finding(api.analyze(slow), "degraded_link").message
    cluster = write('gpu = "a100-sxm-80gb"\nnode_gbps = 100\n[calibration]\nnetwork_bandwidth = 1.01\n', "cluster.toml")
    calibrated = api.analyze(slow, cluster=cluster)
    assert kinds(calibrated) == []
    assert calibrated.bandwidth.rows[0].reference == "calibrated"


def test_one_ranks_slow_calls_are_no_evidence_and_the_tail_is_the_slowest_percent():
    trace = logged(call_ms=20, gpu="h100-sxm")
    slowed = pl.when(pl.int_range(pl.len()) < 3).then(40 * MS).otherwise("duration_ns")
    diagnosis = api.analyze(trace.replace(events=trace.events.with_columns(duration_ns=slowed)))
    (row,) = diagnosis.bandwidth.rows
    assert (row.verdict, row.lower_bound) == ("inconclusive", True)
    assert row.tail_busbw_bytes_per_s == pytest.approx(64 * MIB * 1.75 / 0.04)
    assert "degraded_link" not in kinds(diagnosis)


@pytest.mark.parametrize("slow_ms", [10, 30])
def test_a_group_slower_than_its_peers_is_found_on_unknown_hardware(slow_ms):
    trace = lockstep(groups=[[0, 1], [2, 3]], transfer_ms=lambda group: slow_ms if group else 10)
    messages = [each.message for each in api.analyze(trace).findings if each.kind == "degraded_link"]
    assert messages == ["The dp group of ranks 2 and 3 transfers slower than its peers."] * (slow_ms > 10)


def test_very_many_sizes_share_rows():
    trace = logged(calls=100)
    sizes = MIB + 4096 * pl.int_range(pl.len())
    rows = api.analyze(trace.replace(events=trace.events.with_columns(size_bytes=sizes))).bandwidth.rows
    assert len(rows) < 20
    assert sum(row.calls for row in rows) == 1200


@pytest.mark.parametrize(("quickest_ms", "verdict"), [(0.4, "healthy"), (0.9, "inconclusive")])
def test_only_calls_near_the_expected_time_prove_a_link(quickest_ms, verdict):
    trace = logged(call_ms=20, gpu="h100-sxm")
    times_ns = pl.when(pl.int_range(pl.len()) % 4 == 0).then(round(quickest_ms * MS)).otherwise("duration_ns")
    (row,) = api.analyze(trace.replace(events=trace.events.with_columns(duration_ns=times_ns))).bandwidth.rows
    assert row.verdict == verdict
