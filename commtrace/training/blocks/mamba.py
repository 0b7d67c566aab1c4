"""The state-space mixers Mamba (arXiv 2312.00752) and Mamba-2 (arXiv 2405.21060)."""

import math

import msgspec

from commtrace.trace.facts import Facts
from commtrace.training.blocks import parts, recurrent
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe, Weight

_FLOPS_PER_STATE_VALUE = 7  # As Megatron counts.
_EXPANSION = 2


class Mamba(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    width: int
    state: int

    @classmethod
    def of(cls, facts: Facts) -> "Mamba":
        assert facts.hidden
        return cls(
            hidden=facts.hidden, width=facts.mixer_width or _EXPANSION * facts.hidden, state=facts.mixer_state or 16
        )

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        precision, tokens, width = recipe.precision.unquantised, recipe.tokens(split), self.width / split.tp
        step_rank = math.ceil(self.hidden / 16)
        inner = [
            recurrent.convolution(recipe, split, width, bias=True),
            parts.linear(precision, tokens, width, step_rank + 2 * self.state),
            parts.linear(precision, tokens, step_rank, width, bias=True),
            recurrent.scan(recipe, split, width, self.state, width, _FLOPS_PER_STATE_VALUE),
            Part(weights=(Weight((width * self.state,)), Weight((width,)))),  # Decays, and the skip.
        ]
        return recurrent.mixing(recipe, split, self.hidden, (width, width), inner, width)


class Mamba2(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    width: int
    state: int
    heads: int
    groups: int

    @classmethod
    def of(cls, facts: Facts) -> "Mamba2":
        """What the facts leave out is as in Megatron."""
        assert facts.hidden
        width = facts.mixer_width or _EXPANSION * facts.hidden
        heads, groups = facts.mixer_heads or max(1, width // 64), facts.mixer_groups or 8
        return cls(hidden=facts.hidden, width=width, state=facts.mixer_state or 128, heads=heads, groups=groups)

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        heads, width, keys = (size / split.tp for size in (self.heads, self.width, self.groups * self.state))
        inner = [
            recurrent.convolution(recipe, split, width + 2 * keys, bias=True),
            recurrent.scan(recipe, split, heads, self.state, width, _FLOPS_PER_STATE_VALUE),
            Part(weights=(Weight((heads,), 3), Weight((width,)))),  # Decays, steps and skips, and the norm.
        ]
        return recurrent.mixing(recipe, split, self.hidden, (width, width, keys, keys, heads), inner, width)


MIXERS = {"mamba": Mamba.of, "mamba2": Mamba2.of}
