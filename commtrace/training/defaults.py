"""The stated defaults for facts that a run leaves out."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

from commtrace.trace.facts import Facts, Origin
from commtrace.training.model import typical_shape

KernelGrade = Literal["unfused", "portable", "tuned"]

_GPT2_VOCAB = 50_304
_LLAMA2_VOCAB = 32_000


@cache
def frameworks() -> dict[str, dict[str, Any]]:
    table = tomllib.loads((Path(__file__).with_name("data") / "frameworks.toml").read_text(encoding="utf-8"))
    return {name: table["unknown"] | settings for name, settings in table.items()}


def with_release_settled(facts: Facts) -> Facts:
    """Tells Megatron Core from older Megatron-LM once, so that a what-if cannot change the kernels by accident."""
    if facts.framework != "megatron-lm" or facts.flash_attention is not None:
        return facts
    # Each of these arrived with or after Transformer Engine.
    if facts.zero or (facts.cp or 1) > 1 or facts.gated_mlp or facts.precision == "fp8":
        return facts.learn(Origin.ASSUMED, framework="megatron-core")
    return facts.learn(Origin.ASSUMED, flash_attention=False)


def _settings(facts: Facts) -> dict[str, Any]:
    return frameworks().get(with_release_settled(facts).framework or "", frameworks()["unknown"])


def kernels_of(facts: Facts) -> KernelGrade:
    kernels: KernelGrade = _settings(facts)["kernels"]
    return "portable" if kernels == "unfused" and facts.flash_attention else kernels


def shape_known(facts: Facts) -> bool:
    return not facts.lacks("layers", "hidden")


def default_settings(facts: Facts) -> dict[str, Any]:
    """The defaults that do not depend on the model."""
    settings = {name: value for name, value in _settings(facts).items() if name != "kernels"}
    if facts.zero == 3:
        settings |= {"overlap_dp": True, "overlap_gather": True}  # Every ZeRO-3 and FSDP prefetches by default.
    return settings | {"precision": "bf16", "recompute": "none"}


def with_defaults(facts: Facts) -> Facts:
    """Every fact that a Job needs, given the model's shape or its parameter count, `seq` and the GPU count."""
    if not shape_known(facts) and facts.params:
        shape = typical_shape(facts.params, facts.vocab or _GPT2_VOCAB)
        facts = facts.learn(Origin.ASSUMED, **shape, kv_heads=shape["heads"], gated_mlp=False, tied_embeddings=True)
    assert facts.hidden
    heads, gated = facts.heads or max(1, facts.hidden // 128), bool(facts.gated_mlp)
    return facts.fill(
        Origin.ASSUMED,
        **default_settings(facts),
        heads=heads,
        kv_heads=heads,
        head_dim=max(1, facts.hidden // heads),
        gated_mlp=gated,
        ffn=facts.hidden * 8 // 3 if gated else 4 * facts.hidden,
        vocab=_LLAMA2_VOCAB if gated else _GPT2_VOCAB,
        tied_embeddings=not gated,
        top_k=min(2, facts.experts) if facts.experts else None,
        micro_batch=1,
    )
