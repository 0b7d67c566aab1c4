"""The dense MLP."""

import msgspec

from commtrace.training.blocks import parts
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe
from commtrace.training.precision import Precision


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
        inner = self.inner(recipe.precision, recipe.tokens(split), split.tp)
        return [parts.entering(recipe, split, self.hidden), *inner, parts.leaving(recipe, split, self.hidden)]

    def inner(self, precision: Precision, rows: float, ways: int, groups: float = 1) -> list[Part]:
        """The two matmuls and the activation between them, split `ways` ways, for `groups` such MLPs side by side."""
        width, column_bytes = self.ffn / ways, groups * rows * precision.element_bytes
        ups = (width, width) if self.gated else (width,)
        up = parts.linear(precision, rows, self.hidden, *ups, groups=groups, bias=self.bias)
        activation = parts.elementwise(precision, groups * rows * (sum(ups) + width))
        down = parts.linear(precision, rows, width, self.hidden, groups=groups, bias=self.bias)
        return [parts.keeping(up, column_bytes * sum(ups)), parts.keeping(activation, column_bytes * width), down]
