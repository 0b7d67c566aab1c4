"""A mixture of experts, with its router and any shared experts."""

import math

import msgspec

from commtrace.training.blocks import parts
from commtrace.training.blocks.mlp import Mlp
from commtrace.training.dispatch import Routed, dispatchers
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe

# A judgement: the deviation of an expert's load over its mean, when routing is learnt. It puts the busiest of 64
# experts at 1.6 times the mean, where arXiv 2408.15664 (table 2) has 1.5 to 1.7 under an auxiliary loss.
_EXPERT_LOAD_DEVIATION = 0.22
# Sorting the tokens by expert, and back, each reads and writes every copy.
_PERMUTATION_PASSES = 4


class Moe(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    hidden: int
    expert: Mlp  # Its `hidden` is narrower where the experts work on a latent.
    experts: int
    top_k: int
    shared: Mlp | None = None
    most_nodes: int | None = None

    def parts(self, recipe: Recipe, split: Split) -> list[Part]:
        shared = self.shared.across_tensor_group(recipe, split) if self.shared else []
        inside = [*self._around_experts(recipe, split), *self._experts(recipe, split)]
        inside += [part.within("shared_experts") for part in shared]
        return [
            parts.norm(recipe, split, self.hidden),
            *(part.within("moe") for part in inside),
            parts.residual(recipe, split, self.hidden, self.expert.dropout),
        ]

    def _around_experts(self, recipe: Recipe, split: Split) -> list[Part]:
        """The router, and the projections to and from a latent. Every rank runs them whole on its own tokens."""
        precision, tokens, latent = recipe.precision, recipe.tokens(split) / split.sequence, self.expert.hidden
        router = parts.linear(precision.unquantised, tokens, self.hidden, self.experts)
        if latent == self.hidden:
            return [router]
        up = parts.keeping(
            parts.linear(precision, tokens, latent, self.hidden), tokens * latent * precision.element_bytes
        )
        return [router, parts.linear(precision, tokens, self.hidden, latent), up]

    def _experts(self, recipe: Recipe, split: Split) -> list[Part]:
        precision, width, own_experts = recipe.precision, self.expert.hidden, self.experts / split.ep
        copies = self.top_k * (recipe.capacity_factor or 1)
        rows = recipe.tokens(split) * copies * split.etp / split.tp
        routed = Routed(
            tokens=recipe.tokens(split) / split.sequence,
            token_bytes=width * precision.element_bytes,
            copies=copies,
            experts=self.experts,
            top_k=self.top_k,
            most_nodes=self.most_nodes,
            skew=self._imbalance(recipe, split, rows),
        )
        sorting = parts.elementwise(precision, _PERMUTATION_PASSES * rows * width, launches=2)
        sorting = parts.keeping(sorting, 2 * routed.tokens * copies * routed.token_bytes)
        up, activation, down = self.expert.inner(precision, rows / own_experts, split.etp, own_experts)
        experts = [self._of_experts(part, routed.skew) for part in (sorting, up, activation.within("moe_act"), down)]
        return [dispatchers()[recipe.token_dispatcher](routed, split), *experts]

    def _imbalance(self, recipe: Recipe, split: Split, rows: float) -> float:
        """The busiest rank's tokens over the mean. The largest of n draws is sqrt(2 ln n) deviations above it."""
        if recipe.capacity_factor:
            return 1.0
        learnt = 0 if recipe.balanced_routing else _EXPERT_LOAD_DEVIATION**2 * split.ep / self.experts
        return min(split.ep, 1 + math.sqrt(2 * math.log(split.ep) * (learnt + 1 / rows)))

    def _of_experts(self, part: Part, skew: float) -> Part:
        share = self.top_k / self.experts
        forward, backward_input, backward_weight = (
            tuple(op._replace(skew=skew) for op in ops)
            for ops in (part.forward, part.backward_input, part.backward_weight)
        )
        return Part(
            part.modules,
            tuple(weight._replace(of_experts=True, active_share=share) for weight in part.weights),
            forward,
            backward_input,
            backward_weight,
            part.kept_bytes * skew,
            part.weight_kept_bytes * skew,
        )
