"""Calls, tables, steps and settings of DeepSpeed logs, against values worked out by hand."""

import polars as pl
import pytest
from pytest import approx

from commtrace import api
from commtrace.parsers.formats.deepspeed import FORMAT
from commtrace.runtime.errors import InputError, UsageError
from tests.parsers.deepspeed_lines import (
    MIB,
    STRAGGLERS,
    SUMMARY,
    call,
    dump,
    logged,
    row,
    step,
    text_of,
    timers,
    training,
)


@pytest.fixture
def parse(write):
    return lambda *lines, **assume: api.parse(write(text_of(*lines)), assume=assume)


def only(parsed):
    (collective,) = parsed.rows
    return collective


def times_ms(parsed):
    return [ns and approx(ns / 1e6, abs=0.006) for ns in parsed.trace.events["duration_ns"]]


def warned(parsed, words):
    return any(words in warning for warning in parsed.trace.warnings)


@pytest.mark.parametrize(
    "line",
    [
        call().partition("log_dist] ")[2],
        logged("rank=0 | comm op: all_reduce | time (ms): 4.00 | msg size: 16.0 MB | algbw (Gbps): 67.11 ")
        + " | busbw (Gbps): 58.72 ",
        call(caller="<module>"),
        "comm op: all_reduce | msg size: 16.0 MB | busbw (Gbps): 58.72 | algbw (Gbps): 67.11 | time (ms): 4.00",
    ],
)
def test_bandwidths_are_recomputed_from_every_form_of_the_line(parse, line):
    parsed = parse(line)
    found = only(parsed)
    assert (found.size_bytes, found.group_size, found.lower_bound) == (16_777_216, 8, True)
    assert (found.algbw_bytes_per_s, found.busbw_bytes_per_s) == approx((4.194e9, 7.340e9), rel=1e-3)
    # Only the logger's blocking calls are seen, so no overlap can be measured.
    assert parsed.run["comms_logger"] is True
    assert parsed.trace.events.filter(kind="compute").is_empty()


def test_reduce_scatter_is_not_multiplied_by_the_world_size_again(parse):
    found = only(
        parse(
            "[Rank 0] comm op: reduce_scatter_tensor | time (ms): 4.00 | msg size: 16.0 MB"
            " | algbw (Gbps): 268.44 | busbw (Gbps): 234.88"
        )
    )
    assert (found.algbw_bytes_per_s, found.busbw_bytes_per_s) == approx((4.194e9, 3.670e9), rel=1e-3)


@pytest.mark.parametrize("name", ["all_gather", "all_gather_base", "all_gather_into_tensor"])
def test_an_all_gather_prints_its_shard(parse, name):
    assert only(parse(call(name, size_bytes=2 * MIB))).size_bytes == 16 * MIB


def test_an_all_gather_among_an_unknown_number_of_ranks_has_no_size(parse):
    parsed = parse(call("all_gather", ms=900, size_bytes=4))
    assert only(parsed).size_bytes is None
    assert warned(parsed, "--assume gpus=N")
    assert only(parse(call("all_gather", ms=900, size_bytes=4), gpus=8)).size_bytes == 32


def test_operations_are_not_relabelled_from_the_zero_stage(parse):
    parsed = parse(dump(zero_optimization_stage=2), call("reduce", 1, 2 * MIB))
    found = only(parsed)
    assert (parsed.run["zero"], found.op, found.size_bytes) == (2, "reduce", 2_097_152)
    assert found.algbw_bytes_per_s == approx(2.097e9, rel=1e-3)


def test_a_short_time_gains_digits_from_the_bandwidth(parse):
    assert only(parse(call(ms=0.0742, size_bytes=MIB))).mean_s == approx(74.2e-6, rel=1e-3)


def test_other_ranks_and_aicbs_own_lines_are_not_calls(parse):
    parsed = parse(call(), call().replace("[Rank 0]", "[Rank 3]"))
    assert only(parsed).calls == 1
    assert (parsed.trace.inputs[0].used, parsed.trace.inputs[0].skipped) == (1, 1)
    aicb = (
        "[RANK 0] comm op: all_gather | comm group: tp_group | time (ms): 0.25 | msg size: 16.0 MB | algbw (GB): 62.50"
    )
    assert FORMAT.scan(pl.DataFrame({"file": 0, "line": 1, "prefix": "", "text": aicb})).is_empty()


@pytest.mark.parametrize(("op", "world"), [("all_reduce", 3), ("all_reduce", 60), ("reduce_scatter_tensor", 1000)])
def test_the_bandwidths_give_the_world_size(parse, op, world):
    facts = parse(call(op, 3 + n * 7 % 5 * 0.37, 64 * MIB, world=world) for n in range(6)).trace.facts
    assert (facts.gpus, facts.origins["gpus"]) == (world, "derived")


def test_a_world_size_that_the_digits_leave_open_is_only_assumed(parse):
    facts = parse(call(ms=4.13, size_bytes=64 * MIB, world=256)).trace.facts
    assert (facts.gpus, facts.origins["gpus"]) == (256, "assumed")
    assert "gpus" not in parse(call(ms=4.13, size_bytes=MIB, world=256)).run


def test_running_totals_become_each_calls_own_time(parse):
    parsed = parse(call(ms=ms) for ms in (5, 11, 15.5))
    assert times_ms(parsed) == [5, 6, 4.5]
    assert warned(parsed, "running totals")


def test_running_totals_are_kept_per_name_and_caller(parse):
    lines = [call(ms=ms, caller=caller) for ms, caller in [(5, "f"), (1, "g"), (11, "f"), (3, "g"), (15, "f")]]
    assert times_ms(parse(lines)) == [5, 1, 6, 2, 4]


def test_an_excerpt_of_running_totals_does_not_know_its_first_call(parse):
    assert times_ms(parse(call(ms=ms) for ms in (905, 911, 915.5))) == [None, 6, 4.5]


def test_rising_times_are_left_alone_in_a_sweep_or_a_version_without_the_fault(parse):
    assert times_ms(parse(call(ms=size, size_bytes=size * MIB) for size in (1, 2, 4))) == [1, 2, 4]
    version = logged("DeepSpeed info: version=0.14.5, git-hash=unknown, git-branch=unknown")
    assert times_ms(parse(version, (call(ms=ms) for ms in (5, 11, 15.5)))) == [5, 11, 15.5]


def test_real_running_totals_fit_into_their_steps(samples):
    parsed = api.parse(samples / "deepspeed/cpu_running_totals.log")
    # The last of the running totals, as printed.
    assert sum(row.total_s for row in parsed.rows if row.op == "reduce_scatter") == approx(0.36839)


def test_a_summary_of_running_totals_keeps_counts_and_sizes_only(samples):
    parsed = api.parse(samples / "deepspeed/cpu_running_totals_summary.log")
    assert sum(row.calls for row in parsed.rows) == 31
    assert all(row.total_s is None for row in parsed.rows)
    assert warned(parsed, "adds up running totals")


def test_a_summary_that_may_hold_running_totals_says_so(parse, samples):
    assert warned(parse(SUMMARY, "all_reduce", row("1.0 MB", 10, 10)), "If this is DeepSpeed 0.18.3")
    assert not warned(api.parse(samples / "deepspeed/cpu_zero2_summary_only.log"), "running totals")


def table(count):
    return [SUMMARY, "broadcast", row("0B", 1, 0.3), row("1.0 MB", count, count, 8.39, 8.39)]


def test_summary_tables_accumulate(parse):
    rows = parse(table(10), table(20)).rows
    assert sum(row.calls for row in rows) == 21
    assert sum(row.calls * row.size_bytes for row in rows) == 20_971_520
    assert sum(row.total_s for row in rows) == approx(0.0203)


def test_summary_tables_add_up_only_across_a_reset(parse):
    assert parse(table(10), table(20), table(5)).rows[-1].calls == 25


def test_a_summary_cut_short_falls_back_on_the_one_before(parse):
    assert parse(table(10), table(20)[:-1], row("1.0 MB", 20, 20)[:70]).rows[-1].calls == 10


def test_a_call_in_both_a_line_and_a_table_counts_once(parse):
    found = only(parse(call(ms=4), call(ms=3), SUMMARY, "all_reduce", row("16.0 MB", 5, 22)))
    assert (found.calls, found.total_s) == (5, approx(0.022))


def test_the_straggler_table_adds_no_calls_and_its_own_are_not_training(parse):
    stragglers = [STRAGGLERS, "all_reduce", call(size_bytes=8), row("16.0 MB", 1, 3).replace("3.00  ", "1.00  ")]
    parsed = parse(call(), SUMMARY, "all_reduce", row("16.0 MB", 1, 4), stragglers)
    assert [(row.phase, row.size_bytes, row.calls) for row in parsed.rows] == [
        ("training", 16 * MIB, 1),
        ("teardown", 8, 1),
    ]
    assert warned(parsed, "rank 0 spent 50%")


def test_a_table_may_name_its_calls_freely(parse):
    parsed = parse(SUMMARY, "all_reduce", row("4.0 B", 2, 1), "my_probe", row("8.0 B", 3, 1))
    assert [(row.op, row.name, row.calls) for row in parsed.rows] == [("all_reduce", None, 2), ("other", "my_probe", 3)]


def test_a_summary_covers_only_the_steps_before_it(parse):
    parsed = parse([timers()] * 4, SUMMARY, "all_reduce", row("1.0 MB", 8, 8), [timers()] * 6)
    assert only(parsed).calls_per_step == 2


def test_negative_times_are_unknown(parse):
    parsed = parse(SUMMARY, "all_reduce", row("1.0 MB", 8, -5))
    assert (only(parsed).calls, only(parsed).total_s) == (8, None)


def test_timers_alone_give_a_step_and_no_bandwidth(parse):
    parsed = parse(
        "[Rank 0] time (ms) | fwd: 50.00 | bwd: 120.00 | bwd_inner: 119.00 | bwd_allreduce: 1.00 | step: 8.00"
    )
    assert (parsed.step_stats.median_s, parsed.rows) == (approx(0.178), [])
    assert parsed.trace.timers.filter(kind="comm").select("name", "max_s").rows() == [("bwd_allreduce", 0.001)]
    assert any("comms_logger" in hint for hint in parsed.trace.hints)


def test_micro_step_timers_are_not_added_to_the_steps(parse):
    one_step = [timers(25, 60, 0, "_microstep"), timers(25, 60, 8, "_microstep"), timers(50, 120, 8)]
    parsed = parse(one_step * 3)
    assert (parsed.step_stats.count, parsed.step_stats.median_s) == (3, approx(0.178))
    assert parsed.trace.timers.filter(name="fwd")["max_s"].to_list() == approx([0.05] * 3)


def test_steps_are_wall_time_and_start_up_is_apart(parse):
    parsed = parse(training(steps=3, step_ms=250))
    assert (parsed.step_stats.count, parsed.step_stats.median_s) == (3, 0.25)
    events = parsed.trace.events
    assert events.select("phase", "step").rows() == [("startup", None), *[("training", n // 3) for n in range(3, 12)]]
    first = events.row(1, named=True)
    assert first["start_ns"] - parsed.trace.steps["start_ns"][0] == (250 - 20 - 5) * 10**6
    assert parsed.run["params"] == 8 * MIB  # 16 MiB of fp16 weights are gathered in each step.


def test_a_marker_every_ten_steps_gives_their_mean_also_after_resuming(parse):
    stats = parse(step(0, 0), (step(5000 + 10 * n, 9000 + 2000 * n) for n in range(1, 5))).step_stats
    assert (stats.count, stats.median_s) == (40, 0.2)


def test_timer_lines_without_a_time_take_that_of_the_last_call(parse):
    stats = parse(line for n in range(1, 6) for line in (call(at_ms=300 * n), timers())).step_stats
    assert (stats.count, stats.median_s) == (5, approx(0.3))


@pytest.mark.parametrize(
    "marker",
    [
        lambda n: logged(f"microstep {n}", 500 * n),
        lambda n: logged(f"--------epoch {n} | micro_step time 500.00 ---------", 500 * n),
        lambda n: logged(
            f"epoch=0/micro_step={2 * n}/global_step={n}, RunningAvgSamplesPerSec=4.1, ", 500 * n, "timer.py"
        ),
        lambda n: logged(f"0/{n}, SamplesPerSec=4.1", 500 * n, "timer.py"),
        lambda n: f"steps: {n} loss: 7.1234 iter time (s): 0.500 samples/sec: 853.333",
    ],
)
def test_every_marker_ends_a_step(parse, marker):
    parsed = parse(line for n in range(1, 5) for line in (call(at_ms=500 * n), marker(n)))
    assert (parsed.step_stats.median_s, only(parsed).calls_per_step) == (0.5, 1)


def test_without_markers_the_traffic_shows_the_steps(parse):
    parsed = parse(line for line in training(steps=5) if "comm op" in line)
    assert (parsed.step_stats.count, parsed.step_stats.median_s) == (5, 0.1)
    assert [row.calls_per_step for row in parsed.rows] == [1, 1, 1, None]


def test_the_calls_of_a_crashed_step_do_not_count_per_step(parse):
    parsed = parse(training(steps=2)[:-5], call(at_ms=290), "Traceback (most recent call last):")
    assert [(row.phase, row.calls) for row in parsed.rows if row.op == "all_reduce" and row.size_bytes > 4] == [
        ("training", 2),
        ("teardown", 1),
    ]


def test_of_several_runs_in_a_file_the_last_is_taken(write):
    path = write(text_of(training(2, step_ms=100), training(4, step_ms=300, start_ms=9000)))
    last = api.parse(path)
    assert (last.step_stats.count, last.step_stats.median_s) == (4, approx(0.3))
    assert warned(last, "holds 2 runs")
    assert api.parse(api.load(path, run=1)).step_stats.count == 2
    with pytest.raises(UsageError, match="from 1 to 2"):
        api.load(path, run=3)
    with pytest.raises(UsageError, match="holds one run"):
        api.load(write(text_of(training())), run=2)


def test_files_of_two_runs_are_not_mixed_but_a_rotated_log_is_joined(write):
    logs = [write(text_of(training(2)), "a.log"), write(text_of(training(4)).replace("-03-01", "-03-02"), "b.log")]
    runs = api.parse(logs)
    assert runs.step_stats.count == 4
    assert warned(runs, "this is run 2")
    lines = training(4)
    parts = api.parse([write(text_of(lines[17:]), "run.log"), write(text_of(lines[:17]), "run.log.1")])
    assert parts.rows == api.parse(write(text_of(lines))).rows


def test_the_dump_gives_the_settings(parse):
    zero = (
        "stage=3 reduce_bucket_size=500,000,000 overlap_comm=True offload_param=None "
        "offload_optimizer=DeepSpeedZeroOffloadOptimizerConfig(device=<OffloadDeviceEnum.cpu: 'cpu'>, nvme_path=None) "
        "zero_hpz_partition_size=8 mics_shard_size=-1"
    )
    memory = (
        "epoch=0/micro_step=1/global_step=1, RunningAvgSamplesPerSec=1.0, MemAllocated=3.1GB, MaxMemAllocated=9.5GB"
    )
    run = parse(
        logged("nnodes=2, num_local_procs=8, node_rank=0", where="launch.py:151:main"),
        logged("dist_world_size=16", where="launch.py:163:main"),
        dump(bfloat16_enabled=True, train_batch_size=64, train_micro_batch_size_per_gpu=4, world_size=16),
        dump(zero_config=zero, zero_optimization_stage=3),
        logged(memory, where="timer.py:260:stop"),
    ).run
    expected = {"gpus": 16, "gpus_per_node": 8, "zero": 3, "hpz": 8, "offload": "optimizer", "precision": "bf16"}
    expected |= {"micro_batch": 4, "global_batch": 64, "bucket_bytes": 10**9, "peak_memory_bytes": 19 * 2**29}
    assert {name: run[name] for name in expected} == expected


def test_the_dumps_world_size_is_only_that_of_data_parallelism(parse):
    assert parse(dump(world_size=4)).trace.facts.origins["gpus"] == "assumed"
    assert parse(dump(world_size=4), tp=2).run["gpus"] == 8
    run = parse(dump(world_size=4), call(world=16)).run
    assert (run["gpus"], run["tp"]) == (16, 4)


def test_a_layout_that_does_not_divide_the_ranks_is_refused(parse):
    with pytest.raises(InputError, match="does not divide 8 GPUs"):
        parse(call(), tp=3)


def test_gloo_logs_only_the_start_of_zero_3s_gathers(samples):
    events = api.load(samples / "deepspeed/cpu_zero3_2rank.log").events.filter(phase="training")
    kinds = set(events.select("op", "timing", "asynchronous").rows())
    assert {("all_gather", "enqueue", True), ("reduce_scatter", "call", True), ("all_reduce", "call", False)} <= kinds
    assert ("all_gather", "call", True) not in kinds


@pytest.mark.parametrize(
    ("name", "params"),
    [("cpu_zero3_2rank", 919_552), ("cpu_moe_ep2", 397_312 + 2 * 1_048_576), ("synthetic_zero3_64gpu", 6_738_411_520)],
)
def test_zeros_traffic_gives_the_parameter_count(samples, name, params):
    assert api.load(samples / f"deepspeed/{name}.log").facts.params == approx(params, rel=0.005)
