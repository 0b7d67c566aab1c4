"""The shape of a decoder-only transformer, and its parameter counts."""

import msgspec

_HEAD_DIM = 128
# GPT-3, Llama and their kin keep about this many hidden units per layer of depth (Kaplan et al. 2020, figure 5).
_ASPECT_RATIO = 110


class Model(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    gated_mlp: bool
    vocab: int
    tied_embeddings: bool
    experts: int = 1
    top_k: int = 1

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        """Keys and values together."""
        return 2 * self.kv_heads * self.head_dim

    @property
    def up_width(self) -> int:
        return self.ffn * (2 if self.gated_mlp else 1)

    @property
    def attention_params(self) -> int:
        return self.hidden * (2 * self.query_width + self.kv_width)

    @property
    def mlp_params(self) -> int:
        """Of a dense MLP, or of one expert."""
        return self.hidden * (self.up_width + self.ffn)

    @property
    def embedding_params(self) -> int:
        return self.vocab * self.hidden

    @property
    def params(self) -> int:
        """Norms, biases and routers, about a thousandth of the whole, are left out."""
        layer = self.attention_params + self.experts * self.mlp_params
        return self.layers * layer + self.embedding_params * (1 if self.tied_embeddings else 2)

    def flops_per_token(self, seq: int) -> float:
        """Forward and backward, without recomputation and with causal attention: the numerator of MFU."""
        layer = self.attention_params + self.top_k * self.mlp_params + seq * self.query_width
        return 6.0 * (self.layers * layer + self.embedding_params)


def typical_shape(params: int, vocab: int) -> dict[str, int]:
    """Facts of a GPT-like model with `params` parameters, to stand in for one whose shape is unknown."""
    hidden = max(1, round((params * _ASPECT_RATIO / 12) ** (1 / 3) / _HEAD_DIM)) * _HEAD_DIM
    vocab = min(vocab, max(1, params // (2 * hidden)))
    in_layers = params - vocab * hidden
    layers = max(1, round(in_layers / (12 * hidden**2)))
    ffn = max(1, round((in_layers / layers / hidden - 4 * hidden) / 2))
    return {"layers": layers, "hidden": hidden, "heads": hidden // _HEAD_DIM, "ffn": ffn, "vocab": vocab}
