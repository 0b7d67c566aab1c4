"""DeepEP and HybridEP: one copy of a token for each node that has any of its experts, and there one for each rank."""

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls
from commtrace.training.dispatch import Routed, within_expert
from commtrace.training.mesh import Split
from commtrace.training.ops import FanOut, Part


def fanning_out(routed: Routed, split: Split) -> Part:
    """The size is what ranks receive. How much of it crosses the network depends on where they lie."""
    fan_out = FanOut(routed.size_bytes, routed.experts, routed.top_k, routed.most_nodes)
    size_bytes = routed.size_bytes * fan_out.places(split.ep)
    transfers = calls(Role.EP, split.expert_axis, Op.ALL_TO_ALL, size_bytes, 2, fan_out=fan_out, skew=routed.skew)
    transfers += within_expert(routed, split)
    return Part(forward=transfers, backward_input=transfers)


DISPATCHERS = {"deepep": fanning_out, "hybridep": fanning_out}
