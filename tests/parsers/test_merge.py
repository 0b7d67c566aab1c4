import polars as pl

from commtrace import api
from commtrace.parsers.combine.merge import merge
from commtrace.trace.calls import collectives
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from tests.parsers.deepspeed_lines import step, text_of
from tests.parsers.nccl_lines import call, init

WORLD = [0, 1, 2, 3]
PAIRS = init(WORLD) + init([0, 2], "0xb", "commId 0x88") + init([1, 3], "0xb", "commId 0x99")


def logged(size_bytes, group=None, **facts):
    """Two timed all-reduces on rank 0, as a framework's logger gives them."""
    events = pl.DataFrame(
        {"rank": 0, "op": "all_reduce", "group": 0, "size_bytes": size_bytes, "duration_ns": [5e9, 7e9]}
    )
    groups = pl.DataFrame([{"group": 0} | (group or {"name": "world", "size": 4, "origin": "assumed"})])
    ranks = pl.DataFrame({"rank": [0], "recorded": True})
    return Trace.of(Facts().learn(Origin.MEASURED, **facts), events=events, groups=groups, ranks=ranks)


def test_timed_calls_count_once_and_take_the_real_group(write):
    calls = call([0, 2], comm="0xb", count=250_100) + call([1, 3], comm="0xb", count=250_100)
    trace = merge([logged(1_000_000, tp=2), api.load(write(PAIRS + calls * 2))])
    assert [(row.group, row.group_size, row.calls, row.p99_s) for row in collectives(trace)] == [("dp", 2, 2, 7.0)]
    assert trace.ranks.select("host", "recorded").rows() == [("n0", True), ("n0", None), ("n1", None), ("n1", None)]
    assert trace.facts.gpus_per_node == 2


def test_init_lines_alone_give_a_group_its_members(write):
    trace = merge([logged(1000, {"name": "dp", "size": 2, "origin": "derived"}), api.load(write(PAIRS))])
    assert trace.groups["ranks"][0].to_list() == [0, 2]


def test_views_with_no_call_in_common_are_both_kept(write):
    trace = merge([logged(10**6), api.load(write(init(WORLD) + call(WORLD)))])
    assert sorted((row.size_bytes, row.calls) for row in collectives(trace)) == [(4000, 1), (10**6, 2)]


def test_different_gpu_counts_are_different_runs(write):
    trace = merge([logged(4000, gpus=8), api.load(write(init(WORLD) + call(WORLD)))])
    assert (trace.facts.gpus, trace.events.height) == (8, logged(4000).events.height)
    assert "a job of 4 GPUs" in trace.warnings[0]


def test_a_timed_view_does_not_hide_a_hang(samples):
    trace = api.load([samples / "nccl/synthetic_inspector.log", samples / "flight_recorder/synthetic_hang"])
    assert trace.events.filter(pl.col("duration_ns").is_null())["rank"].to_list() == [1, 3, 7]


def test_two_untimed_views_count_each_call_once(samples):
    both = api.parse([samples / "nccl/synthetic_nccl_debug.log", samples / "chakra/synthetic_8rank"])
    assert both.rows == api.parse(samples / "nccl/synthetic_nccl_debug.log").rows


def test_a_profile_is_counted_against_its_own_steps(samples):
    profile = api.load(samples / "profiler/gloo_4rank")
    long_log = Trace.of(steps=pl.DataFrame({"step": range(1000), "duration_ns": 10**9}))
    assert collectives(merge([long_log, profile])) == collectives(profile)


def test_megatrons_own_steps_go_before_deepspeeds_markers(write):
    """DeepSpeed's finer markers cannot tell that the first 20 of 30 steps had a smaller batch."""
    lines, at_ms = [], 0
    for number in range(1, 31):
        batch = 16 if number <= 20 else 64
        lines.append(step(number, at_ms := at_ms + 10 * batch))
        if number % 5 == 0:
            timed = f"elapsed time per iteration (ms): {10 * batch}.0"
            lines.append(f" iteration {number}/ 99 | {timed} | global batch size: {batch} |")
    parsed = api.parse(write(text_of(lines)))
    assert (parsed.run["global_batch"], parsed.step_stats.median_s) == (64, 0.64)
