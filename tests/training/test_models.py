"""Counts are those of the models that Transformers builds, or worked by hand from the papers."""

import pytest

from commtrace import api
from commtrace.trace.vocabulary import facts_from
from commtrace.training.build import job_of
from commtrace.training.defaults import with_defaults
from commtrace.training.model import model_of
from commtrace.training.names import with_names_resolved
from commtrace.training.program import program_of
from commtrace.training.totals import flops_per_token, params_of

SMALL = {"layers": 4, "hidden": 1024, "heads": 8, "vocab": 8192, "gated_mlp": True, "ffn": 512}


def model(**facts):
    return model_of(with_defaults(with_names_resolved(facts_from(facts))))


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("gpt3-175b", 174_604_259_328),
        ("llama3-8b", 8_030_261_248),
        ("llama3-70b", 70_553_706_496),
        ("llama3-405b", 405_853_388_800),
        ("llama4-scout", 107_769_861_120),
        ("llama4-maverick", 400_711_848_960),
        ("qwen2.5-7b", 7_615_616_512),
        ("qwen2.5-72b", 72_706_203_648),
        ("qwen3-32b", 32_762_123_264),
        ("qwen3-30b-a3b", 30_532_122_624),
        ("qwen3-235b-a22b", 235_093_634_560),
        ("mixtral-8x7b", 46_702_792_704),
        ("mixtral-8x22b", 140_630_071_296),
        ("deepseek-v2-lite", 15_706_484_224),
        ("deepseek-v2", 235_741_434_880),
        ("gpt-oss-20b", 20_914_757_184),
        ("gpt-oss-120b", 116_829_156_672),
        ("gemma3-27b", 27_009_346_304),
    ],
)
def test_known_models_have_their_published_parameters(name, params):
    assert params_of(model(model=name)).total == pytest.approx(params, rel=1e-4)


def test_deepseek_v3_by_hand():
    whole, plain = model(model="deepseek-v3", mtp_layers=1), model(model="deepseek-v3", mtp_layers=0)
    assert params_of(whole)[:2] == pytest.approx((671_026e6, 37_552e6 - 1_853e6 / 2), rel=2e-5)
    gflops = [flops_per_token(each, seq) / 1e9 for each, seq in ((plain, 1), (plain, 4096), (whole, 4096))]
    assert gflops == pytest.approx([220, 220 + 31, 220 + 31 + 10], abs=0.7)


def test_latent_attention_keeps_186_kb_a_token():
    job = job_of(with_names_resolved(facts_from({"model": "deepseek-v3", "seq": 1, "gpus": 1, "global_batch": 1})))
    kept_bytes = sum(part.kept_bytes for part in job.model.layers[0][0].parts(job.recipe, job.split))
    assert kept_bytes - 2 * 7168 == pytest.approx(186e3, rel=0.005)  # Beside the residual stream.


def test_each_chosen_expert_costs_six_flops_a_parameter():
    one, three = (flops_per_token(model(**SMALL, experts=8, top_k=k), 1024) for k in (1, 3))
    assert three - one == pytest.approx(6 * 4 * 2 * 3 * 1024 * 512)


def test_a_window_shortens_attention_except_in_the_full_layers():
    full, sliding = (
        flops_per_token(model(**SMALL, **more), 4096) for more in ({}, {"window": 1024, "full_attention_every": 4})
    )
    assert full - sliding == pytest.approx(3 * 12 * 1024 * (4096 / 2 - (1024 - 1024**2 / (2 * 4096))))


def test_lora_trains_few_parameters_and_skips_the_weight_gradients():
    llama = model(model="llama3-8b")
    assert params_of(llama, 16).trainable == 32 * 16 * (2 * (4096 + 4096) + 2 * (4096 + 1024)) == 13_631_488
    assert flops_per_token(llama, 1, 16) / flops_per_token(llama, 1) == pytest.approx(4 / 6, rel=0.005)


@pytest.mark.parametrize(
    ("mixer", "params"),
    [
        # Projections in and out, the convolution, and what each head or channel has besides.
        ("gated-delta-net", 1024 * (2 * 2048 + 2 * 4096 + 64 + 4096) + 4 * 8192 + 2 * 32 + 128),
        ("mamba2", 1024 * (2 * 2048 + 2 * 1024 + 32 + 2048) + 5 * 4096 + 3 * 32 + 2048),
        ("mamba", 1024 * 3 * 2048 + 2048 * (5 + 64 + 2 * 16 + 64 + 1 + 16 + 1)),
    ],
)
def test_a_recurrent_mixer_has_its_own_parameters_and_no_work_that_grows(mixer, params):
    hybrid = model(**SMALL, mixer=mixer, attention_layers=1)
    assert params_of(hybrid).total - params_of(model(**SMALL)).total == 3 * (params - 4 * 1024**2)
    assert flops_per_token(hybrid, 4096) - flops_per_token(hybrid, 2048) == pytest.approx(6 * 1024 * 2048)


def test_equal_layers_are_worked_out_once():
    facts = {"model": "deepseek-v3", "seq": 4096, "gpus": 1024, "pp": 16, "ep": 64, "global_batch": 4096}
    assert len(set(program_of(job_of(with_names_resolved(facts_from(facts)))).chunks)) <= 5


def test_an_unknown_model_lists_the_near_ones(write):
    with pytest.raises(api.UsageError, match="did you mean llama3-70b"):
        api.parse(write("gpus = 8", "run.toml"), assume={"model": "llama-3-70b"})
