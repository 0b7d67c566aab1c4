"""The usual output of torchtitan, NeMo, Megatron Bridge, the Trainer and nanotron."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace import api


def picked(parsed, names):
    return tuple(parsed.run.get(name) for name in names.split())


def step_bytes(parsed, op):
    return sum(row.size_bytes * row.calls_per_step for row in parsed.rows if (row.group, row.op) == ("dp", op))


def titan(*messages, second=0.0):
    return "".join(f"[rank0]:[titan] 2026-01-05 10:00:{second:06.3f} - root - INFO - {text}\n" for text in messages)


def titan_step(step, tps="1,024", loss=7.5):
    return f"step: {step:2}  loss: {loss:7.4f}  memory: 40.00GiB(50.00%)  tps: {tps}  tflops: 1.00  mfu: 1.00%"


TITAN_BATCH = (
    "Trainer is initialized with local batch size 8, global batch size 16, gradient accumulation steps 1, "
    "sequence length 1024, total steps 100 (warmup 2)"
)


def test_torchtitan_gives_its_facts_and_traffic(samples):
    parsed = api.parse(samples / "frameworks/captured_torchtitan_fsdp_tp.log")
    assert picked(parsed, "gpu gpus tp dp zero micro_batch global_batch") == ("h100-sxm", 4, 2, 2, 3, 4, 16)
    assert picked(parsed, "layers ffn params recompute") == (6, 768, 6_163_712, "selective")
    # The flight recorder of the same run has each layer's gradients in one call of this size.
    assert any(row.size_bytes == pytest.approx(1_705_984, rel=0.01) for row in parsed.rows)


def test_torchtitan_splits_its_batch_and_layers_over_a_pipeline(write):
    arguments = "dim=4096, n_layers=4, n_heads=32, n_kv_heads=8, vocab_size=9, multiple_of=1024, ffn_dim_multiplier=1.3"
    log = titan(
        "Building 3-D device mesh with ['pp', 'dp_replicate', 'dp_shard'], [2, 1, 2]",
        f"Building llama3 8B with TransformerModelArgs({arguments})",
        "PP rank 0 is building stage_idx 0 with modules ['tok_embeddings', 'layers.0']",
        "PP rank 1 is building stage_idx 1 with modules ['layers.1', 'layers.2', 'layers.3', 'norm', 'output']",
        "Using pipeline schedule 1F1B with 4 microbatches and 2 stages.",
        "Swapped to Float8Linear layers with enable_fsdp_float8_all_gather=True",
        "Compiling each TransformerBlock with torch.compile",
        TITAN_BATCH,
    )
    parsed = api.parse(write(log))
    assert picked(parsed, "gpus layers ffn micro_batch chunk_layers") == (4, 4, 14336, 2, "1+3")
    assert picked(parsed, "precision compiled quantized_weights") == ("fp8", True, True)


@pytest.mark.parametrize(("count", "layers"), [("8,030,261,248", 32), ("1,923,125,248", None)])
def test_a_flavour_is_known_by_its_parameters_and_not_its_name(write, count, layers):
    mesh = "Building device mesh with parallelism: pp=1, dp_replicate=2, dp_shard=4, cp=1, tp=1, ep=1"
    parsed = api.parse(write(titan(mesh, f"Model llama3 8B size: {count} total parameters")))
    assert picked(parsed, "layers params gpus shard_size") == (layers, int(count.replace(",", "")), 8, 4)


def test_a_torchtitan_step_ends_with_its_last_rank_and_validation_is_none(write):
    lines = [(1, 0), (10, 18.5), (10, 18.25), (20, 38.5), (30, 58.5)]
    log = "".join(titan(titan_step(step), second=second) for step, second in lines)
    stats = api.parse(write(log + titan("validate " + titan_step(30), second=59.9))).step_stats
    assert (stats.count, stats.median_s) == (30, 2)


def test_with_whole_seconds_a_step_follows_from_the_tokens(write):
    start = titan("Building 1-D device mesh with ['dp_shard'], [2]", TITAN_BATCH)
    steps = (f"[20260105 10:00:0{step}][rank-0/2][INFO ] {titan_step(step, '16,384')}\n" for step in range(1, 5))
    assert api.parse(write(start + "".join(steps))).step_stats.median_s == 16 * 1024 / 2 / 16384


def test_a_restart_of_torchtitan_is_another_run(write):
    def run(step_s, began):
        steps = (titan(titan_step(step), second=began + step * step_s + 0.5) for step in range(1, 5))
        return titan("Building 1-D device mesh with ['dp_shard'], [2]", TITAN_BATCH, second=began) + "".join(steps)

    path = write(run(2, 0) + run(3, 30))
    assert [api.parse(path, run=number).step_stats.median_s for number in (1, 2)] == [2, 3]


def test_nemo_gives_its_config_and_no_moving_mean(samples):
    parsed = api.parse(samples / "frameworks/synthetic_nemo.log")
    assert picked(parsed, "gpu gpus tp params precision zero") == ("h100-sxm", 16, 2, 8_030_261_248, "fp8", 1)
    assert (parsed.step_stats.count, parsed.step_stats.mean_s, parsed.step_stats.max_s) == (20, 5, 5)


def test_only_fp8_itself_means_fp8(samples, write):
    log = (samples / "frameworks/synthetic_nemo.log").read_text().replace("fp8: true", "fp8: false")
    assert api.parse(write(log)).run["precision"] == "bf16"


def test_a_moving_mean_shows_without_the_config(samples, write):
    bars = (samples / "frameworks/synthetic_nemo.log").read_text().partition("ExpManager schema\n")[2]
    assert api.parse(write(bars)).step_stats.max_s == 5


def nemo_bar(update, step, time_s):
    return f"Epoch 0: 1%|#| {update}/90000 [00:01<9:00:00, global_step={step}, train_step_timing in s={time_s}]\n"


def test_a_bar_that_counts_micro_batches(write):
    log = "".join(nemo_bar(update + 1, f"{update // 8}.000", 1.5) for update in range(34))
    assert api.parse(write(log)).step_stats.mean_s == 12


def test_a_bar_that_rounds_its_step_keeps_its_stalls(write):
    steps = {step: 20 if step == 11990 else 2 for step in range(11940, 12040)}
    log = "".join(nemo_bar(step + 1, "1.2e+4" if step >= 11950 else step, time_s) for step, time_s in steps.items())
    stats = api.parse(write(log)).step_stats
    assert (stats.count, stats.max_s, stats.mean_s) == (100, 20, pytest.approx(2.18))


def test_the_dlloggers_file(write):
    def record(step, data, second=0):
        return "DLLL " + json.dumps({"datetime": f"2026-01-05 10:00:{second:02}.000000", "step": step, "data": data})

    config = {"cfg/num_layers": 24, "cfg/hidden_size": 2048, "cfg/kv_channels": None, "cfg/precision": "bf16-mixed"}
    means = [record(step, {"train_step_timing in s": 3 + 30 / (step + 1)}, 3 * step) for step in range(5)]
    parsed = api.parse(write("\n".join([record("PARAMETER", config), *means]), "dllogger.json"))
    assert (*picked(parsed, "layers hidden precision"), parsed.step_stats.mean_s) == (24, 2048, "bf16", 3)


def test_nemo_2_lists_its_expert_groups(write):
    groups = {"data parallel group ": [0, 1, 2, 3], "tensor model parallel group": [0]}
    log = "".join(f"Rank 0 has {name}: {ranks}\n" for name, ranks in groups.items())
    assert api.parse(write(log + "All expert model parallel group ranks: [[0, 1], [2, 3]]\n")).run["ep"] == 2


def test_bridge_is_read_from_the_copy_that_ran(samples):
    parsed = api.parse(samples / "frameworks/synthetic_bridge.log")
    assert picked(parsed, "framework gpus cp seq precision") == ("megatron-bridge", 8, 2, 4096, "bf16")
    assert (parsed.run["peak_memory_bytes"], parsed.step_stats.median_s) == (61.5e9, 1)
    assert step_bytes(parsed, "reduce_scatter") == pytest.approx(4 * 8_030_261_248, rel=1e-3)


def test_bridge_lists_only_what_is_not_a_default(write):
    log = (
        "[model] Non-default values (vs Mcore TransformerConfig):\n  hidden_size: 4096  (Mcore default: 0)\n"
        "  num_layers: 32  (Mcore default: 0)\n[train]:\n  global_batch_size: 128\n[dataset]:\n  seq_length: 8192\n"
    )
    assert picked(api.parse(write(log)), "hidden layers tp global_batch seq") == (4096, 32, 1, 128, 8192)


def test_the_trainer_lacks_only_its_sequence(samples):
    path = samples / "frameworks/captured_trainer_ddp.log"
    assert api.parse(path).trace.hints == ("No collectives were derived: give seq with --assume.",)
    parsed = api.parse(path, assume={"seq": 256})
    assert picked(parsed, "framework gpus params") == ("transformers", 4, 17_830_400)
    assert step_bytes(parsed, "all_reduce") == pytest.approx(71_321_600, rel=1e-3)  # As its flight recorder has it.


def tqdm(times_s, title="", total=500):
    """As tqdm draws them: the ratio of two moving means that start from nothing."""
    mean_s = weight = 0
    for done, time_s in enumerate(times_s, start=1):
        mean_s, weight = 0.3 * time_s + 0.7 * mean_s, 0.3 + 0.7 * weight
        rate = f"{mean_s / weight:.2f}s/it" if mean_s > weight else f"{weight / mean_s:.2f}it/s"
        yield "\r{}  1%|#| {}/{} [{:02}:{:02}<10:00, {}]".format(
            title, done, total, *divmod(int(sum(times_s[:done])), 60), rate
        )


@given(st.floats(0.15, 90), st.integers(1, 30))
def test_a_smoothed_rate_is_not_the_step(tmp_path_factory, step_s, slower):
    path = tmp_path_factory.mktemp("bar") / "run.log"
    path.write_text("".join(tqdm([slower * step_s, *[step_s] * 14], "Steps:")) + "\n")
    assert api.parse(path).step_stats.median_s == pytest.approx(step_s, rel=0.02 + 0.002 * slower)


def test_other_bars_are_not_steps(write):
    loading, evaluation = tqdm([9] * 4, "Loading checkpoint shards:", 4), tqdm([0.5] * 30, total=30)
    log = "\n".join(["".join(loading), "".join(tqdm([3] * 20)), "{'loss': 1.5}", "".join(evaluation), ""])
    assert api.parse(write(log)).step_stats.median_s == pytest.approx(3, rel=0.01)


def test_a_bar_that_skips_updates_goes_by_its_clock(write):
    log = "".join(bar for n, bar in enumerate(tqdm([40, *[6.4] * 59], "Steps:")) if n % 7 == 0) + "\n"
    assert api.parse(write(log)).step_stats.median_s == pytest.approx(6.4, rel=0.02)


def test_a_bar_gives_way_to_a_frameworks_own_steps(samples, write):
    log = (samples / "frameworks/synthetic_nanotron.log").read_text() + "".join(tqdm([7] * 20, "Steps:"))
    assert api.parse(write(log + "\n")).step_stats.median_s == 2.5


def test_nanotron_gives_its_config(samples):
    parsed = api.parse(samples / "frameworks/synthetic_nanotron.log")
    assert picked(parsed, "gpus tp zero seq sequence_parallel params") == (16, 2, 1, 4096, True, 3_212_749_824)


@pytest.mark.parametrize(("batch", "expected"), [("128", (128, 4096)), ("524K", (None, None))])
def test_nanotrons_rates_give_its_size(samples, write, batch, expected):
    lines = (samples / "frameworks/synthetic_nanotron.log").read_text().splitlines(keepends=True)[-3:]
    parsed = api.parse(write("".join(lines).replace("global_batch_size: 128", f"global_batch_size: {batch}")))
    assert picked(parsed, "gpus global_batch seq") == (16, *expected)


@pytest.mark.parametrize("name", ["captured_torchtitan_fsdp_tp", "synthetic_nemo"])
def test_a_replay_needs_the_log_alone(samples, name):
    prediction = api.replay(samples / f"frameworks/{name}.log", {"gpu": "b200"})
    assert 0 < prediction.step_s <= prediction.measured_step_s


OUT_OF_MEMORY = "[rank0]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def trainer_banner(micro_batch, total=100):
    return (
        f"***** Running training *****\n  Instantaneous batch size per device = {micro_batch}\n"
        f"  Total train batch size (w. parallel, distributed & accumulation) = {micro_batch * 64}\n"
        f"  Gradient Accumulation steps = 8\n  Total optimization steps = {total}\n"
    )


def bar_of_20_s(steps, title=""):
    return (
        "".join(f"\r{title}  {n}%|#   | {n}/100 [{n // 3:02}:{n % 3 * 20:02}<10:00, 20.00s/it]" for n in steps) + "\n"
    )


@pytest.mark.parametrize("end", [OUT_OF_MEMORY, ""], ids=["died", "was stopped"])
@pytest.mark.parametrize(
    ("name", "lines", "printed", "other"),
    [
        ("captured_torchtitan_fsdp_tp", 184, "dp_shard=2, cp=1, tp=2", "dp_shard=4, cp=1, tp=1"),
        ("synthetic_nanotron", 20, "tp=2", "tp=1"),
        ("synthetic_nemo", 43, "tensor_model_parallel_size: 2", "tensor_model_parallel_size: 1"),
    ],
)
def test_a_launch_without_steps_lends_the_next_nothing(samples, write, name, lines, printed, other, end):
    text = (samples / f"frameworks/{name}.log").read_text()
    parsed = api.parse(write("".join(text.splitlines(keepends=True)[:lines]).replace(printed, other) + end + text))
    assert parsed.run["tp"] == 2
    assert not any("ended with" in warning for warning in parsed.warnings)


@pytest.mark.parametrize("end", [OUT_OF_MEMORY, ""])
def test_the_trainers_batch_is_that_of_the_try_that_ran(write, end):
    parsed = api.parse(write(trainer_banner(16, total=12) + end + trainer_banner(2) + bar_of_20_s(range(1, 40))))
    assert (parsed.run["global_batch"], parsed.step_stats.median_s) == (128, pytest.approx(20))


def test_a_resumed_runs_time_is_shared_by_its_own_steps(write):
    rest = "  Continuing training from global step 900\n{'train_runtime': 2000.0, 'epoch': 1.0}\n"
    assert api.parse(write(trainer_banner(2, total=1000) + rest)).step_stats.median_s == 20


def test_one_micro_batch_or_a_warm_up_does_not_displace_the_bar(samples, write):
    profile = "world size:      8\nfwd latency:      1 s\niter latency:      2.5 s\n"
    said = "[2025-01-01 10:{}:00,000] [INFO] [{}] {}\n".format
    engine = said("00", "config.py:996:print", "DeepSpeedEngine configuration:")
    mark = said("08", "logging.py:96:log_dist", "[Rank 0] step=10, skipped=0, lr=[0.0001], mom=[(0.9, 0.999)]")
    for before, between in (("", profile), (engine, mark)):
        text = before + trainer_banner(2) + bar_of_20_s(range(1, 11)) + between + bar_of_20_s(range(11, 19))
        assert api.parse(write(text)).step_stats.median_s == pytest.approx(20)


@pytest.mark.parametrize("title", ["Training sparse model:", "Training on tokens:", "Train latest:"])
def test_a_title_is_judged_by_its_words(write, title):
    assert api.parse(write(bar_of_20_s(range(1, 40), title))).step_stats.count == 39


def test_torchtitans_settings_are_read_under_any_prefix(samples, write):
    text = (samples / "frameworks/captured_torchtitan_fsdp_tp.log").read_text()
    assert api.parse(write(text.replace(" - root - INFO - ", " INFO train.py:10] "))).run["recompute"] == "selective"


def test_a_signal_is_not_blamed_on_an_error_that_was_caught(write):
    caught, killed = "ModuleNotFoundError: No module named 'apex'\n", "failed (exitcode: -9) local_rank: 0\n"
    parsed = api.parse(write(caught + bar_of_20_s(range(1, 40)) + killed))
    assert "The job ended with exitcode: -9." in parsed.warnings


def test_anonymize_keeps_only_the_class_of_a_fatal_error(cli, write):
    log = write(bar_of_20_s(range(1, 40)) + "[rank0]: RuntimeError: Connection reset by gpu-secret-17:29500\n")
    assert "The job ended with RuntimeError." in cli.json("parse", log, "--anonymize")["warnings"]


def test_watch_reads_dockers_records(samples, write):
    lines = (samples / "frameworks/captured_torchtitan_fsdp_tp.log").read_text().splitlines(keepends=True)
    log = write("".join(json.dumps({"log": line, "stream": "stdout"}) + "\n" for line in lines))
    assert [update.step for update in api.watch(log, follow=False)] == [1, 2, 3, 4, 5]


def test_nemos_own_vocabulary_goes_over_its_tokenizers(samples, write):
    text = (samples / "frameworks/synthetic_nemo.log").read_text()
    text = re.sub(r"(?m)^.*override_vocab_size.*\n", "", text)
    text = re.sub(r"(?m)^( +)hidden_size:", r"\1override_vocab_size: 152064\n\g<0>", text)
    padded = "Padded vocab_size: 50304, original vocab_size: 50257, dummy tokens: 47.\n"
    assert api.parse(write(text + padded)).run["vocab"] == 152064
