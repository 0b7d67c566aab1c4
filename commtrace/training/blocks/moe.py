"""A mixture of experts, with its router and any shared experts."""

import math

import msgspec

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks import parts
from commtrace.training.blocks.mlp import Mlp
from commtrace.training.dispatch import Routed, dispatchers
from commtrace.training.mesh import Split
from commtrace.training.ops import Part, Recipe

# Judgements: the deviation of an expert's load over its mean, by `balanced_routing`. Over a whole data set, the busiest
# of 64 experts has 1.5 to 1.7 times the mean (arXiv 2408.15664, table 2). That stands for a run that does not say, and
# for memory, which adds up many layers. In one layer and micro-batch of real routing, the busiest rank has 1.3 to 4
# times the mean (arXiv 2606.04101).
_LOAD_DEVIATION = {True: 0.0, None: 0.22, False: 1.1}
# Scores, the choice of experts, their counts and the balancing loss are many kernels of next to no work.
_ROUTING_LAUNCHES = 12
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
        routing = parts.elementwise(precision, 2 * _ROUTING_LAUNCHES * tokens * self.experts, _ROUTING_LAUNCHES)
        if latent == self.hidden:
            return [router, routing]
        up = parts.keeping(
            parts.linear(precision, tokens, latent, self.hidden), tokens * latent * precision.element_bytes
        )
        return [router, routing, parts.linear(precision, tokens, self.hidden, latent), up]

    def _experts(self, recipe: Recipe, split: Split) -> list[Part]:
        precision, width, own_experts = recipe.precision, self.expert.hidden, self.experts / split.ep
        copies = self.top_k * (recipe.capacity_factor or 1)
        rows = recipe.tokens(split) * copies * split.etp / split.tp
        routed = Routed(
            tokens=recipe.tokens(split) / split.tp,
            token_bytes=width * precision.element_bytes,
            copies=copies,
            experts=self.experts,
            top_k=self.top_k,
            most_nodes=self.most_nodes,
            skew=self._imbalance(recipe.balanced_routing, recipe, split, rows),
        )
        sorting = parts.elementwise(precision, _PERMUTATION_PASSES * rows * width, launches=2)
        # The experts keep their input, and its gradient passes through as many bytes again on each side of a transfer.
        sent_bytes = rows * routed.token_bytes
        sorting = sorting._replace(kept_bytes=rows * width * parts.input_bytes(precision), held_bytes=2 * sent_bytes)
        lasting = self._imbalance(recipe.balanced_routing or None, recipe, split, rows)
        up, activation, down = self.expert.inner(recipe, rows / own_experts, split.etp, own_experts)
        experts = [
            self._of_experts(part, routed.skew, lasting) for part in (sorting, up, activation.within("moe_act"), down)
        ]
        dispatch = dispatchers()[recipe.token_dispatcher](routed, split)
        if split.sequence == split.tp:
            return [dispatch, *experts]
        # All ranks of a tensor group hold the same tokens, so each routes its share, as in DeepSpeed-MoE.
        gather = parts.calls(Role.TP, split.tensor_axis, Op.ALL_GATHER, recipe.tokens(split) * routed.token_bytes)
        return [dispatch, *experts, Part(forward=gather, backward_input=gather)]

    def _imbalance(self, balanced: bool | None, recipe: Recipe, split: Split, rows: float) -> float:
        """The busiest rank's tokens over the mean. The largest of n draws is sqrt(2 ln n) deviations above it."""
        if recipe.capacity_factor:
            return 1.0
        learnt = _LOAD_DEVIATION[balanced] ** 2 * split.ep / self.experts
        return min(split.ep, 1 + math.sqrt(2 * math.log(split.ep) * (learnt + 1 / rows)))

    def _of_experts(self, part: Part, skew: float, lasting_skew: float) -> Part:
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
            part.kept_bytes * lasting_skew,
            part.weight_kept_bytes * lasting_skew,
            part.held_bytes * skew,
            part.is_input,
        )
