"""Run facts from the JSON files that a job already has: its DeepSpeed config and its Hugging Face `config.json`."""

import json
from collections.abc import Mapping
from typing import Any

from commtrace.parsers.formats.deepspeed.settings import config_facts, config_settings
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log

_DEEPSPEED_KEYS = {
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
    "zero_optimization",
    "comms_logger",
    "fp16",
    "bf16",
}
# Each fact's names in the configs of Transformers' model families, the most specific first.
_MODEL_KEYS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"),
    "head_dim": ("head_dim", "kv_channels"),
    "ffn": ("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
    "vocab": ("padded_vocab_size", "vocab_size"),
    "experts": ("num_local_experts", "n_routed_experts", "num_experts"),
    "top_k": ("num_experts_per_tok",),
    "tied_embeddings": ("tie_word_embeddings",),
}
_ACTIVATION_KEYS = ("hidden_act", "hidden_activation", "activation_function", "activation")


def facts_in_config(text: str, name: str) -> Facts:
    """A value such as `auto`, which the Trainer fills in, stays unknown."""
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name}: not valid JSON ({str(error)[:100]}); remove any comments and trailing commas"
        ) from None
    # A multimodal model keeps its language model's shape one level down.
    model = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    if _first(model, _MODEL_KEYS["hidden"]) is not None:
        return _model_facts(config | model)
    if _DEEPSPEED_KEYS & config.keys():
        # The logger is on whenever its section exists, even with "enabled": false.
        logger = True if "comms_logger" in config else None
        return config_facts(config_settings(config), Origin.ASSUMED).learn(Origin.ASSUMED, comms_logger=logger)
    raise InputError(f"{name}: neither a DeepSpeed config nor a Hugging Face config.json; write other facts as TOML")


def _first(config: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), None)


def _model_facts(config: Mapping[str, Any]) -> Facts:
    """The longest sequence and the stored number format say nothing of how the model was trained, and are left."""
    values = {fact: _first(config, keys) for fact, keys in _MODEL_KEYS.items()}
    if config.get("multi_query") is True and config.get("new_decoder_architecture") is not True:
        values["kv_heads"] = 1
    gemma = str(config.get("model_type")).startswith("gemma")
    if activation := _first(config, _ACTIVATION_KEYS):
        values["gated_mlp"] = gemma or activation in ("silu", "swish", "swiglu", "geglu")
    # Transformers leaves the key out where it is true, but so does someone who shortens a Llama config by hand.
    if values["tied_embeddings"] is None and (gemma or values.get("gated_mlp") is False):
        values["tied_embeddings"] = True
    return facts_from_log(Origin.ASSUMED, **values)
