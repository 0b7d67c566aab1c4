"""The dense MLP."""

import msgspec

from commtrace.training.blocks import parts
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe


class Mlp(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    ffn: int
    gated: bool
    bias: bool = False
    dropout: bool = False

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        return [
            parts.norm(recipe, split, self.hidden, self.bias),
            *(part.within("mlp") for part in self.across_tensor_group(recipe, split)),
            parts.residual(recipe, split, self.hidden, self.dropout),
        ]

    def across_tensor_group(self, recipe: Recipe, split: Split) -> list[Part]:
        inner = self.inner(recipe, recipe.tokens(split), split.tp)
        return [parts.entering(recipe, split, self.hidden), *inner, parts.leaving(recipe, split, self.hidden)]

    def inner(self, recipe: Recipe, rows: float, ways: int, groups: float = 1) -> list[Part]:
        """The two matmuls and the activation between them, split `ways` ways, for `groups` such MLPs side by side."""
        precision, width = recipe.precision, self.ffn / ways
        ups, values = (width, width) if self.gated else (width,), groups * rows * width
        # An eager gate is two kernels, and keeps what the first one makes.
        extra = int(self.gated and "activation" in recipe.eager)
        up = parts.linear(precision, rows, self.hidden, *ups, groups=groups, bias=self.bias)
        activation = parts.elementwise(precision, values * (len(ups) + 1 + 2 * extra), 1 + extra)
        down = parts.linear(precision, rows, width, self.hidden, groups=groups, bias=self.bias)
        gradient_bytes = values * len(ups) * precision.element_bytes
        return [
            parts.keeping(up, values * (len(ups) + extra) * precision.element_bytes),
            activation._replace(
                kept_bytes=values * parts.input_bytes(precision), held_bytes=gradient_bytes, is_input=True
            ),
            down,
        ]
