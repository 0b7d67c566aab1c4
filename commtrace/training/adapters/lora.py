"""LoRA (arXiv 2106.09685) on the projections of attention. Every other weight is frozen."""

from collections.abc import Iterator, Sequence

from commtrace.training.blocks.parts import keeping, linear
from commtrace.training.ops import Kernel, Part
from commtrace.training.precision import Precision


def with_lora(parts: Sequence[Part], rank: int, precision: Precision) -> list[Part]:
    """A frozen weight needs no gradient of its own, but still passes the input's on."""
    adapters = [
        adapter for part in parts if "attention" in part.modules for adapter in _adapters(part, rank, precision)
    ]
    return [*map(_frozen, parts), *adapters]


def _frozen(part: Part) -> Part:
    weights = tuple(weight._replace(trainable=False) for weight in part.weights)
    kept_bytes = 0 if part.is_input else part.kept_bytes
    return part._replace(weights=weights, backward_weight=(), kept_bytes=kept_bytes, weight_kept_bytes=0)


def _adapters(part: Part, rank: int, precision: Precision) -> Iterator[Part]:
    matmul = part.forward[0]
    assert isinstance(matmul, Kernel)
    rows, inputs, _ = matmul.shape
    yield Part(kept_bytes=rows * inputs * precision.element_bytes / 2)  # Of two inputs, attention keeps one anyway.
    for inputs, outputs in (weight.shape for weight in part.weights if len(weight.shape) == 2):
        yield keeping(linear(precision, rows, inputs, rank), rows * rank * precision.element_bytes)
        yield linear(precision, rows, rank, outputs)
