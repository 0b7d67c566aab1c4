"""A model's shape from its Hugging Face `config.json`, by the entries of training/data/architectures.toml."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.tables import table_of

Config = Mapping[str, Any]

_MOST_LAYERS = 10_000
_GATED_ACTIVATIONS = ("silu", "swish", "swiglu", "geglu")
_PLAIN_LAYERS = {"full_attention", "attention", "sliding_attention", "chunked_attention"}
_RECURRENT_LAYERS = {"linear_attention", "mamba"}
_LETTERS = {"mamba": "M", "linear_attention": "M", "attention": "*", "full_attention": "*", "mlp": "-", "moe": "E"}
_MIXER_FACTS = ("attention_layers", "mixer_width", "mixer_heads", "mixer_groups", "mixer_state")
_EXPERT_FACTS = ("experts", "top_k", "expert_ffn", "expert_hidden", "shared_expert_ffn", "dense_layers", "moe_every")
# In the config of a family that has no entry, these show layers that a plain reading would get wrong.
_FOREIGN_KEY = re.compile(r"expert|moe|mamba|ssm|linear_|conv|state_size|encoder|lora_rank|block_configs|recurrent")


def is_model_config(config: Config) -> bool:
    language_model = _language_model(config)
    return bool(_read(_table()["keys"]["hidden"], language_model) or _family(language_model))


def model_facts(config: Config) -> Facts:
    """The longest sequence and the stored number format say nothing of how the model was trained, and are left."""
    stated = _language_model(config)
    family, name = _family(stated), str(stated.get("model_type", ""))
    config = family.get("defaults", {}) | stated
    keys = _table()["keys"] | family.get("keys", {})
    values = family.get("facts", {}) | {fact: read for fact in keys if (read := _read(keys[fact], config)) is not None}
    _settle_attention(values, config)
    _settle_experts(values, config)
    if _is_foreign(config, family, values) or name in _table()["other"].split():
        return Facts().learn(Origin.ASSUMED, architecture="other")
    if not family:
        _guess_by_activation(values, config)
        values["unmodelled"] = f"model_type={name[:40]}" if re.fullmatch(r"[\w.-]+", name) else None
    return facts_from_log(Origin.ASSUMED, **values)


def _table() -> dict[str, Any]:
    return table_of("architectures")


def _language_model(config: Config) -> dict[str, Any]:
    """A multimodal model keeps it one level down. Other sections' keys become `section.key`."""
    inner = config.get("text_config")
    config = {**config, **inner} if isinstance(inner, dict) else config
    nested = {
        f"{name}.{key}": value for name, part in config.items() if isinstance(part, dict) for key, value in part.items()
    }
    return {**config, **nested}


def _family(config: Config) -> dict[str, Any]:
    families, name = _table()["families"], str(config.get("model_type"))
    family: dict[str, Any] = families.get(name) or families.get(f"{name}_text") or {}
    return family


def _read(expressions: Sequence[str], config: Config) -> Any:
    """The first that the config has all the keys of."""
    return next((value for each in expressions if (value := _value(each, config)) is not None), None)


def _value(expression: str, config: Config) -> Any:
    """A key, or a product or quotient of two keys or numbers."""
    left, *rest = (
        int(term) if term.isdigit() else config.get(term, term if term in "*/" else None) for term in expression.split()
    )
    if not rest:
        return left
    operator, right = rest
    if not (isinstance(left, int) and isinstance(right, int) and right):
        return None
    return left * right if operator == "*" else left // right


def _layer_types(config: Config, *keys: str) -> list[str]:
    return next(([str(kind) for kind in config[key]] for key in keys if isinstance(config.get(key), list)), [])


def _settle_attention(values: dict[str, Any], config: Config) -> None:
    if config.get("multi_query") is True and config.get("new_decoder_architecture") is not True:
        values["kv_heads"] = 1
    kinds = _layer_types(config, "layer_types", "layers_block_type")
    full = kinds.count("full_attention") + kinds.count("attention")
    if {"mlp", "moe"} & set(kinds):
        values["layer_pattern"] = "".join(_LETTERS.get(kind, "?") for kind in kinds)
    if values.get("layer_pattern") == "M" and isinstance(values.get("layers"), int):  # Of all its layers.
        values["layer_pattern"] *= min(values["layers"], _MOST_LAYERS)
    if isinstance(values.get("layer_pattern"), str):
        values["layers"] = len(values["layer_pattern"])
    if not values.get("mixer"):
        values |= dict.fromkeys(_MIXER_FACTS)
    elif indices := _layer_types(config, "attn_layer_indices"):
        values["attention_layers"] = len(indices)
    elif kinds:
        values["attention_layers"] = full
    if kinds and 0 < full < len(kinds):
        values["full_attention_every"] = len(kinds) // full
    is_sliding = (
        {"sliding_attention", "chunked_attention"} & set(kinds) if kinds else config.get("use_sliding_window", True)
    )
    if not (is_sliding and values.get("window")):
        values |= {"window": None, "full_attention_every": None}
    if not values.get("kv_lora_rank"):
        values |= dict.fromkeys(("q_lora_rank", "rope_head_dim", "v_head_dim"))


def _settle_experts(values: dict[str, Any], config: Config) -> None:
    if not isinstance(values.get("experts"), int) or values["experts"] <= 1:
        values |= dict.fromkeys(_EXPERT_FACTS)
    elif kinds := _layer_types(config, "mlp_layer_types"):
        sparse = [kind != "dense" for kind in kinds]
        first = sparse.index(True) if any(sparse) else len(kinds)
        values |= {"dense_layers": first, "moe_every": round((len(kinds) - first) / max(1, sum(sparse))) or 1}
    elif dense := _layer_types(config, "mlp_only_layers"):
        values["dense_layers"] = len(dense)
    if not (values.get("experts") and isinstance(config.get("n_group"), int) and config["n_group"] > 1):
        values["routed_nodes"] = None


def _is_foreign(config: Config, family: Config, values: Config) -> bool:
    kinds = set(_layer_types(config, "layer_types", "layers_block_type")) - _PLAIN_LAYERS - {"mlp", "moe"}
    if config.get("is_encoder_decoder") is True or kinds - (_RECURRENT_LAYERS if values.get("mixer") else set()):
        return True
    read = {term for each in _table()["keys"].values() for expression in each for term in expression.split()}
    read -= {term for fact in _MIXER_FACTS for expression in _table()["keys"][fact] for term in expression.split()}
    sizes = (key for key, value in config.items() if type(value) in (int, list) and value and "." not in key)
    return not family and any(_FOREIGN_KEY.search(key) for key in sizes if key not in read)


def _guess_by_activation(values: dict[str, Any], config: Config) -> None:
    if activation := _read(("hidden_act", "hidden_activation", "activation_function", "activation"), config):
        values["gated_mlp"] = activation in _GATED_ACTIVATIONS
    # Transformers once left the key out where it is true, but so does someone who shortens a Llama config by hand.
    if values.get("gated_mlp") is False:
        values.setdefault("tied_embeddings", True)
