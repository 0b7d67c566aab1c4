"""DeepSpeed logs of which only a summary, or only a part, is left."""

import pytest

from commtrace import api
from tests.parsers.deepspeed_lines import SUMMARY, call, dump, row, text_of, timers, training


def gathers(parsed):
    return {(row.phase.value, row.size_bytes): row.calls for row in parsed.rows if row.op == "all_gather"}


def per_step(parsed):
    return {row.calls_per_step for row in parsed.rows if row.op == "all_gather"}


@pytest.mark.parametrize("broadcasts_per_weight", [1, 2])
def test_a_summary_of_zero_3_keeps_its_start_up_gathers_out_of_training(write, broadcasts_per_weight):
    """Four weights of 2 MiB and one of 8 MiB on 8 ranks, each gathered once at start-up and twice in 10 steps."""
    table = [SUMMARY, "broadcast", row("2.0 MB", 4 * broadcasts_per_weight, 8), row("8.0 MB", broadcasts_per_weight, 8)]
    table += ["all_gather_into_tensor", row("256.0 KB", 84, 84), row("1.0 MB", 21, 42)]
    parsed = api.parse(write(text_of(table, "reduce_scatter_tensor", row("16.0 MB", 10, 40))), assume={"gpus": 8})
    assert gathers(parsed) == {
        ("startup", 2**21): 4,
        ("startup", 2**23): 1,
        ("training", 2**21): 80,
        ("training", 2**23): 20,
    }


def test_a_real_summary_of_zero_3_parts_its_gathers_as_the_lines_do(samples, write):
    lines = (samples / "deepspeed/cpu_zero3_2rank.log").read_text().splitlines()
    whole, summary = (api.parse(write(text_of(kept))) for kept in (lines, [x for x in lines if "comm op" not in x]))
    assert ("startup", 512) in gathers(whole)
    assert gathers(summary) == gathers(whole)


def test_the_tail_of_a_verbose_log_spreads_its_summary_over_all_steps(write):
    parsed = api.parse(write(text_of(training(steps=20)[-25:])))
    assert (parsed.step_stats.count, per_step(parsed)) == (20, {1})
    assert any("--assume steps=N" in warning for warning in parsed.trace.warnings)


def test_the_tail_of_timers_and_a_summary_is_not_taken_for_running_totals(write):
    table = [SUMMARY, "all_gather_into_tensor", row("2.0 MB", 1000, 2000, 67.11, 58.72)]
    parsed = api.parse(write(text_of([timers()] * 7, table)))
    assert (parsed.step_stats.count, per_step(parsed), parsed.rows[0].mean_s) == (1000, {1}, pytest.approx(0.002))


def test_a_whole_log_may_make_its_rarest_call_several_times_a_step(write):
    table = [SUMMARY, "all_gather_into_tensor", row("2.0 MB", 28, 56, 67.11, 58.72)]
    assert per_step(api.parse(write(text_of([timers()] * 7, table)))) == {4}


def test_a_pipeline_whose_topology_was_cut_off_is_not_tensor_parallel(write):
    run = api.parse(write(text_of(dump(world_size=2), call(), call("send")))).run
    assert (run["gpus"], run["pp"], run.get("tp")) == (8, 4, None)


@pytest.mark.parametrize(
    "fields",
    [
        "time (ms): 4.00 | comm op: all_reduce | msg size: 16.0 MB | group: [0, 4, 8, 12]",
        "group: (0, 4, 8, 12) | msg size: 16.0 MB | time (ms): 4.00 | comm op: all_reduce",
        "msg size: 16.0 MB | comm op: grad-all_reduce | group: [0, 4, 8, 12] | time (ms): 4.00",
    ],
)
def test_a_patched_line_may_have_its_fields_in_any_order(write, fields):
    (found,) = api.parse(write(f"[Rank 0] {fields}\n")).rows
    assert (found.op, found.size_bytes, found.group_size, found.mean_s) == ("all_reduce", 2**24, 4, 0.004)
