"""How a job's ranks divide into groups, after Megatron's `parallel_state.py`."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, RankOrder
from commtrace.trace.operations import Role


class Axis(NamedTuple):
    """Groups of `size` ranks, `stride` apart."""

    size: int
    stride: int

    @property
    def offsets(self) -> range:
        return range(0, self.size * self.stride, self.stride)

    def group_of(self, rank: int) -> range:
        first = rank - rank // self.stride % self.size * self.stride
        return range(first, first + self.size * self.stride, self.stride)

    def groups(self, gpus: int) -> list[range]:
        return [self.group_of(rank) for rank in range(gpus) if rank // self.stride % self.size == 0]


class Split(NamedTuple):
    """The ways in which one layer is split. They are the fastest axes, so they do not depend on the job's size."""

    tp: int = 1
    cp: int = 1
    ep: int = 1
    etp: int = 1
    sequence: int = 1  # How many ways the activations outside the matmuls are split.

    @property
    def tensor_axis(self) -> Axis:
        return Axis(self.tp, 1)

    @property
    def context_axis(self) -> Axis:
        return Axis(self.cp, self.tp)

    @property
    def expert_axis(self) -> Axis:
        return Axis(self.ep, self.etp)


class Mesh(msgspec.Struct, frozen=True, cache_hash=True):
    gpus: int
    tp: int = 1
    cp: int = 1
    pp: int = 1
    ep: int = 1
    etp: int = 1
    rank_order: RankOrder = "tp-cp-ep-dp-pp"

    @property
    def dp(self) -> int:
        return self.gpus // (self.tp * self.cp * self.pp)

    @property
    def expert_dp(self) -> int:
        """Expert layers divide the same ranks again, so ep does not multiply the GPU count."""
        return self.gpus // (self.etp * self.ep * self.pp)

    @lru_cache(maxsize=4096)  # noqa: B019
    def axis(self, role: Role) -> Axis:
        split = Split(self.tp, self.cp, self.ep, self.etp)
        match role:
            case Role.TP:
                return split.tensor_axis
            case Role.CP:
                return split.context_axis
            case Role.EP:
                return split.expert_axis
            case Role.DP:
                return Axis(self.dp, self.tp * self.cp * self._stages_inside)
            case Role.PP:
                return Axis(self.pp, self.tp * self.cp * (1 if self._stages_inside > 1 else self.dp))
            case Role.EMBEDDING:
                return Axis(min(2, self.pp), self.axis(Role.PP).stride * max(1, self.pp - 1))
            case Role.WORLD:
                return Axis(self.gpus, 1)

    @property
    def _stages_inside(self) -> int:
        return self.pp if self.rank_order == "tp-cp-ep-pp-dp" else 1

    @property
    def gradient_axis(self) -> Axis:
        """Context-parallel ranks hold the same weights too. Exact unless stages lie between cp and dp."""
        return Axis(self.dp * self.cp, self.tp * self._stages_inside)

    @property
    def expert_gradient_axis(self) -> Axis:
        return Axis(self.expert_dp, self.etp * self.ep * self._stages_inside)

    def first_rank(self, stage: int) -> int:
        return stage * self.axis(Role.PP).stride

    def groups(self, role: Role) -> list[list[int]]:
        if role == Role.EMBEDDING:
            return [sorted({stages[0], stages[-1]}) for stages in self.axis(Role.PP).groups(self.gpus)]
        return [list(group) for group in self.axis(role).groups(self.gpus)]


def mesh_of(facts: Facts) -> Mesh:
    """Sizes that the facts leave out are 1. The GPU count, or else `dp`, must be known."""
    tp, cp, pp, ep = (size or 1 for size in (facts.tp, facts.cp, facts.pp, facts.ep))
    gpus, etp = facts.gpus or tp * cp * pp * (facts.dp or 1), facts.etp or tp
    for product, names in (
        (tp * cp * pp, f"tp={tp} x cp={cp} x pp={pp}"),
        (etp * ep * pp, f"etp={etp} x ep={ep} x pp={pp}"),
    ):
        if gpus % product:
            raise InputError(f"{names} does not divide {gpus} GPUs; use a multiple of {product} GPUs, or other sizes")
    if facts.dp and facts.dp * tp * cp * pp != gpus:
        raise InputError(f"dp={facts.dp} x tp={tp} x cp={cp} x pp={pp} is not {gpus} GPUs; leave dp out, as it follows")
    return Mesh(gpus, tp, cp, pp, ep, etp, facts.rank_order or "tp-cp-ep-dp-pp")
