"""How tokens reach their experts and return. A module adds values of `token_dispatcher` by defining `DISPATCHERS`.

Each gives a layer's four transfers: dispatch, combine, and the gradients of both. They have 16 bits even under fp8.
"""

from collections.abc import Callable
from typing import NamedTuple

from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls
from commtrace.training.mesh import Axis, Split
from commtrace.training.ops import Collective, Part
from commtrace.training.tables import registered


class Routed(NamedTuple):
    """One rank's tokens of one micro-batch."""

    tokens: float
    token_bytes: int
    copies: float  # Of each token, padding included.
    experts: int
    top_k: int
    most_nodes: int | None
    skew: float

    @property
    def size_bytes(self) -> float:
        return self.tokens * self.token_bytes


def dispatchers() -> dict[str, Callable[[Routed, Split], Part]]:
    return registered(__name__, "DISPATCHERS")


def within_expert(routed: Routed, split: Split) -> tuple[Collective, ...]:
    """The ranks that share one expert gather what each received, and scatter the sums."""
    axis, size_bytes = Axis(split.etp, 1), routed.size_bytes * routed.copies * split.etp
    gather, scatter = (
        calls(Role.TP, axis, op, size_bytes, skew=routed.skew) for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER)
    )
    return gather + scatter
