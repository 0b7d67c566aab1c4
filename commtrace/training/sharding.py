"""What data-parallel ranks keep and exchange: ZeRO, FSDP and Megatron's distributed optimizer, as each really works."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from commtrace.trace.facts import KeptGathered, Offload, OffloadDevice, Optimizer
from commtrace.trace.operations import Op, Role
from commtrace.training.blocks.parts import calls
from commtrace.training.frameworks import Rules
from commtrace.training.mesh import Axis
from commtrace.training.ops import Collective, merged
from commtrace.training.units import Unit, Units

_INT4_BYTES = 0.5
_MASTER_BYTES = 4


class Sharding(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """Fields without a remark are the run facts of the same names."""

    rules: Rules
    replicas: tuple[Axis, Axis]  # The ranks that hold the same dense weights, and the same experts.
    # Bytes of one value: a weight as stored and as gathered, and a gradient as stored and as reduced.
    weight_bytes: float
    gathered_bytes: float
    gradient_bytes: int
    reduced_bytes: int
    cached_bytes: float  # Of the quantised copies of a weight that stay from pass to pass.
    has_master_weights: bool
    keeps_gathered: bool  # Whether ZeRO-3 gathers and reduces only once a step.
    quantizing_gpus: int | None  # Those of a node, if ZeRO++ quantises gradients.
    zero: int
    bucket_bytes: int
    overlap_dp: bool
    overlap_gather: bool
    buckets: int | None = None
    shard_size: int | None = None
    hpz: int = 1
    reshard: bool = True
    kept_gathered: KeptGathered = "none"
    prefetch_bytes: int | None = None
    persistent_params: int = 0
    reused_params: int = 0
    optimizer: Optimizer = "adam"
    moment_bytes: int = 8
    offload: Offload = "none"
    offload_device: OffloadDevice = "cpu"
    offload_fraction: float = 1.0

    @property
    def meets_every_layer(self) -> bool:
        return self.zero >= 2 and self.replicas[0].size > 1

    @property
    def prefetches(self) -> bool:
        return self.overlap_gather and self.zero > 0

    @property
    def gathers_beside_forward(self) -> bool:
        """Of what is gathered once a step. DeepSpeed's ZeRO-3 gathers its persistent weights after the optimizer."""
        return self.prefetches and not (self.zero == 3 and self.rules.zero3_unit == "tensor")

    @property
    def optimizer_bytes(self) -> int:
        """For one parameter."""
        return self.moment_bytes + (_MASTER_BYTES if self.has_master_weights else 0)

    def shards(self, of_experts: bool) -> Axis:
        """The neighbouring replicas that share one copy of the state. Experts make as many copies, if they can."""
        dense, own = self.replicas[0], self.replicas[of_experts]
        copies = dense.size // min(self.shard_size or dense.size, dense.size)
        return Axis(own.size // math.gcd(own.size, copies) if self.zero else 1, own.stride)


class Stock(NamedTuple):
    """Dense or expert parameters."""

    params: float = 0.0
    tensors: float = 0.0
    trainable: float = 0.0
    trainable_tensors: float = 0.0
    persistent: float = 0.0  # In tensors so small that ZeRO-3 leaves them gathered.
    persistent_tensors: float = 0.0


@lru_cache(maxsize=2**14)
def stock_of(units: Units, of_experts: bool, persistent_params: int = 0) -> Stock:
    total = Stock()
    for unit, count in units:
        if (own := _unit_stock(unit, of_experts, persistent_params)).tensors:
            total = Stock._make([earlier + count * value for earlier, value in zip(total, own, strict=True)])
    return total


@lru_cache(maxsize=4096)
def _unit_stock(unit: Unit, of_experts: bool, persistent_params: int) -> Stock:
    weights = [weight for weight in unit.weights if weight.of_experts == of_experts]
    kinds = (
        weights,
        [each for each in weights if each.trainable],
        [each for each in weights if each.size <= persistent_params],
    )
    return Stock(*(sum(getattr(weight, name) for weight in kind) for kind in kinds for name in ("params", "tensors")))


class Traffic(NamedTuple):
    """A chunk's data-parallel collectives."""

    gathers: tuple[Collective, ...]  # Before each forward pass.
    regathers: tuple[Collective, ...]  # Before each backward pass.
    reductions: tuple[Collective, ...]  # After each backward pass.
    step_gathers: tuple[Collective, ...]
    step_reductions: tuple[Collective, ...]


class _Cut(NamedTuple):
    """Parameters that travel in `pieces` equal calls."""

    params: float
    pieces: float


def traffic_of(sharding: Sharding, units: Units, is_first: bool, is_last: bool) -> Traffic:
    """`is_first` and `is_last` are the chunk's place in the model."""
    found: dict[str, list[Collective]] = {name: [] for name in Traffic._fields}
    for of_experts in (False, True):
        if sharding.replicas[of_experts].size > 1 and stock_of(units, of_experts).params:
            group = _Group(sharding, units, of_experts)
            for when, collectives in (*group.gathers(is_first, is_last), *group.reductions(is_first)):
                found[when] += collectives
    return Traffic(*map(merged, found.values()))


class _Group:
    """The dense weights of a chunk, or its experts."""

    def __init__(self, sharding: Sharding, units: Units, of_experts: bool) -> None:
        self._sharding, self._units, self._of_experts = sharding, units, of_experts
        self._stock, self._shards = stock_of(units, of_experts, sharding.persistent_params), sharding.shards(of_experts)

    def gathers(self, is_first: bool, is_last: bool) -> Iterator[tuple[str, tuple[Collective, ...]]]:
        sharding, stock = self._sharding, self._stock
        if sharding.zero < 3:
            yield from (("step_gathers", self._gather(cut)) for cut in self._buckets(is_first))
        elif sharding.rules.zero3_unit == "tensor":
            each = _Cut(stock.params - stock.persistent, stock.tensors - stock.persistent_tensors)
            # The last weights of the forward pass are needed again so soon that they stay.
            again = max(0.0, 1 - sharding.reused_params / self._all_params()) if is_last else 1.0
            yield "step_gathers", self._gather(_Cut(stock.persistent, 1))
            yield "gathers", self._gather(each)
            yield "regathers", self._regather(_Cut(each.params * again, math.ceil(each.pieces * again)))
        else:
            for unit, count in self._units:
                cut = _Cut(stock_of(((unit, count),), self._of_experts).params, count)
                if sharding.keeps_gathered or (sharding.kept_gathered == "ends" and unit.position != "layer"):
                    yield "step_gathers", self._gather(cut)
                    continue
                yield "gathers", self._gather(cut)
                if not (sharding.kept_gathered == "output" and unit.position == "head"):
                    yield "regathers", self._regather(cut)

    def reductions(self, is_first: bool) -> Iterator[tuple[str, tuple[Collective, ...]]]:
        sharding, shards, replicas = self._sharding, self._shards, self._sharding.replicas[self._of_experts]
        when = "reductions" if sharding.zero >= 2 and not sharding.keeps_gathered else "step_reductions"
        copies = Axis(replicas.size // shards.size, replicas.stride * shards.size)
        between_copies = when if sharding.rules.syncs_replicas == "micro_batch" else "step_reductions"
        whole = sharding.zero < 3 and sharding.rules.reduces_whole_gradients
        for cut in self._buckets(is_first):
            if sharding.quantizing_gpus:
                yield when, self._quantised(cut, sharding.quantizing_gpus)
            else:
                yield (
                    when,
                    self._calls(Op.ALL_REDUCE if whole else Op.REDUCE_SCATTER, shards, cut, sharding.reduced_bytes),
                )
            yield between_copies, self._calls(Op.ALL_REDUCE, copies, cut, sharding.reduced_bytes / shards.size)

    def _buckets(self, is_first: bool) -> list[_Cut]:
        """Of the trainable parameters."""
        sharding, stock, rules = self._sharding, self._stock, self._sharding.rules
        if (sharding.zero == 3 and rules.zero3_unit == "layer") or (sharding.zero == 2 and rules.buckets == "buffers"):
            return [_Cut(stock_of((each,), self._of_experts).trainable, each[1]) for each in self._units]
        if rules.buckets == "buffers" and not (is_first and sharding.overlap_dp):
            return [_Cut(stock.trainable, 1)]
        filled = stock.trainable * sharding.gradient_bytes / sharding.bucket_bytes
        if sharding.buckets:
            filled = sharding.buckets * stock.params / self._all_params()
        return [_Cut(stock.trainable, min(math.ceil(filled), stock.trainable_tensors))]  # No tensor is split.

    def _all_params(self) -> float:
        return stock_of(self._units, False).params + stock_of(self._units, True).params

    def _gather(self, cut: _Cut) -> tuple[Collective, ...]:
        return self._calls(Op.ALL_GATHER, self._shards, cut, self._sharding.gathered_bytes)

    def _regather(self, cut: _Cut) -> tuple[Collective, ...]:
        """With hpZ it comes from the second copy, which fewer ranks share."""
        sharding, shards = self._sharding, self._shards
        axis = Axis(math.gcd(sharding.hpz, shards.size), shards.stride) if sharding.hpz > 1 else shards
        return self._calls(Op.ALL_GATHER, axis, cut, sharding.gathered_bytes) if sharding.reshard else ()

    def _quantised(self, cut: _Cut, node_gpus: int) -> tuple[Collective, ...]:
        """Four-bit values go round the node, and their sums round one rank of each node (arXiv 2306.10209)."""
        shards = self._shards
        node = Axis(math.gcd(shards.size, max(1, node_gpus // shards.stride)), shards.stride)
        nodes = Axis(shards.size // node.size, shards.stride * node.size)
        within = self._calls(Op.ALL_TO_ALL, node, cut, _INT4_BYTES)
        return within + self._calls(Op.ALL_TO_ALL, nodes, cut, _INT4_BYTES / node.size)

    def _calls(self, op: Op, axis: Axis, cut: _Cut, value_bytes: float) -> tuple[Collective, ...]:
        size_bytes = cut.params * value_bytes / cut.pieces if cut.pieces else 0
        return calls(Role.DP, axis, op, size_bytes, cut.pieces, of_experts=self._of_experts)


def optimizer_params(sharding: Sharding, units: Units) -> float:
    """Those whose optimizer state one rank keeps."""
    return sum(stock_of(units, each).trainable / sharding.shards(each).size for each in (False, True))


def handled_bytes(sharding: Sharding, units: Units) -> tuple[tuple[float, float], tuple[float, float]]:
    """Memory traffic and launches for one micro-batch: to lay out gathered weights, and to add up gradients."""
    stocks = [(stock_of(units, each), sharding.shards(each).size) for each in (False, True)]
    if sharding.zero != 3 or not sharding.rules.zero3_casts or sharding.keeps_gathered:
        return (0, 0), (sum(2 * stock.trainable * sharding.gradient_bytes for stock, _ in stocks), 1)
    # FSDP casts its shard and copies it in, and copies the whole out. It casts and copies whole gradients in.
    gathering = sum(stock.params * (4 + 10 / shards) for stock, shards in stocks)
    accumulation = sum(stock.trainable * (2 + sharding.reduced_bytes * (1 + 2 / shards)) for stock, shards in stocks)
    layers = sum(count for _, count in units)
    return (gathering, 3 * layers), (accumulation, 2 * layers)
