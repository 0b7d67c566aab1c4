"""How a kernel's shape holds it below its GPU's best rate. The functions take numbers or arrays alike."""

from typing import TypeVar

import msgspec

from commtrace.replay.workload import Floats

Value = TypeVar("Value", float, Floats)

_USUAL_HEAD_DIM = 128


class Shapes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Fitted to kernel benchmarks, and the same for every GPU."""

    floor_s: float  # Of any kernel: its start and its end.
    matmul_traffic: float  # Share of a matmul's memory traffic that its arithmetic does not hide.
    attention_half_seq: float  # The span at which fused attention reaches half its rate.
    softmax_share: float  # Of attention's time with heads 128 wide, the part that narrower heads do not shorten.
    attention_backward: float  # Its backward pass's time for each FLOP, over the forward pass's.

    def matmul_s(self, arithmetic_s: Value, memory_s: Value) -> Value:
        """`memory_s` is the time to stream its operands. A thin matmul, or a small expert's, takes at least that."""
        longer_s: Value = (arithmetic_s**4 + memory_s**4) ** 0.25
        return longer_s + self.matmul_traffic * memory_s

    def arithmetic_s(self, matmul_s: Value, memory_s: Value) -> Value:
        """The inverse of `matmul_s`."""
        arithmetic_s: Value = ((matmul_s - self.matmul_traffic * memory_s) ** 4 - memory_s**4) ** 0.25
        return arithmetic_s

    def attention_s(self, flops: Value, span: Value, head_dim: Value, flops_per_s: Value) -> Value:
        widths = 1 - self.softmax_share + self.softmax_share * _USUAL_HEAD_DIM / head_dim
        return flops / flops_per_s * (1 + self.attention_half_seq / span) * widths
