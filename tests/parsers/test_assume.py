"""What `--assume` takes."""

import json

import pytest

from commtrace import api
from commtrace.parsers.assume.items import assumed_facts
from commtrace.runtime.errors import InputError, UsageError

LLAMA = {
    "hidden_act": "silu",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "max_position_embeddings": 131072,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": 128256,
}
LLAMA_FACTS = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "ffn": 14336, "gated_mlp": True}
LLAMA_FACTS |= {"vocab": 128256, "tied_embeddings": False}


@pytest.fixture
def facts_of(write):
    return lambda config: assumed_facts([write(json.dumps(config), "config.json")]).known()


def test_a_hugging_face_config_gives_the_shape_but_not_how_it_was_trained(facts_of):
    assert facts_of(LLAMA) == facts_of({"text_config": LLAMA, "vision_config": {"hidden_size": 8}}) == LLAMA_FACTS


def test_other_model_families_use_other_names(facts_of):
    gpt2 = {"n_embd": 768, "n_layer": 12, "n_head": 12, "n_inner": None, "activation_function": "gelu_new"}
    assert facts_of(gpt2) == {"layers": 12, "hidden": 768, "heads": 12, "gated_mlp": False, "tied_embeddings": True}
    moe = facts_of(LLAMA | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768})
    assert (moe["experts"], moe["top_k"], moe["expert_ffn"]) == (128, 8, 768)


def test_a_models_folder_stands_for_its_config(write):
    assert assumed_facts([write(json.dumps(LLAMA).encode("utf-16"), "llama/config.json").parent]).known() == LLAMA_FACTS


def test_a_deepspeed_config_gives_its_settings_and_defaults(facts_of):
    config = {
        "train_batch_size": 512,
        "train_micro_batch_size_per_gpu": "auto",
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 2e8, "offload_param": {"device": "nvme"}},
    }
    assert facts_of(config) == {
        "zero": 3,
        "offload": "all",
        "offload_device": "nvme",
        "precision": "bf16",
        "global_batch": 512,
        "bucket_bytes": 400_000_000,
        "overlap_dp": True,
        "overlap_gather": True,
    }


def test_what_the_trainer_fills_in_stays_unknown(facts_of):
    assert "precision" not in facts_of({"fp16": {"enabled": False}, "bf16": {"enabled": "auto"}})


def test_the_logger_is_on_whenever_its_section_exists(facts_of):
    assert facts_of({"comms_logger": {"enabled": False}})["comms_logger"] is True


def test_later_items_win(write):
    facts = assumed_facts(["layers=2", write(json.dumps(LLAMA), "a.json"), write("hidden = 64\n", "b.toml"), "heads=4"])
    assert (facts.layers, facts.hidden, facts.heads) == (32, 64, 4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"fp16": {},}', "not valid JSON"),
        ('{"a":' * 10**5, "not valid JSON"),
        ('{"name": "x"}', "neither a DeepSpeed"),
    ],
    ids=["comma", "deep", "unrelated"],
)
def test_an_unusable_config_is_refused(write, content, cause):
    with pytest.raises(InputError, match=cause):
        assumed_facts([write(content)])


def test_a_missing_file_is_a_wrong_call():
    with pytest.raises(UsageError, match="no such file"):
        assumed_facts(["x" * 5000])


def test_deepspeeds_stage_3_settings_are_read_in_its_own_units(facts_of):
    zero = {
        "stage": 3,
        "stage3_prefetch_bucket_size": 5e6,
        "stage3_param_persistence_threshold": 0,
        "stage3_max_reuse_distance": 1e9,
        "mics_shard_size": 8,
        "zero_quantized_weights": True,
        "zero_quantized_gradients": True,
        "offload_optimizer": {"device": "cpu", "ratio": 0.3},
    }
    facts = facts_of({"zero_optimization": zero, "bf16": {"enabled": True}, "communication_data_type": "fp32"})
    expected = {"prefetch_bytes": 10**7, "persistent_params": 0, "reused_params": 5 * 10**8, "shard_size": 8}
    expected |= {"quantized_weights": True, "quantized_gradients": True, "offload_fraction": 0.3}
    assert facts.items() >= (expected | {"reduce_precision": "fp32"}).items()
    assert facts_of({"zero_optimization": zero | {"stage3_prefetch_bucket_size": 0}})["overlap_gather"] is False


def test_a_deepspeed_key_that_is_not_modelled_is_named_if_it_is_on(facts_of):
    config = {"zero_optimization": {"stage": 2, "next_year": 4}, "curriculum_learning": {"enabled": False}, "later": 0}
    assert facts_of(config)["unmodelled"] == "next_year"


def test_a_config_takes_what_it_leaves_out_from_its_class(facts_of):
    facts = facts_of({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "hidden_size": 2560}})
    assert (facts["vocab"], facts["heads"], facts["head_dim"], facts["gated_mlp"]) == (262_208, 8, 256, True)
    assert (facts["window"], facts["full_attention_every"]) == (4096, 6)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "t5", "d_model": 512, "num_layers": 6, "is_encoder_decoder": True},
        {"model_type": "rwkv", "hidden_size": 512, "num_hidden_layers": 6},
        LLAMA | {"model_type": "next_year", "ssm_width": 64},
        LLAMA | {"layer_types": ["full_attention", "wavelet"]},
    ],
)
def test_a_model_of_other_layers_gets_no_shape(facts_of, config):
    assert facts_of(config) == {"architecture": "other"}


def test_a_family_that_is_not_known_is_read_as_a_plain_decoder_and_named(facts_of):
    assert facts_of(LLAMA | {"model_type": "next_year"}) == LLAMA_FACTS | {"unmodelled": "model_type=next_year"}


def test_autocast_and_wide_gradients_are_read_from_a_deepspeed_config(write):
    config = (
        '{"zero_optimization": {"stage": 1}, "fp16": {"enabled": false}, "data_types": {"grad_accum_dtype": "fp32"}, '
        '"torch_autocast": {"enabled": true, "dtype": "bfloat16"}}'
    )
    run = api.parse(write("gpus = 8\n", "run.toml"), assume=[write(config, "ds.json")]).run
    assert (run["precision"], run["fp32_gradients"], run["unmodelled"]) == ("bf16", True, "torch_autocast")
    assert run["reduce_precision"] == "bf16"
