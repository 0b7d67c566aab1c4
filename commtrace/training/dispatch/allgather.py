"""Every rank gets every token, and keeps those of its experts."""

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls
from commtrace.training.dispatch import Routed
from commtrace.training.mesh import Axis, Split
from commtrace.training.ops import Part


def all_gather(routed: Routed, split: Split) -> Part:
    axis, role = Axis(split.etp * split.ep, 1), Role.EP if split.ep > 1 else Role.TP
    gather, scatter = (
        calls(role, axis, op, routed.size_bytes * axis.size) for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER)
    )
    return Part(forward=gather + scatter, backward_input=gather + scatter)


DISPATCHERS = {"allgather": all_gather}
