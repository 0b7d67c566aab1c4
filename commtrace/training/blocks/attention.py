"""Multi-head and grouped-query attention, over the whole sequence or a sliding window."""

import msgspec

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks import parts
from commtrace.training.mesh import Split
from commtrace.training.ops import Kernel, Kind, Part, Recipe

# The rotary embedding and the reshaping around it read and write queries, keys and values once.
QKV_PASSES = 2
_EAGER_ROTARY = (10, 10)  # Passes and launches: two products, a negation, a join and a sum, for queries and for keys.
# Without a fused kernel, the score matrix is written, then read and written by softmax and dropout, then read.
_SCORE_PASSES = 6.5


class Attention(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    window: int | None = None
    gated: bool = False
    qkv_bias: bool = False
    bias: bool = False
    dropout: bool = False

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        precision, tokens = recipe.precision, recipe.tokens(split)
        query, key = (heads * self.head_dim / split.tp for heads in (self.heads, self.kv_heads))
        projected = (query, key, key, query) if self.gated else (query, key, key)
        qkv = parts.linear(precision, tokens, self.hidden, *projected, bias=self.qkv_bias)
        passes, launches = _EAGER_ROTARY if "rotary" in recipe.eager and not self.dropout else (QKV_PASSES, 2)
        core = Core(self.heads, self.kv_heads, self.head_dim, self.head_dim, self.window, self.dropout)
        return [
            parts.norm(recipe, split, self.hidden, self.bias),
            parts.entering(recipe, split, self.hidden),
            parts.keeping(qkv, recipe.activation_bytes(split, sum(projected)), "attention"),
            parts.elementwise(precision, tokens * passes * sum(projected), launches),
            *core.parts(recipe, split),
            parts.linear(precision, tokens, query, self.hidden, bias=self.bias).within("attention"),
            parts.leaving(recipe, split, self.hidden),
            parts.residual(recipe, split, self.hidden, self.dropout),
        ]


class Core(msgspec.Struct, frozen=True, cache_hash=True):
    """The scores, and their product with the values."""

    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    window: int | None = None
    dropout: bool = False

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        output = Part(kept_bytes=recipe.activation_bytes(split, self.heads * self.value_dim / split.tp))
        kernels = self._fused(recipe, split) if recipe.flash_attention else self._unfused(recipe, split)
        return [kernels.within("core_attn"), self._context(recipe, split), output]

    def _fused(self, recipe: Recipe, split: Split) -> Part:
        """Backward does twice the work, and the scores again.

        A ring has a round for each rank, on a piece of the keys, and joins each round's output to the others' in fp32.
        """
        window, heads = min(self.window or recipe.seq, recipe.seq), self.heads / split.tp
        keys, rounds = window - window**2 / (2 * recipe.seq), split.cp if recipe.cp_comm == "p2p" else 1
        flops = 2 * recipe.tokens(split) * keys * heads * (self.key_dim + self.value_dim) / rounds
        shape = (recipe.sequences, heads, recipe.seq / split.cp, 2 * keys / rounds**0.5, self.key_dim, self.value_dim)
        kernel = Kernel(Kind.ATTENTION, shape, recipe.precision.unquantised.name, flops, 0, launches=rounds)
        joining = parts.elementwise(recipe.precision, 3 * recipe.tokens(split) * heads * self.value_dim)
        forward, backward = (ops[0].times(rounds - 1) for ops in (joining.forward, joining.backward_input))
        return Part(
            forward=(kernel, forward),
            backward_input=(kernel._replace(kind=Kind.ATTENTION_BACKWARD, flops=2.5 * flops), backward),
        )

    def _unfused(self, recipe: Recipe, split: Split) -> Part:
        """A mask saves no work. It keeps the scores, and with dropout also those after it and a byte of mask."""
        precision, batch = recipe.precision.unquantised, recipe.sequences * self.heads / split.tp
        queries, width = recipe.seq / split.cp, (self.key_dim + self.value_dim) / 2
        scores = batch * queries * recipe.seq
        product = Kernel(
            Kind.BATCHED_MATMUL, (batch, queries, width, recipe.seq), precision.name, 2 * scores * width, 0
        )
        passes = Kernel(
            Kind.STREAMED, (scores,), precision.name, 0, scores * precision.element_bytes * _SCORE_PASSES / 3
        )
        return Part(
            forward=(product.times(2), passes.times(3)),
            backward_input=(product.times(4), passes._replace(size_bytes=4.5 * passes.size_bytes)),
            kept_bytes=scores * (precision.element_bytes + self.dropout * (precision.element_bytes + 1)),
        )

    def _context(self, recipe: Recipe, split: Split) -> Part:
        """Transformer Engine's three ways. In its ring keys and values go round, and back with their gradients."""
        axis, cp = split.context_axis, split.cp
        shared = [self.kv_heads * width / split.tp for width in (self.key_dim, self.value_dim)]
        if recipe.cp_comm == "a2a":
            own = [self.heads * width / split.tp for width in (self.key_dim, self.value_dim)]
            return parts.exchanging_heads(recipe, split, *own, *shared)
        sizes_bytes = [recipe.activation_bytes(split, width) for width in shared]
        if recipe.cp_comm == "all_gather":
            gathers, scatters = (
                tuple(call for size in sizes_bytes for call in parts.calls(Role.CP, axis, op, size * cp))
                for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER)
            )
            return Part(forward=gathers, backward_input=gathers + scatters)
        forward, at_the_ends, with_gradients = (
            parts.calls(Role.CP, axis, Op.SEND_RECV, copies * sum(sizes_bytes), rounds, hides_behind="attention")
            for copies, rounds in ((1, cp - 1), (1, 2), (2, cp - 2))
        )
        return Part(forward=forward, backward_input=at_the_ends + with_gradients)
