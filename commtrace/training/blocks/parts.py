"""The pieces of blocks. Collectives are those of Megatron Core 0.21; scalars such as the loss are left out."""

from typing import Any

from commtrace.trace.operations import Op, Role
from commtrace.training.mesh import Axis, Split
from commtrace.training.ops import Collective, Kernel, Kind, Part, Recipe, Weight
from commtrace.training.precision import Precision

# Reads and writes of the residual stream in a block's forward pass: by its norm, and by its addition with dropout.
_NORM_PASSES, _ADDITION_PASSES = 2, 3.5
# An eager RMS norm casts to fp32, squares, averages, scales, casts back and weighs. It keeps results 1 and 5.
_EAGER_NORM_PASSES, _EAGER_NORM_LAUNCHES, _FP32_BYTES = 18, 8, 4


def calls(role: Role, axis: Axis, op: Op, size_bytes: float, count: float = 1, **traits: Any) -> tuple[Collective, ...]:
    """Nothing, where nothing would move."""
    moves = axis.size > 1 and count and round(size_bytes)
    return (Collective(role, axis, op, round(size_bytes), calls=count, **traits),) if moves else ()


def matmul(precision: Precision, rows: float, inputs: float, outputs: float, groups: float = 1) -> Kernel:
    shape = (rows, inputs, outputs)
    read_bytes = (rows + outputs) * inputs * (precision.value_bytes or precision.element_bytes)
    kind, shape_of_kind = (Kind.MATMUL, shape) if groups == 1 else (Kind.GROUPED_MATMUL, (groups, *shape))
    flops = 2 * groups * rows * inputs * outputs
    return Kernel(
        kind, shape_of_kind, precision.name, flops, groups * (read_bytes + rows * outputs * precision.element_bytes)
    )


def linear(
    precision: Precision, rows: float, inputs: float, *outputs: float, groups: float = 1, bias: bool = False
) -> Part:
    """One matmul for all its `outputs`, each of which has a weight of its own. `rows` are those of one group."""
    width = sum(outputs)
    matrices = [Weight((inputs, each), groups) for each in outputs]
    casts = (
        (Kernel(Kind.CAST, (values,), precision.name, 0, values * precision.cast_bytes),)
        if precision.is_quantised
        else ()
        for values in (groups * rows * inputs, groups * rows * width)
    )
    return Part(
        weights=(*matrices, Weight((width,), groups)) if bias else tuple(matrices),
        forward=(matmul(precision, rows, inputs, width, groups), *next(casts)),
        backward_input=(matmul(precision, rows, width, inputs, groups), *next(casts)),
        backward_weight=(matmul(precision, inputs, rows, width, groups),),
        weight_kept_bytes=groups * rows * (inputs + width) * precision.element_bytes,
    )


def elementwise(precision: Precision, values: float, launches: int = 1) -> Part:
    """`values` are read or written in the forward pass, and twice as many in the backward pass."""
    each = values / launches
    kernel = Kernel(Kind.ELEMENTWISE, (each,), precision.unquantised.name, 0, each * precision.element_bytes)
    return Part(forward=(kernel.times(launches),), backward_input=(kernel.times(2 * launches),))


def keeping(part: Part, size_bytes: float, *modules: str) -> Part:
    return part._replace(kept_bytes=size_bytes, modules=modules)


def norm(recipe: Recipe, split: Split, width: float, bias: bool = False) -> Part:
    values = recipe.tokens(split) * width / split.sequence
    part, kept_bytes = elementwise(recipe.precision, _NORM_PASSES * values), values * input_bytes(recipe.precision)
    if "norm" in recipe.eager and not bias:  # PyTorch has one kernel for a layer norm.
        part = elementwise(recipe.precision, _EAGER_NORM_PASSES * values, _EAGER_NORM_LAUNCHES)
        kept_bytes += values * _FP32_BYTES
    return keeping(part._replace(weights=(Weight((width,), 1 + bias),)), kept_bytes, "layernorm")._replace(
        is_input=True
    )


def input_bytes(precision: Precision) -> float:
    """Of a value that a linear layer keeps for its weight gradient."""
    return precision.value_bytes or precision.element_bytes


def residual(recipe: Recipe, split: Split, hidden: int, dropout: bool) -> Part:
    """The next norm keeps the sum. Dropout keeps a byte of mask for each value."""
    values = recipe.tokens(split) * hidden / split.sequence
    part = elementwise(recipe.precision, _ADDITION_PASSES * values, launches=2)
    return keeping(part, values * (recipe.precision.element_bytes + dropout))


def entering(recipe: Recipe, split: Split, hidden: int) -> Part:
    """Before matmuls that are split by their outputs. The weight gradient gathers the saved input again."""
    if split.sequence == 1:
        return Part(backward_input=_tensor_calls(recipe, split, hidden, Op.ALL_REDUCE))
    gather, scatter = (_tensor_calls(recipe, split, hidden, op) for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER))
    if "gather" in recipe.eager:  # Autograd keeps the whole of it instead.
        kept_bytes = recipe.tokens(split) * hidden * input_bytes(recipe.precision) * (1 - 1 / split.sequence)
        return Part(forward=gather, backward_input=scatter, kept_bytes=kept_bytes, is_input=True)
    return Part(forward=gather, backward_input=scatter, backward_weight=gather)


def leaving(recipe: Recipe, split: Split, hidden: int) -> Part:
    """After matmuls that are split by their inputs."""
    if split.sequence == 1:
        return Part(forward=_tensor_calls(recipe, split, hidden, Op.ALL_REDUCE))
    gather, scatter = (_tensor_calls(recipe, split, hidden, op) for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER))
    return Part(forward=scatter, backward_input=gather)


def _tensor_calls(recipe: Recipe, split: Split, hidden: int, op: Op) -> tuple[Collective, ...]:
    """What is gathered only for a matmul is quantised first."""
    value_bytes = input_bytes(recipe.precision) if op is Op.ALL_GATHER else recipe.precision.element_bytes
    return calls(Role.TP, split.tensor_axis, op, recipe.tokens(split) * hidden * value_bytes, hides_behind="matmul")


def exchanging_heads(recipe: Recipe, split: Split, *widths: float) -> Part:
    """Context-parallel ranks trade their piece of the sequence for a share of the heads, or back, for each tensor."""
    sizes_bytes = (recipe.activation_bytes(split, width) for width in widths)
    trades = tuple(call for size in sizes_bytes for call in calls(Role.CP, split.context_axis, Op.ALL_TO_ALL, size))
    return Part(forward=trades, backward_input=trades)
