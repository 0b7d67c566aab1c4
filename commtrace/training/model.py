"""A model as a sequence of layers, each a tuple of blocks, and which blocks its facts call for."""

from functools import lru_cache

import msgspec

from commtrace.runtime.errors import InputError
from commtrace.trace.facts import MODEL_FACTS, Facts
from commtrace.training.blocks import mixers
from commtrace.training.blocks.attention import Attention
from commtrace.training.blocks.embedding import Embedding, NextToken, Output
from commtrace.training.blocks.latent_attention import LatentAttention
from commtrace.training.blocks.mlp import Mlp
from commtrace.training.blocks.moe import Moe
from commtrace.training.ops import Block, Layer

# Each count, and the one that it cannot pass.
_AT_MOST = {"top_k": "experts", "kv_heads": "heads", "dense_layers": "layers", "attention_layers": "layers"}


class Model(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    embedding: Layer
    layers: tuple[Layer, ...]
    head: Layer
    mtp: tuple[Layer, ...] = ()  # They run after the head, and are no part of the model that is kept.


def model_of(facts: Facts) -> Model:
    """For facts that have their defaults. Raises InputError for a model that cannot exist."""
    return _model_of(tuple(getattr(facts, name) for name in MODEL_FACTS))


@lru_cache(maxsize=64)
def _model_of(values: tuple[object, ...]) -> Model:
    facts = msgspec.structs.replace(Facts(), **dict(zip(MODEL_FACTS, values, strict=True)))
    assert facts.hidden and facts.vocab and facts.layers
    _check(facts)
    embedding = Embedding(hidden=facts.hidden, vocab=facts.vocab, positions=facts.positions or 0)
    head = Output(hidden=facts.hidden, vocab=facts.vocab, tied=bool(facts.tied_embeddings), bias=facts.biases == "all")
    layers: tuple[Layer, ...]
    if facts.layer_pattern:
        layers = tuple((_lettered(facts, letter),) for letter in facts.layer_pattern.upper())
    else:
        layers = tuple((_mixer(facts, n), _feed_forward(facts, n)) for n in range(facts.layers))
    predicted = (embedding, NextToken(hidden=facts.hidden), _attention(facts), layers[-1][-1], head)
    mtp = (predicted,) * (facts.mtp_layers or 0)
    return Model(hidden=facts.hidden, embedding=(embedding,), layers=layers, head=(head,), mtp=mtp)


def _check(facts: Facts) -> None:
    for part, whole in _AT_MOST.items():
        if (count := getattr(facts, part) or 0) > (most := getattr(facts, whole) or 1):
            raise InputError(f"{part}={count} is more than {whole}={most}; correct one")
    if facts.layer_pattern and len(facts.layer_pattern) != facts.layers:
        raise InputError(
            f"layer_pattern has {len(facts.layer_pattern)} letters, and layers={facts.layers}; correct one"
        )
    if facts.q_lora_rank and not facts.kv_lora_rank:
        raise InputError(f"q_lora_rank={facts.q_lora_rank} is of latent attention; give kv_lora_rank too")


def _lettered(facts: Facts, letter: str) -> Block:
    """Megatron's letters for layers of one block each."""
    if letter == "M":
        return mixers()[facts.mixer or "mamba2"](facts)
    return _attention(facts) if letter == "*" else _moe(facts) if letter == "E" else _mlp(facts, facts.ffn)


def _mixer(facts: Facts, n: int) -> Block:
    """In a hybrid, the layers with attention are spread evenly."""
    assert facts.layers
    if facts.mixer and (n + 1) * (facts.attention_layers or 0) % facts.layers >= (facts.attention_layers or 0):
        return mixers()[facts.mixer](facts)
    is_full = facts.full_attention_every and (n + 1) % facts.full_attention_every == 0
    return _attention(facts, None if is_full else facts.window or None)


def _attention(facts: Facts, window: int | None = None) -> Block:
    assert facts.hidden and facts.heads and facts.kv_heads and facts.head_dim
    if facts.kv_lora_rank:
        return LatentAttention(
            hidden=facts.hidden,
            heads=facts.heads,
            head_dim=facts.head_dim,
            rope_head_dim=facts.rope_head_dim or 0,
            v_head_dim=facts.v_head_dim or facts.head_dim,
            kv_lora_rank=facts.kv_lora_rank,
            q_lora_rank=facts.q_lora_rank,
        )
    return Attention(
        hidden=facts.hidden,
        heads=facts.heads,
        kv_heads=facts.kv_heads,
        head_dim=facts.head_dim,
        window=window,
        gated=bool(facts.attention_gate),
        qkv_bias=facts.biases in ("qkv", "all"),
        bias=facts.biases == "all",
        dropout=not facts.gated_mlp,
    )


def _feed_forward(facts: Facts, n: int) -> Block:
    has_experts = (facts.experts or 1) > 1 and n >= (facts.dense_layers or 0) and (n + 1) % (facts.moe_every or 1) == 0
    return _moe(facts) if has_experts else _mlp(facts, facts.ffn)


def _mlp(facts: Facts, ffn: int | None, hidden: int | None = None) -> Mlp:
    """Models of the gated era train without dropout."""
    assert facts.hidden and ffn
    gated = bool(facts.gated_mlp)
    return Mlp(hidden=hidden or facts.hidden, ffn=ffn, gated=gated, bias=facts.biases == "all", dropout=not gated)


def _moe(facts: Facts) -> Moe:
    assert facts.hidden
    return Moe(
        hidden=facts.hidden,
        expert=_mlp(facts, facts.expert_ffn or facts.ffn, facts.expert_hidden),
        experts=facts.experts or 1,
        top_k=facts.top_k or 1,
        shared=_mlp(facts, facts.shared_expert_ffn) if facts.shared_expert_ffn else None,
        most_nodes=facts.routed_nodes,
    )
