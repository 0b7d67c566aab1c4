"""The pieces that recurrent mixers share. Their keys and values stay on a rank, so nothing goes round a ring."""

from collections.abc import Sequence

from commtrace.training.blocks import parts
from commtrace.training.mesh import Split
from commtrace.training.ops import Kernel, Kind, Part, Recipe, Weight

_CONVOLUTION_TAPS = 4
_CHUNK_TOKENS = 64  # The scan keeps its state once in so many tokens.


def convolution(recipe: Recipe, split: Split, channels: float, bias: bool = False) -> Part:
    part = parts.elementwise(recipe.precision, 2 * recipe.tokens(split) * channels)
    part = parts.keeping(part, recipe.activation_bytes(split, channels))
    return part._replace(weights=(Weight((channels * (_CONVOLUTION_TAPS + bias),)),))


def scan(recipe: Recipe, split: Split, heads: float, state: int, width: float, flops_per_state_value: int) -> Part:
    """`width` is that of all heads."""
    flops = flops_per_state_value * recipe.tokens(split) * width * state
    shape = (recipe.sequences, heads / split.cp, recipe.seq, state, width / heads)
    size_bytes = recipe.activation_bytes(split, width * (4 + 2 * state / _CHUNK_TOKENS))
    kernel = Kernel(Kind.SCAN, shape, recipe.precision.unquantised.name, flops, size_bytes)
    return Part(
        forward=(kernel,), backward_input=(kernel.times(2),), kept_bytes=recipe.activation_bytes(split, 2 * width)
    )


def mixing(
    recipe: Recipe, split: Split, hidden: int, projected: Sequence[float], inner: Sequence[Part], width: float
) -> list[Part]:
    """A whole block around its `inner` parts. Widths are those of one rank."""
    precision, tokens = recipe.precision, recipe.tokens(split)
    projection = parts.linear(precision, tokens, hidden, *projected)
    inside = [
        parts.keeping(projection, recipe.activation_bytes(split, sum(projected)), "attention"),
        parts.exchanging_heads(recipe, split, sum(projected), width),
        *inner,
        parts.elementwise(precision, 3 * tokens * width),  # The gate.
    ]
    return [
        parts.norm(recipe, split, hidden),
        parts.entering(recipe, split, hidden),
        *(part.within("mixer") for part in inside),
        parts.linear(precision, tokens, width, hidden).within("attention"),
        parts.leaving(recipe, split, hidden),
        parts.residual(recipe, split, hidden, dropout=False),
    ]
