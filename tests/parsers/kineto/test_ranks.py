import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.parsers.formats.kineto.roles import guessed_role
from commtrace.parsers.ranks.roles import described_role
from tests.parsers.kineto.traces import Rank, comm, has_circle, load

ENDS = [1000, 2700, 3100, 5900, 6400, 9000]


def ends_by_call(trace):
    end_us = (pl.col("start_ns") + pl.col("duration_ns")) // 1000
    return sorted(comm(trace).drop_nulls("call").group_by("call").agg(end_us).get_column("start_ns").to_list())


def reducing(rank, ends, skew=0, **header):
    trace = Rank(rank, skew=skew, **header)
    for end in ends:
        trace.collective(end - 300, end - 100 - 100 * rank, end)
    return trace


@pytest.mark.parametrize("hosts", [("a", "b"), ("a", "a")])
def test_clocks_are_aligned_by_the_ends_of_collectives(tmp_path, hosts):
    ranks = [reducing(rank, ENDS, skew=rank * 7_000_000, host_name=hosts[rank]) for rank in (0, 1)]
    for rank in ranks:
        rank.step(1, 0, 10_000)
    trace = load(tmp_path, *ranks)
    assert ends_by_call(trace) == [[end, end] for end in ENDS]
    assert trace.steps["start_ns"].to_list() == [0, 0]
    (row,) = api.parse(trace).rows
    assert (row.calls, row.mean_s, row.lower_bound) == (6, pytest.approx(100e-6), False)


def test_ranks_that_no_call_links_keep_a_clock_of_their_own(tmp_path):
    ranks = [Rank(rank, world_size=4, skew=skew) for rank, skew in enumerate([0, 900, 5000, 7000])]
    for number, rank in enumerate(ranks):
        pair = {"Process Group Name": str(number // 2), "Process Group Ranks": str([number & 2, number | 1])}
        rank.collective(0, 10, 50, **pair, **{"Group size": 2})
    assert ends_by_call(load(tmp_path, *ranks)) == [[50, 50], [5050, 5050]]


def test_recordings_without_steps_that_begin_at_different_calls_are_matched_by_rhythm(tmp_path):
    trace = load(tmp_path, reducing(0, ENDS[:-1]), reducing(1, ENDS[1:], skew=1500))
    assert ends_by_call(trace) == [[end, end] for end in ENDS[1:-1]]


def test_a_dropped_event_does_not_shift_the_calls_after_it(tmp_path):
    ends = [10 * end for end in ENDS]
    ranks = reducing(0, ends), reducing(1, ends[:3] + ends[4:])
    for rank in ranks:
        rank.step(1, 0, 100_000)
    assert ends_by_call(load(tmp_path, *ranks)) == [[end, end] for end in ends[:3] + ends[4:]]


def test_sequence_numbers_decide_where_the_trace_has_them(tmp_path):
    ranks = Rank(0), Rank(1, skew=1000)
    for rank, sequences in zip(ranks, ([4, 5, 6], [5, 6, 7]), strict=True):
        for sequence in sequences:
            rank.collective(1000 * sequence, 1000 * sequence + 10, 1000 * sequence + 50, Seq=sequence)
    assert comm(load(tmp_path, *ranks)).drop_nulls("call")["sequence"].to_list() == [5, 6, 5, 6]


def test_an_uneven_all_to_all_is_one_call_of_its_largest_size(tmp_path):
    ranks = Rank(0), Rank(1)
    for rank, elements in zip(ranks, (100, 300), strict=True):
        rank.collective(0, 10, 50, "all_to_allv", elements)
    assert [(row.calls, row.size_bytes) for row in api.parse(load(tmp_path, *ranks)).rows] == [(1, 1200)]


def test_a_send_shares_its_call_with_the_receive_and_carries_the_clock(tmp_path):
    ranks = Rank(0, 3), Rank(1, 3, skew=900), Rank(2, 3, skew=5000)
    for rank in (0, 1):
        ranks[rank].collective(100 * rank, 100 * rank + 10, 100 * rank + 50, "send", **{"Dst Rank": rank + 1})
        ranks[rank + 1].collective(100 * rank, 100 * rank + 5, 100 * rank + 50, "recv", **{"Src Rank": rank})
    assert ends_by_call(load(tmp_path, *ranks)) == [[50, 50], [150, 150]]


@settings(max_examples=20)
@given(
    st.lists(
        st.lists(
            st.tuples(
                st.sampled_from(["send", "recv", "allreduce", "broadcast", None]),
                st.sampled_from([7, 20, 21]),
                st.integers(0, 60),
                st.integers(1, 60),
            ),
            min_size=3,
            max_size=12,
        ),
        min_size=2,
        max_size=2,
    )
)
def test_no_order_of_calls_makes_a_circle(tmp_path, programs):
    ranks = Rank(0), Rank(1)
    for peer, rank, program in zip((1, 0), ranks, programs, strict=True):
        rank.step(1, 0, 10_000)
        free = dict.fromkeys((7, 20, 21), 0)
        for launch, (name, stream, gap, duration) in enumerate(program):
            start = max(free[stream], 2 * launch) + gap
            free[stream] = start + duration
            if name:
                rank.collective(
                    2 * launch, start, free[stream], name, stream=stream, **{"Src Rank": peer, "Dst Rank": peer}
                )
            else:
                rank.kernel("gemm", 2 * launch, start, free[stream], stream)
    assert not has_circle(load(tmp_path, *ranks))


def test_buffered_sends_that_cross_cannot_both_be_meetings(tmp_path):
    ranks = Rank(0), Rank(1)
    for peer, rank in zip((1, 0), ranks, strict=True):
        rank.collective(0, 10, 20, "send", **{"Dst Rank": peer})
        rank.collective(2, 30, 40, "recv", **{"Src Rank": peer})
    assert not has_circle(load(tmp_path, *ranks))


def test_roles_come_from_descriptions_or_the_usual_layout():
    described = {
        "DATA_PARALLEL_GROUP_WITH_CP": "dp",
        "mesh_dp_shard": "dp",
        "TENSOR_MODEL_PARALLEL_GROUP": "tp",
        "EXPERT_MODEL_PARALLEL_GROUP": "ep",
        "TENSOR_AND_DATA_PARALLEL_GROUP": None,
        "MODEL_PARALLEL_GROUP": None,
    }
    assert {text: described_role(text) for text in described} == described
    neighbours, strided = [0, 1], [0, 2, 4, 6]
    assert guessed_role(neighbours, False, [strided]) == "tp"
    assert guessed_role(strided, False, [neighbours]) == "dp"
    assert guessed_role(neighbours, False, [[2, 3]]) is None


def test_the_synthetic_job_gives_back_what_its_script_put_in(samples):
    trace = api.load(samples / "profiler/synthetic_gpu_8rank")
    assert trace.facts.known() == {"gpu": "h100-sxm", "gpus": 8, "gpus_per_node": 4, "backend": "nccl", "tp": 2}
    rows = {row.group: row for row in api.parse(trace).rows}
    for role, size, size_bytes, per_step, time_us in (
        ("tp", 2, 2**25, 32, 12 + 2**25 / 270e3),
        ("dp", 4, 12 * 4096**2, 8, 45 + 1.5 * 12 * 4096**2 / 80e3),
    ):
        row = rows[role]
        assert (row.group_size, row.size_bytes, row.calls_per_step) == (size, size_bytes, per_step)
        assert row.mean_s == pytest.approx(time_us / 1e6, abs=1e-6)
    assert max(max(ends) - min(ends) for ends in ends_by_call(trace)) <= 2
    assert set(comm(trace).select("group_name", "asynchronous").rows()) == {("tp", False), ("dp", True)}
    assert not has_circle(trace)


def test_captured_gloo_calls_find_their_groups_and_peers(samples):
    trace = api.load(samples / "profiler/gloo_4rank")
    calls = comm(trace).group_by("call").agg(pl.col("op", "size_bytes").first(), pl.col("rank").sort())
    counts = {
        (op, size, *ranks): count for op, size, ranks, count in calls.group_by("op", "size_bytes", "rank").len().rows()
    }
    assert counts == dict.fromkeys(
        [
            ("all_reduce", 4 * 37136, 0, 1, 2, 3),
            ("all_reduce", 4000, 0, 1),
            ("all_reduce", 4000, 2, 3),
            ("all_gather", 8000, 0, 1, 2, 3),
            ("reduce_scatter", 4800, 0, 1, 2, 3),
            ("all_to_all", 1600, 0, 1, 2, 3),
            ("send", 256, 0, 1),
            ("send", 256, 2, 3),
            ("barrier", 0, 0, 1, 2, 3),
        ],
        3,
    )
    assert not has_circle(trace)
