"""What `--assume` takes."""

import json

import pytest

from commtrace.parsers.assume import assumed_facts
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
    assert (moe["experts"], moe["top_k"], moe["ffn"]) == (128, 8, 768)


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
