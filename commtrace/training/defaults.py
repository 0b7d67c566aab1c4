"""The stated defaults for facts that a run leaves out."""

from typing import Any

from commtrace.trace.facts import MODEL_FACTS, Facts, Origin
from commtrace.training.frameworks import framework_of

_GPT2_VOCAB = 50_304
_LLAMA2_VOCAB = 32_000
_HEAD_DIM = 128
# GPT-3, Llama and their kin keep about this many hidden units per layer of depth (Kaplan et al. 2020, figure 5).
_ASPECT_RATIO = 110
_MOMENT_BYTES = {"adam": 8, "muon": 4, "sgd": 4}


def shape_known(facts: Facts) -> bool:
    """Whether the facts give a model that the blocks can describe."""
    return bool(facts.layers and facts.hidden) and facts.architecture != "other"


def default_settings(facts: Facts) -> dict[str, Any]:
    """The defaults that do not depend on the model."""
    framework = framework_of(facts)
    zero = framework.defaults["zero"] if facts.zero is None else facts.zero
    defaults = framework.defaults | framework.zero3_defaults if zero == 3 else framework.defaults
    if not (steady_replicas := framework.rules.bucket_replicas):
        return defaults
    replicas = facts.gpus // ((facts.tp or 1) * (facts.pp or 1)) if facts.gpus else (facts.dp or 1) * (facts.cp or 1)
    # It is a count of elements, and the default is given for fp32.
    size_bytes = defaults["bucket_bytes"] // (2 if facts.fp32_gradients is False and facts.precision != "fp32" else 1)
    return defaults | {"bucket_bytes": size_bytes * max(replicas, steady_replicas) // steady_replicas}


def with_defaults(facts: Facts) -> Facts:
    """Every fact that a Job needs, given the model's shape or its parameter count, `seq` and the GPU count."""
    if not shape_known(facts) and facts.params:
        shape = _typical_shape(facts.params, facts.vocab or _GPT2_VOCAB)
        facts = facts.forget(*MODEL_FACTS, "chunk_layers", "ep", "etp") if facts.architecture == "other" else facts
        facts = facts.learn(Origin.ASSUMED, **shape, kv_heads=shape["heads"], gated_mlp=False, tied_embeddings=True)
    assert facts.hidden
    heads, gated = facts.heads or max(1, facts.hidden // _HEAD_DIM), bool(facts.gated_mlp)
    return facts.fill(Origin.ASSUMED, **default_settings(facts)).fill(
        Origin.ASSUMED,
        heads=heads,
        kv_heads=heads,
        head_dim=max(1, facts.hidden // heads),
        gated_mlp=gated,
        ffn=facts.hidden * 8 // 3 if gated else 4 * facts.hidden,
        vocab=_LLAMA2_VOCAB if gated else _GPT2_VOCAB,
        tied_embeddings=not gated,
        top_k=min(2, facts.experts) if facts.experts else None,
        moment_bytes=_MOMENT_BYTES[facts.optimizer or "adam"] // (2 if facts.master_weights is False else 1),
        micro_batch=1,
        # Fused attention has no scores to drop. These are what Megatron advises for experts.
        recompute_modules="moe_act+layernorm+mla_up_proj" if (facts.experts or 1) > 1 else None,
    )


def _typical_shape(params: int, vocab: int) -> dict[str, int]:
    """Facts of a GPT-like model with `params` parameters, to stand in for one whose shape is unknown."""
    hidden = max(1, round((params * _ASPECT_RATIO / 12) ** (1 / 3) / _HEAD_DIM)) * _HEAD_DIM
    vocab = min(vocab, max(1, params // (2 * hidden)))
    in_layers = params - vocab * hidden
    layers = max(1, round(in_layers / (12 * hidden**2)))
    ffn = max(1, round((in_layers / layers / hidden - 4 * hidden) / 2))
    return {"layers": layers, "hidden": hidden, "heads": hidden // _HEAD_DIM, "ffn": ffn, "vocab": vocab}
