import subprocess
import sys

import polars as pl
import pytest

from commtrace import api
from commtrace.parsers.derive import derive
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace

JOB = {"gpus": 8, "tp": 2, "pp": 2, "layers": 4, "hidden": 1024, "vocab": 8192, "seq": 1024, "global_batch": 6}
ACTIVATION_BYTES = 1024 * 1024 * 2


def derived(facts=None, **tables):
    facts = Facts().learn(
        Origin.MEASURED, **JOB | {"framework": "megatron-lm", "steps": 1, "overlap_dp": False} | (facts or {})
    )
    frames = {name: pl.DataFrame(rows) for name, rows in tables.items()}
    return derive(Trace.of(facts, inputs=[Input("run.log", ())], **frames))


def rows(trace, source="derived"):
    return {(row.group, row.op.value, row.size_bytes): row for row in api.parse(trace).rows if row.source == source}


def timer(name, kind="comm"):
    return [{"name": name, "kind": kind, "min_s": 0.1, "max_s": 0.2}]


def timed(trace):
    return {(row.group, row.op.value): row.mean_s for row in rows(trace).values() if row.mean_s}


def description(**changes):
    return "".join(f"{name} = {value}\n" for name, value in (JOB | changes).items() if value)


def test_the_llama_sample_by_hand(samples):
    parsed = api.parse(samples / "megatron/synthetic_llama70b_256gpu.log")
    found = rows(parsed.trace)
    # 32 micro-batches; 20 layers of 6 gathers, and 2 for the last stage's output layer; 100 steps.
    gathers = found["tp", "all_gather", 8192 * 8192 * 2]
    assert (gathers.group_size, gathers.calls_per_step, gathers.calls) == (8, 32 * 122, 32 * 122 * 100)
    # The first stage logs 2,271,543,296 parameters, whose fp32 gradients lie in 5 chunks' buffers.
    # A timer covers them all, so the first chunk's, with the embedding, and the others' have one bandwidth.
    first, others = sorted(
        (row for key, row in found.items() if key[1] == "reduce_scatter" and key[0] == "dp" and row.mean_s),
        key=lambda row: -row.size_bytes,
    )
    assert first.size_bytes + 4 * others.size_bytes == pytest.approx(2_271_543_296 * 4, abs=5)
    assert first.busbw_bytes_per_s == pytest.approx(2_271_543_296 * 4 / 0.362 * 7 / 8, rel=0.005)
    assert first.lower_bound
    assert (parsed.run["dp"], parsed.run["params"]) == (8, pytest.approx(70.56e9, rel=1e-3))


def test_every_derived_row_is_on_a_real_group_that_holds_its_rank():
    trace = derived()
    assert trace.groups.filter(name="dp")["ranks"].to_list() == [[0, 2], [1, 3], [4, 6], [5, 7]]
    joined = trace.events.join(trace.groups, on="group")
    assert joined.height == trace.events.height
    assert joined.select(pl.col("ranks").list.contains(pl.col("rank")).all()).item()


def test_deriving_again_changes_nothing():
    once = derived()
    twice = derive(once)
    assert (twice.facts, twice.hints, twice.warnings) == (once.facts, once.hints, once.warnings)
    assert twice.events.equals(once.events)
    assert twice.groups.equals(once.groups)


def test_new_assumptions_on_a_saved_trace_give_what_they_would_on_the_log(samples, tmp_path):
    log, assume = samples / "megatron/synthetic_gpt18b_2021_64gpu.log", ["gpus=128", "micro_batch=2"]
    api.parse(log, output=tmp_path / "saved")
    saved, direct = api.parse(tmp_path / "saved", assume=assume), api.parse(log, assume=assume)
    assert saved.rows == direct.rows != api.parse(log).rows
    assert saved.run["dp"] == 16


def test_a_logged_parameter_count_sizes_the_gradients_and_a_far_one_is_a_warning():
    trace = derived(ranks=[{"rank": 0, "stage": 0, "params": 50_000_000}])
    assert ("dp", "all_reduce", 100_000_000) in rows(trace)
    assert "50 M" in trace.warnings[0]
    assert (trace.facts.architecture, trace.facts.params) == ("other", None)


def test_a_model_that_is_not_its_shape_has_the_logs_parameters_and_no_flops_or_memory():
    trace = derived(ranks=[{"rank": 4 * stage, "stage": stage, "params": 50_000_000} for stage in (0, 1)])
    assert (trace.facts.params, trace.facts.active_params) == (200_000_000, None)
    prediction = api.replay(trace, {"gpu": "h100"}, assume={"gpu": "a100", "step_s": 0.1})
    assert (prediction.mfu, prediction.memory) == (None, None)


def test_the_micro_batches_of_a_step_give_the_batch():
    assert derived(facts={"global_batch": None, "micro_batch": 2, "accumulation_steps": 5}).facts.global_batch == 20


def test_dualpipes_two_copies_meet_in_mirrored_pairs():
    trace = derived(facts={"tp": 1, "pp": 4, "gpus": 4, "global_batch": 8, "pipeline_schedule": "dualpipe"})
    reducing = trace.events.filter(op="all_reduce").join(trace.groups, on="group")
    assert sorted(reducing["ranks"].to_list()) == [[0, 3], [0, 3], [1, 2], [1, 2]]


def test_a_gradient_timer_gives_the_quickest_ranks_time_or_the_slowest_stages():
    assert timed(derived(facts={"pp": 1, "global_batch": 8}, timers=timer("all-grads-sync"))) == {
        ("dp", "all_reduce"): 0.1
    }
    assert timed(derived(timers=timer("all-grads-sync"))) == {("dp", "all_reduce"): 0.2}


@pytest.mark.parametrize(
    ("facts", "timers"),
    [
        ({"overlap_dp": True}, timer("all-grads-sync")),
        ({"overlap_dp": None}, timer("all-grads-sync")),
        ({"zero": 1, "overlap_gather": True}, timer("params-all-gather")),
        ({"experts": 4, "etp": 1}, timer("all-grads-sync")),
        ({"framework": "megatron-deepspeed"}, timer("backward-allreduce")),
        ({}, timer("backward-embedding-all-reduce", "comm_and_wait")),
        ({}, timer("all-grads-sync", "comm_and_wait")),
    ],
)
def test_a_timer_that_measures_something_else_gives_no_duration(facts, timers):
    assert timed(derived(facts=facts, timers=timers)) == {}


@pytest.mark.parametrize(
    ("name", "op", "size_bytes", "roles"),
    [
        ("dp", "reduce", 2**20, {"tp", "pp", "embedding"}),
        ("tp", "all_reduce", 2**20, {"dp", "pp", "embedding"}),
        ("tp", "all_reduce", 4, {"dp", "tp", "pp", "embedding"}),
        ("tp", "all_gather", 2**20, {"dp", "tp", "pp", "embedding"}),
        ("0x7f", "all_reduce", 2**20, {"pp"}),
    ],
)
def test_recorded_traffic_is_not_derived_as_well(name, op, size_bytes, roles):
    trace = derived(
        events=[{"rank": 0, "op": op, "group": 0, "size_bytes": size_bytes}],
        groups=[{"group": 0, "name": name, "size": 2}],
    )
    assert {group for group, *_ in rows(trace)} == roles
    assert list(rows(derive(trace), "measured")) == [(name, op, size_bytes)]


def test_nothing_is_derived_for_a_profile_or_beside_a_logger_that_sees_every_call():
    assert rows(derived(events=[{"rank": 0, "kind": "compute", "duration_ns": 5}])) == {}
    logged = [{"rank": 0, "op": "all_reduce", "size_bytes": 10**6}]
    assert rows(derived(facts={"framework": "deepspeed"}, events=logged)) == {}


def test_a_log_that_does_not_show_its_layout_asks_for_it():
    trace = derived(facts={"tp": None})
    assert (rows(trace), trace.facts.dp) == ({}, None)
    assert "give tp with --assume" in trace.hints[0]


def test_a_description_derives_its_gpus_and_states_its_defaults(write):
    parsed = api.parse(write(description(gpus=None, dp=2, steps=10), "run.toml"))
    assert (parsed.run["gpus"], parsed.run["params"]) == (8, 4 * 12 * 1024**2 + (8192 + 9) * 1024)
    assert rows(parsed.trace)["tp", "all_reduce", ACTIVATION_BYTES].calls == 10 * 3 * (2 * 4 + 1)
    assert "recompute=none" in parsed.trace.hints[0]


@pytest.mark.parametrize("change", [{"gpus": 10}, {"global_batch": 7}, {"gpus": 2**24}, {"pp": 4096, "gpus": 8192}])
def test_a_layout_that_cannot_be_is_an_error_in_a_description_and_a_warning_in_a_log(cli, write, change):
    assert "run.toml" in cli.error("parse", write(description(**change), "run.toml"))
    trace = derived(facts=change)
    assert trace.events.is_empty()
    assert trace.warnings[0].startswith("No collectives were derived")


def test_the_largest_jobs_get_all_their_groups_and_few_rows():
    trace = derived(facts={"gpus": 131_072, "tp": 8, "pp": 16, "layers": 128, "global_batch": 16_384})
    assert trace.groups.filter(name="tp").height == 131_072 // 8
    assert trace.events.height < 16 * 8


def test_a_megatron_log_is_read_without_numpy(samples):
    script = "import sys; from commtrace import api; api.parse(sys.argv[1]); print('numpy' in sys.modules)"
    log = samples / "megatron/synthetic_llama70b_256gpu.log"
    assert subprocess.run([sys.executable, "-c", script, log], capture_output=True, text=True).stdout == "False\n"


def test_stages_that_differ_are_said_to_have_their_own_rows():
    """Each rank holds two layers of 12 x 1024^2 / 2 parameters, and the outer ones 8192 x 1024 / 2 more, in 16 bits."""
    (hint,) = (hint for hint in derived(facts={"gpus": 16, "pp": 4, "layers": 8}).hints if "stage" in hint)
    assert hint.endswith("32 MiB on stages 0, 3; 24 MiB on stages 1, 2.")
    assert not any("stage" in hint for hint in derived().hints)


@pytest.mark.parametrize(("assumed", "batch"), [("gpus=16", 128), ("micro_batch=4", 128), ("tp=2", 32)])
def test_a_saved_traces_batch_follows_what_is_assumed_later(cli, write, tmp_path, assumed, batch):
    run = write('model = "llama3-8b"\ngpus = 8\nmicro_batch = 2\naccumulation_steps = 4\nseq = 4096\n', "run.toml")
    cli.text("parse", run, "-o", tmp_path / "saved")
    assert cli.json("parse", tmp_path / "saved", "--assume", assumed)["run"]["global_batch"] == batch


def test_saved_calls_are_not_given_another_gpu_count(cli, samples, tmp_path):
    cli.text("parse", samples / "deepspeed/synthetic_zero3_64gpu.log", "-o", tmp_path / "saved")
    assert "worked out for 64 GPUs" in cli.error("parse", tmp_path / "saved", "--assume", "gpus=32")


def test_a_layout_that_is_only_assumed_is_refused_with_its_cause(cli):
    facts = ("model=llama3-8b", "gpus=8", "seq=2048", "global_batch=8", "tp=3")
    assert "does not divide" in cli.error("replay", *(word for fact in facts for word in ("--assume", fact)))
