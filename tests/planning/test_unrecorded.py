"""Plans and replays from a model's name alone."""

import json

import pytest
from pytest import approx

from commtrace import api
from commtrace.trace.model import Trace

SPACE = {"model": "llama3-8b", "gpu": "a100,h100,h800", "gpus": 16, "pp": 1, "micro_batch": 1}


@pytest.fixture(scope="module")
def answer():
    return api.plan(tokens="10B", space=SPACE)


def test_no_saving_is_claimed_against_a_run_that_never_was(answer):
    assert answer.baseline is None and answer.least_change is None and answer.launch.remove == []
    assert "seq=4096, global_batch=1024" in answer.assumptions[0]
    assert answer.best.step_high_s > 1.25 * answer.best.step_s


def test_each_gpu_has_a_row_for_each_precision_that_it_can_run(answer):
    rows = {(offer.gpu, offer.precision): offer for offer in answer.by_gpu}
    assert set(rows) == {("a100-sxm-80gb", "bf16")} | {(g, p) for g in ("h100-sxm", "h800") for p in ("bf16", "fp8")}
    assert (rows["h800", "fp8"].usd, rows["h800", "fp8"].remark) == (None, "no on-demand price")
    row = rows["h100-sxm", "bf16"]
    assert row.tokens_per_s_per_gpu == approx(1024 * 4096 / row.step_s / 16)
    # 6 FLOPs for each of 7.5 B weights past the embedding, and causal attention over 4,096 tokens in 32 layers.
    assert row.flops_per_s_per_gpu / row.tokens_per_s_per_gpu == approx(6 * 7.505e9 + 6 * 32 * 4096 * 4096, rel=0.07)
    assert row.usd_low < row.usd == approx(16 * 6.16 * row.time_s / 3600) and row.usd < row.usd_high


def test_a_replay_takes_the_quickest_layout_unless_it_is_given_one():
    asked = {"model": "llama3-8b", "gpu": "h100", "gpus": 16}
    free, split = api.replay(what_if=asked), api.replay(what_if=asked | {"tp": 8, "pp": 2})
    assert (split.target["tp"], split.target["pp"]) == (8, 2)
    assert free.fits and free.step_s < split.step_s


def test_a_hugging_face_config_alone_is_a_job(write, answer):
    shape = {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": False}
    config = write(json.dumps({"model_type": "llama"} | shape | heads), "config.json")
    space = {name: value for name, value in SPACE.items() if name != "model"}
    assert api.plan(config, tokens="10B", space=space).best.usd == approx(answer.best.usd)


def test_61_layers_get_a_pipeline():
    space = {"model": "deepseek-v3", "gpu": "b200", "gpus": 256, "tp": 1, "ep": 8, "precision": "fp8"}
    answer = api.plan(tokens="1T", space=space)
    (layout,) = (text for text in answer.launch.arguments if "layout" in text)
    assert answer.best.settings["pp"] > 1 and layout.count("|") + 1 >= answer.best.settings["pp"]


def test_too_few_gpus_name_a_count_that_would_do():
    with pytest.raises(api.InputError, match=r"nearest miss.*--gpus (16|32) would do"):
        api.plan(tokens="1B", space={"model": "llama3-70b", "gpu": "h100", "gpus": 8})


@pytest.mark.parametrize(
    ("name", "typed", "near"), [("model", "lama3-8b", "llama3-8b"), ("framework", "titan", "torchtitan")]
)
def test_an_unknown_name_lists_the_near_ones(name, typed, near):
    with pytest.raises(api.CommtraceError, match=near):
        api.plan(tokens="1B", space=SPACE | {name: typed})


def test_steps_and_tokens_reach_for_the_same_gpus():
    space = SPACE | {"gpu": "h100", "gpus": "auto", "tp": 1, "cp": 1}
    by_steps, by_tokens = (
        api.plan(**work, deadline="3d", space=space) for work in ({"steps": 50_000}, {"tokens": 50_000 * 2**22})
    )
    assert by_steps.best.settings == by_tokens.best.settings


def test_the_fastest_plan_gives_each_gpu_a_sequence_and_says_where_it_stopped():
    fastest = api.plan(tokens="1T", objective="time", space=SPACE | {"gpu": "h100", "gpus": "auto", "tp": 1, "cp": 1})
    assert fastest.best.settings["gpus"] == 1024
    assert any("No more than 1,024 GPUs were tried" in caveat for caveat in fastest.caveats)
    assert "--bf16" in fastest.launch.arguments


def test_a_replay_keeps_the_dp_that_was_asked_for():
    target = api.replay((), {"model": "llama3-8b", "gpu": "h100", "gpus": 64, "dp": 16}).target
    assert target["tp"] * target.get("cp", 1) * target.get("pp", 1) == 64 // 16


@pytest.mark.parametrize(("flag", "value"), [("--seq", "8,192"), ("--node-gbps", "3,200"), ("--gpus", "1,024")])
def test_a_thousands_comma_is_no_list(cli, flag, value):
    assert "a list or one number" in cli.error("plan", "--model", "llama3-8b", flag, value, status=2)


def test_a_report_invents_no_run():
    report = api.report(Trace.of(), assume={"model": "llama3-8b"})
    assert report.baseline is None and "no run" in report.left_out[0].reason


def test_a_history_cannot_be_compressed(cli, tmp_path):
    assert "drop the .gz" in cli.error("plan", "--model", "llama3-8b", "--history", tmp_path / "h.csv.gz", status=2)


@pytest.mark.parametrize(("gpu", "asked", "precision"), [("v100", {}, "fp16"), ("a100", {"precision": "fp8"}, "fp8")])
def test_a_layout_is_found_for_a_gpu_without_the_format(gpu, asked, precision):
    found = api.replay((), {"model": "llama2-13b", "gpu": gpu, "gpus": 32, "global_batch": 64} | asked)
    assert (found.fits, found.target["precision"]) == (True, precision)
