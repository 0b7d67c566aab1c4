"""The model's shape, and its layers' places in the pipeline, from the argument dump."""

import re

from commtrace.parsers.formats.megatron.arguments import Arguments, Values

_LINEAR_ATTENTION = ("gated_delta_net", "gdn")
# A layout's repeats, as in Et|(tt|)*14,mL
_REPEATS = (re.compile(r"\(([^()]{1,99})\)\*([0-9]{1,3})"), re.compile(r"([^)])\*([0-9]{1,3})"))
_LONGEST_LAYOUT = 4096


def model_values(arguments: Arguments) -> Values:
    values = _decoder(arguments) | _attention(arguments) | _experts(arguments) | _hybrid(arguments)
    if arguments.count("decoder_num_layers") or _has_unknown_layers(arguments):
        values["architecture"] = "other"
    return values


def implied_model_values(arguments: Arguments) -> Values:
    """Before their flags existed, every linear layer had a bias and positions were learned."""
    kind = arguments.text("position_embedding_type") or "absolute"
    is_learned = kind.endswith(("absolute", "learned")) and arguments.flag("add_position_embedding") is not False
    is_learned &= not arguments.on("use_rotary_position_embeddings")
    return {"biases": "all", "positions": arguments.count("max_position_embeddings") if is_learned else None}


def _decoder(arguments: Arguments) -> Values:
    untied, biased = arguments.flag("untie_embeddings_and_output_weights"), arguments.flag("add_bias_linear")
    values = {
        "layers": arguments.count("num_layers"),
        "hidden": arguments.count("hidden_size"),
        "ffn": arguments.count("ffn_hidden_size"),
        "gated_mlp": arguments.flag("swiglu", "quick_geglu", "gated_linear_unit"),
        "vocab": arguments.count("padded_vocab_size"),
        "tied_embeddings": None if untied is None else not untied,
        "biases": None if biased is None else "all" if biased else "qkv" if arguments.on("add_qkv_bias") else "none",
        "mtp_layers": arguments.count("mtp_num_layers"),
        "seq": arguments.count("seq_length"),
    }
    if (arguments.text("glu_activation") or "").endswith("glu"):
        values["gated_mlp"] = True
    if not arguments.is_neox:
        return values
    # GPT-NeoX rescales intermediate_size for a gated activation, differently from one version to the next.
    rescaled = (arguments.text("activation") or "").endswith(("glu", "bilinear"))
    ffn = None if rescaled else arguments.count("intermediate_size")
    return values | {"gated_mlp": rescaled or arguments.text("mlp_type") == "llama", "ffn": ffn}


def _attention(arguments: Arguments) -> Values:
    grouped, window = arguments.on("group_query_attention"), arguments.counts("window_size")
    values = {
        "heads": arguments.count("num_attention_heads"),
        "kv_heads": arguments.count("num_query_groups" if grouped else "num_key_value_heads"),
        "head_dim": arguments.count("kv_channels"),
        "attention_gate": arguments.on("attention_output_gate") or None,
    }
    if window and window[0] > 0:
        full = _full_layers(arguments, "window_attn_skip_freq")
        values |= {"window": window[0], "full_attention_every": full and (arguments.count("num_layers") or 0) // full}
    if arguments.on("multi_latent_attention"):
        names = {"head_dim": "qk_head_dim", "rope_head_dim": "qk_pos_emb_head_dim"}
        values |= {
            fact: arguments.count(names.get(fact, fact))
            for fact in (*names, "kv_lora_rank", "q_lora_rank", "v_head_dim")
        }
    return values


def _full_layers(arguments: Arguments, name: str) -> int | None:
    """Those with plain attention, from their period, or from a list with a 0 for each."""
    if not (pattern := arguments.counts(name)):
        return None
    return pattern.count(0) if pattern[1:] else (arguments.count("num_layers") or 0) // max(1, pattern[0])


def _experts(arguments: Arguments) -> Values:
    if (experts := arguments.count("num_experts") or 1) == 1:
        return {}
    pattern = arguments.counts("moe_layer_freq") or [1]
    dense_layers = pattern.index(1) if pattern[1:] and 1 in pattern else 0
    period = round((len(pattern) - dense_layers) / max(1, pattern.count(1))) if pattern[1:] else pattern[0]
    mixed = dense_layers or period > 1 or arguments.text("hybrid_layer_pattern")
    return {
        "experts": experts,
        "top_k": arguments.count("moe_router_topk"),
        "expert_ffn" if mixed else "ffn": arguments.count("moe_ffn_hidden_size") or arguments.count("ffn_hidden_size"),
        "expert_hidden": arguments.count("moe_latent_size"),
        "shared_expert_ffn": arguments.count("moe_shared_expert_intermediate_size"),
        "dense_layers": dense_layers or None,
        "moe_every": period if period > 1 else None,
        "routed_nodes": arguments.count("moe_router_group_topk"),
    }


def _hybrid(arguments: Arguments) -> Values:
    letters = _lettered(arguments).replace("|", "")
    values: Values = {"layer_pattern": letters.replace("G", "M"), "layers": len(letters)} if letters else {}
    if "M" in letters:
        heads, width = arguments.count("mamba_num_heads"), arguments.count("mamba_head_dim")
        return values | {
            "mixer": "mamba2",
            "mixer_heads": heads or (width and 2 * (arguments.count("hidden_size") or 0) // width),
            "mixer_width": heads and width and heads * width,
            "mixer_groups": arguments.count("mamba_num_groups"),
            "mixer_state": arguments.count("mamba_state_dim"),
        }
    if "G" in letters or arguments.text("experimental_attention_variant") in _LINEAR_ATTENTION:
        heads, width = arguments.count("linear_num_value_heads"), arguments.count("linear_value_head_dim")
        return values | {
            "mixer": "gated-delta-net",
            "attention_layers": _full_layers(arguments, "linear_attention_freq"),
            "mixer_heads": heads,
            "mixer_width": heads and width and heads * width,
            "mixer_groups": arguments.count("linear_num_key_heads"),
            "mixer_state": arguments.count("linear_key_head_dim"),
        }
    return values


def _lettered(arguments: Arguments) -> str:
    """A hybrid's layers, with a bar between chunks. Those of multi-token prediction follow a slash."""
    return (arguments.text("hybrid_layer_pattern") or "").partition("/")[0]


def _has_unknown_layers(arguments: Arguments) -> bool:
    letters = set(_lettered(arguments))
    return bool(
        letters - set("MG*-E|")
        or {"M", "G"} <= letters
        or (arguments.on("is_hybrid_model") and not letters)
        or arguments.text("experimental_attention_variant") not in (None, *_LINEAR_ATTENTION)
        or arguments.text("heterogeneous_layers_config_encoded_json")
    )


def chunk_layers(arguments: Arguments) -> list[int] | None:
    """None where the chunks are equal."""
    if "|" in (letters := _lettered(arguments)):
        return [len(chunk) for chunk in letters.split("|")]
    if layout := arguments.text("pipeline_model_parallel_layout"):
        for repeat in _REPEATS:
            layout = repeat.sub(lambda match: match[1] * int(match[2]), layout[:_LONGEST_LAYOUT].replace(",", ""))
        return [chunk.count("t") for chunk in layout.split("|")] if re.fullmatch(r"[ELtm|]+", layout) else None
    layers, pp = arguments.count("num_layers"), arguments.count("pipeline_model_parallel_size") or 1
    vpp = arguments.count("virtual_pipeline_model_parallel_size") or 1
    if not layers or not 1 < pp * vpp <= _LONGEST_LAYOUT or pp == 1:
        return None
    first, last = (arguments.count(f"decoder_{end}_pipeline_num_layers") for end in ("first", "last"))
    ends = {stage: count for stage, count in ((0, first), (pp - 1, last)) if count is not None}
    if arguments.on("standalone_embedding_stage"):
        ends[0] = 0
    if ends:
        each = (layers - sum(ends.values())) // max(1, pp - len(ends))
        return [ends.get(stage, each) // vpp for stage in range(pp)] * vpp
    embedding, loss = (arguments.on(f"account_for_{end}_in_pipeline_split") for end in ("embedding", "loss"))
    each = (layers + embedding + loss) // (pp * vpp)
    return [each - embedding, *[each] * (pp * vpp - 2), each - loss] if embedding or loss else None
