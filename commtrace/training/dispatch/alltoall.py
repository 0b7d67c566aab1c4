"""One copy of a token for each of its experts."""

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls
from commtrace.training.dispatch import Routed, within_expert
from commtrace.training.mesh import Split
from commtrace.training.ops import Part

_PROBABILITY_BYTES = 2


def all_to_all(routed: Routed, split: Split) -> Part:
    """The routing probabilities follow the tokens out, in a call of their own."""
    axis, copies = split.expert_axis, routed.tokens * routed.copies
    transfers = calls(Role.EP, axis, Op.ALL_TO_ALL, copies * routed.token_bytes, 2, skew=routed.skew)
    transfers += calls(Role.EP, axis, Op.ALL_TO_ALL, copies * _PROBABILITY_BYTES) + within_expert(routed, split)
    return Part(forward=transfers, backward_input=transfers)


DISPATCHERS = {"alltoall": all_to_all}
