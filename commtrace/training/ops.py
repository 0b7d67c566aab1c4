"""The vocabulary of the step program: what a block holds, computes, sends and keeps. Nothing here knows hardware."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple, Protocol, TypeVar

from commtrace.trace.facts import CpComm, TokenDispatcher
from commtrace.trace.operations import Op, Role
from commtrace.training.mesh import Axis, Split
from commtrace.training.precision import Precision

# What can run as a chain of PyTorch's own operations, each of which reads, writes and keeps whole tensors.
Eager = Literal["norm", "rotary", "activation", "loss", "gather"]


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD_INPUT = 1
    BACKWARD_WEIGHT = 2


class Recipe(NamedTuple):
    """How one micro-batch is run, whatever the model."""

    sequences: int
    seq: int
    precision: Precision
    flash_attention: bool = True
    cp_comm: CpComm = "p2p"
    token_dispatcher: TokenDispatcher = "alltoall"
    capacity_factor: float | None = None
    balanced_routing: bool | None = None
    eager: frozenset[Eager] = frozenset()

    def tokens(self, split: Split) -> float:
        """On one rank."""
        return self.sequences * self.seq / split.cp

    def activation_bytes(self, split: Split, width: float) -> float:
        return self.tokens(split) * width * self.precision.element_bytes


class Weight(NamedTuple):
    """Equal tensors, as one rank holds them before any sharding over replicas."""

    shape: tuple[float, ...]
    tensors: float = 1
    of_experts: bool = False  # Its replicas are then the experts' own.
    trainable: bool = True
    active_share: float = 1.0  # Of its values, those that one token is multiplied with.
    name: str | None = None  # Weights of one name are one tensor, such as a tied embedding.

    @property
    def size(self) -> float:
        return math.prod(self.shape)

    @property
    def params(self) -> float:
        return self.tensors * self.size


class Kind(StrEnum):
    MATMUL = "matmul"  # Of shape (rows, inputs, outputs).
    GROUPED_MATMUL = "grouped_matmul"  # (groups, rows of each, inputs, outputs)
    BATCHED_MATMUL = "batched_matmul"  # The same, but one launch in every library.
    ATTENTION = "attention"  # (sequences, heads, queries, span, width of keys, width of values); fused and causal.
    ATTENTION_BACKWARD = "attention_backward"
    SCAN = "scan"  # (sequences, heads, tokens, state, width); a recurrence in place of attention.
    ELEMENTWISE = "elementwise"  # (values,); a framework that fuses kernels moves fewer bytes.
    STREAMED = "streamed"  # (values,); bound by memory, however it is fused.
    CAST = "cast"  # (values,); to the low precision of `dtype`, on a GPU that has units for it.
    HOST_COPY = "host_copy"  # (values,); over PCIe, beside the other kernels.


class Kernel(NamedTuple):
    """`flops` and `size_bytes` are of one launch."""

    kind: Kind
    shape: tuple[float, ...]
    dtype: str  # The name of a precision.
    flops: float
    size_bytes: float  # Read and written.
    skew: float = 1.0  # How much more the busiest rank has, for which the others wait.
    launches: float = 1.0

    def times(self, factor: float) -> "Kernel":
        return Kernel(*self[:-1], self.launches * factor)

    def plus(self, launches: float) -> "Kernel":
        return Kernel(*self[:-1], self.launches + launches)


class FanOut(NamedTuple):
    """Tokens that go once to each place that has any of their experts, and not once for each expert."""

    token_bytes: float  # Of one copy of a rank's tokens.
    experts: int
    top_k: int
    most_nodes: int | None = None

    def places(self, among: int) -> float:
        """How many of `among` equal places a token reaches on average, with its experts drawn evenly."""
        elsewhere = self.experts - self.experts / among
        missed = math.prod(max(0.0, elsewhere - n) / (self.experts - n) for n in range(self.top_k))
        return among * (1 - missed)

    def nodes(self, among: int) -> float:
        return min(self.places(among), self.most_nodes or among)


class Collective(NamedTuple):
    """Equal calls, as one rank sees them. The size is the whole buffer."""

    role: Role
    axis: Axis
    op: Op
    size_bytes: int
    hides_behind: Literal["matmul", "attention"] | None = None  # The kernels beside which it can run.
    fan_out: FanOut | None = None
    skew: float = 1.0
    of_experts: bool = False
    calls: float = 1.0

    def times(self, factor: float) -> "Collective":
        return Collective(*self[:-1], self.calls * factor)

    def plus(self, calls: float) -> "Collective":
        return Collective(*self[:-1], self.calls + calls)


Operation = Kernel | Collective
Counted = TypeVar("Counted", Kernel, Collective)


def merged(operations: Iterable[Counted]) -> tuple[Counted, ...]:
    """Equal operations as one. Each kind has its count last."""
    found: dict[tuple[object, ...], Counted] = {}
    for operation in operations:
        earlier = found.get(key := operation[:-1])
        found[key] = operation.plus(earlier[-1]) if earlier else operation
    return tuple(found.values())


class Part(NamedTuple):
    """One piece of a block, for one micro-batch on one rank."""

    modules: tuple[str, ...] = ()  # Those that it lies in, by the names that recomputation knows.
    weights: tuple[Weight, ...] = ()
    forward: tuple[Operation, ...] = ()
    backward_input: tuple[Operation, ...] = ()
    backward_weight: tuple[Operation, ...] = ()
    kept_bytes: float = 0.0  # Of what it makes, that which the backward pass needs.
    weight_kept_bytes: float = 0.0  # What its weight gradient needs, if that is put off.
    held_bytes: float = 0.0  # What exists only while its backward pass runs.
    is_input: bool = False  # Whether it keeps that only for the next matmul's weight gradient.

    def ops(self, phase: Phase) -> tuple[Operation, ...]:
        return (self.forward, self.backward_input, self.backward_weight)[phase]

    def within(self, module: str) -> "Part":
        return self._replace(modules=(module, *self.modules))


class Block(Protocol):
    """Frozen and hashable, so that equal blocks are worked out once."""

    def __hash__(self) -> int: ...

    def parts(self, recipe: Recipe, split: Split) -> Sequence[Part]: ...


Layer = tuple[Block, ...]
