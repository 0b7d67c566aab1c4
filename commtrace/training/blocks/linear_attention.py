"""Gated DeltaNet (arXiv 2412.06464): linear attention, whose work for a token does not grow with the sequence."""

import msgspec

from commtrace.trace.facts import Facts
from commtrace.training.blocks import recurrent
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe, Weight

# The state is read for the key, corrected, written, and read for the query: four products, as Megatron counts.
_FLOPS_PER_STATE_VALUE = 8


class GatedDeltaNet(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    key_heads: int
    key_dim: int
    value_heads: int
    width: int  # Of all values.

    @classmethod
    def of(cls, facts: Facts) -> "GatedDeltaNet":
        """What the facts leave out is as in Megatron and Qwen3-Next."""
        assert facts.hidden
        heads, key_dim = facts.mixer_heads or 32, facts.mixer_state or 128
        width = facts.mixer_width or heads * key_dim
        return cls(
            hidden=facts.hidden, key_heads=facts.mixer_groups or 16, key_dim=key_dim, value_heads=heads, width=width
        )

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        heads, width, keys = (size / split.tp for size in (self.value_heads, self.width, self.key_heads * self.key_dim))
        inner = [
            recurrent.convolution(recipe, split, 2 * keys + width),
            recurrent.scan(recipe, split, heads, self.key_dim, width, _FLOPS_PER_STATE_VALUE),
            Part(weights=(Weight((heads,), 2), Weight((self.width / self.value_heads,)))),  # Decays, and the norm.
        ]
        return recurrent.mixing(recipe, split, self.hidden, (keys, keys, width, width, 2 * heads), inner, width)


MIXERS = {"gated-delta-net": GatedDeltaNet.of}
