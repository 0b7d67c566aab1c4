"""The two ends of a model, and the projection with which multi-token prediction joins them again."""

import msgspec

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks import parts
from commtrace.training.mesh import Split
from commtrace.training.ops import Kernel, Kind, Part, Recipe, Weight

# Logits are cast to fp32, reduced for their maximum and sum, exponentiated and normalised.
_LOGIT_BYTES, _LOSS_LAUNCHES = 22, 8
_FP32_BYTES = 4


class Embedding(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    vocab: int
    positions: int = 0

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        weights = [Weight((self.hidden, self.vocab / split.tp), active_share=0, name="embedding")]
        if self.positions:
            weights.append(Weight((self.hidden, self.positions), active_share=0, name="positions"))
        return [
            Part(weights=tuple(weights)),
            parts.leaving(recipe._replace(precision=recipe.precision.unquantised), split, self.hidden),
        ]


class Output(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """The last norm, the output layer, and the loss over a vocabulary that is split across the tensor group."""

    hidden: int
    vocab: int
    tied: bool
    bias: bool = False

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        precision, tokens, vocab = recipe.precision.unquantised, recipe.tokens(split), self.vocab / split.tp
        output = parts.linear(precision, tokens, self.hidden, vocab)
        table = output.weights[0]._replace(name="embedding" if self.tied else "output")
        # An eager loss keeps its log-softmax, and its backward pass makes two more tensors as large.
        logits, is_eager, recipe = tokens * vocab, "loss" in recipe.eager, recipe._replace(precision=precision)
        loss = Kernel(Kind.ELEMENTWISE, (logits,), "fp32", 0, logits * _LOGIT_BYTES / _LOSS_LAUNCHES).times(
            _LOSS_LAUNCHES
        )
        # Of each token's largest logit, its own, and their sum.
        sums = parts.calls(Role.TP, split.tensor_axis, Op.ALL_REDUCE, _FP32_BYTES * tokens, 3, hides_behind="matmul")
        return [
            parts.norm(recipe, split, self.hidden, self.bias)._replace(modules=()),
            parts.entering(recipe, split, self.hidden),
            output._replace(weights=(table,)),
            Part(
                forward=(loss, *sums),
                backward_input=(loss,),
                kept_bytes=logits * (_FP32_BYTES + (0 if is_eager else precision.element_bytes)),
                held_bytes=logits * 2 * _FP32_BYTES * is_eager,
            ),
        ]


class NextToken(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """Joins the last hidden state with the next token's embedding (DeepSeek-V3, arXiv 2412.19437)."""

    hidden: int

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        norm = parts.norm(recipe, split, self.hidden)
        projection = parts.linear(recipe.precision, recipe.tokens(split), 2 * self.hidden, self.hidden / split.tp)
        return [norm, norm, parts.entering(recipe, split, 2 * self.hidden), projection]
