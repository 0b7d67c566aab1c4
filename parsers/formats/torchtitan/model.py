"""The model's shape from the arguments that torchtitan prints, or else from its family and parameter count."""

import re
from collections.abc import Iterable
from typing import Any

from commtrace.parsers.io.outline import outline_of
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.model import model_of
from commtrace.training.names import choices_of, with_names_resolved
from commtrace.training.totals import params_of

_SIZES = {
    "layers": "n_layers",
    "hidden": "dim",
    "heads": "n_heads",
    "kv_heads": "n_kv_heads",
    "head_dim": "head_dim",
    "vocab": "vocab_size",
    "kv_lora_rank": "kv_lora_rank",
    "q_lora_rank": "q_lora_rank",
    "rope_head_dim": "qk_rope_head_dim",
    "v_head_dim": "v_head_dim",
    "window": "sliding_window_size",
}
# The norms of queries and keys, which the blocks leave out, are below this.
_SAME_PARAMS = 0.002
_SAME_SHAPE = 0.05


def model_facts(printed: Iterable[str], family: str, params: int | None) -> Facts:
    """`printed` has each rank's copy of the arguments, of which some may be torn by others."""
    for text in printed:
        arguments = outline_of(text) if "\n" in text else dict(re.findall(r"(\w+)=([\w.-]+)(?=[,)]|$)", text))
        shape = _shape({path.rpartition(".")[2]: value for path, value in arguments.items()})
        if shape_known(shape) and (not params or _has_params(shape, params, _SAME_SHAPE)):
            return shape
    # A flavour's name can mislead, so only the count tells which known model it is.
    names = (str(name) for name in choices_of("model") if _letters(str(name)).startswith(_letters(family)))
    known = (with_names_resolved(Facts().learn(Origin.DERIVED, model=name)) for name in names)
    counted = facts_from_log(Origin.MEASURED, params=params)
    return next((shape for shape in known if params and _has_params(shape, params, _SAME_PARAMS)), counted)


def _letters(name: str) -> str:
    """`deepseek_v3` and `DeepSeekV3Model.Config` as `deepseekv3`."""
    return re.sub(r"model.*|[^a-z0-9]", "", name.lower())


def _has_params(shape: Facts, params: int, tolerance: float) -> bool:
    """Some versions count tied embeddings twice, and some not at all."""
    filled = with_defaults(shape)
    total = params_of(model_of(filled), None).total
    table = (filled.vocab or 0) * (filled.hidden or 0) if filled.tied_embeddings else 0
    return any(abs(count / params - 1) <= tolerance for count in (total, total - table, total + table))


def _shape(arguments: dict[str, str]) -> Facts:
    def size(*names: str) -> int:
        return next((int(text) for name in names if re.fullmatch("[0-9]{1,9}", text := arguments.get(name, ""))), 0)

    values: dict[str, Any] = {fact: size(name) or None for fact, name in _SIZES.items()}
    has_experts = size("num_experts") > 1 and arguments.get("moe_enabled") != "False"
    values |= {
        "gated_mlp": True,
        "tied_embeddings": arguments.get("enable_weight_tying") == "True",
        "head_dim": size("qk_nope_head_dim", "head_dim"),
        "ffn": size("inter_dim", "hidden_dim") or _llama_ffn(arguments, size("dim"), size("multiple_of")),
        "full_attention_every": 2 if values["window"] else None,
    }
    if has_experts:
        # Llama 4 shares a dense layer's width out among the experts that a token visits.
        visited = size("top_k") + size("num_shared_experts") if arguments.get("auto_scale_hidden_dim") == "True" else 1
        width = size("moe_inter_dim") or _llama_ffn(arguments, size("dim"), size("multiple_of"), max(1, visited))
        values |= {"experts": size("num_experts"), "top_k": size("top_k"), "expert_ffn": width}
        values |= {"shared_expert_ffn": width * size("num_shared_experts"), "dense_layers": size("n_dense_layers")}
        values |= {"moe_every": size("interleave_moe_layer_step")}
        values |= {"balanced_routing": arguments.get("_debug_force_load_balance")}
    return facts_from_log(Origin.MEASURED, **values)


def _llama_ffn(arguments: dict[str, str], hidden: int, multiple: int, shares: int = 1) -> int:
    """Two thirds of four times the hidden size, scaled and rounded up (torchtitan/models/llama3/model/model.py)."""
    scale = re.fullmatch(r"[0-9]{1,3}(?:\.[0-9]+)?", arguments.get("ffn_dim_multiplier", ""))
    width = int(hidden * 8 // 3 * (float(scale[0]) if scale else 1)) // shares
    return width + -width % multiple if multiple else 0
