import polars as pl
import pytest

from commtrace.trace.calls import collectives
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, bus_factor, op_from_name
from commtrace.trace.steps import step_stats

MS = 1_000_000


def trace_of(group_size=4, **columns):
    groups = pl.DataFrame({"group": [0, 1], "name": "dp", "size": group_size})
    events = pl.DataFrame({"op": "all_reduce", "size_bytes": 10**9, "group": 0, "rank": 0} | columns)
    return Trace.of(events=events, groups=groups)


def test_the_shortest_member_gives_the_transfer_and_the_rest_is_waiting():
    (row,) = collectives(trace_of(rank=[0, 1, 2, 3], call=7, duration_ns=[300 * MS, 100 * MS, 200 * MS, 200 * MS]))
    assert (row.calls, row.members_seen, row.lower_bound) == (1, 4, False)
    assert (row.total_s, row.wait_s) == pytest.approx((0.1, (0.2 + 0 + 0.1 + 0.1) / 4))
    assert (row.algbw_bytes_per_s, row.busbw_bytes_per_s) == pytest.approx((10e9, 10e9 * 2 * 3 / 4))


def test_one_recorded_member_gives_only_a_lower_bound():
    (row,) = collectives(trace_of(duration_ns=[100 * MS]))
    assert (row.lower_bound, row.wait_s) == (True, None)


def test_calls_are_those_of_the_busiest_rank_and_not_summed_over_groups():
    (row,) = collectives(trace_of(rank=[0, 0, 0, 1, 1], group=[0, 0, 0, 1, 1]))
    assert (row.calls, row.total_s, row.busbw_bytes_per_s) == (3, None, None)


def test_rolled_up_rows_weigh_in_the_spread():
    (row,) = collectives(trace_of(calls=[98, 2], duration_ns=[10 * MS, 60 * MS]))
    assert (row.mean_s, row.median_s, row.std_s, row.p99_s) == pytest.approx((0.011, 0.010, 0.007, 0.060))


def test_a_summary_row_has_a_mean_but_no_spread():
    (row,) = collectives(trace_of(calls=[10], duration_ns=[10 * MS], timing="mean"))
    assert (row.total_s, row.std_s, row.p99_s) == (pytest.approx(0.1), None, None)


def test_time_to_enqueue_gives_no_bandwidth():
    (row,) = collectives(trace_of(duration_ns=[1000], timing="enqueue"))
    assert (row.enqueue_only, row.algbw_bytes_per_s) == (True, None)


@pytest.mark.parametrize(("op", "factor"), [("all_reduce", 1.75), ("all_gather", 0.875), ("broadcast", 1), ("send", 1)])
def test_bus_factors_are_those_of_nccl_tests(op, factor):
    (row,) = collectives(trace_of(group_size=8, op=op, duration_ns=[1000 * MS]))
    assert row.busbw_bytes_per_s == factor * 1e9
    assert (bus_factor(Op(op), 8), bus_factor(Op(op), 1)) == (factor, 0)


@pytest.mark.parametrize(
    ("name", "op"),
    [("_reduce_scatter_base", "reduce_scatter"), ("AlltoAll", "all_to_all"), ("irecv", "recv"), ("PutSignal", "other")],
)
def test_every_tools_spelling_names_the_operation(name, op):
    assert op_from_name(name) == op


def test_the_steady_step_leaves_out_the_warm_up_and_keeps_stalls_apart():
    durations_ns = [seconds * 1000 * MS for seconds in (30, 1, 1, 1, 5)]
    steps = pl.DataFrame({"step": range(5), "duration_ns": durations_ns, "warmup": [True] + [False] * 4})
    stats = step_stats(Trace.of(steps=steps))
    assert (stats.count, stats.median_s, stats.mean_s, stats.stall_s) == (5, 1, 2, 1)
