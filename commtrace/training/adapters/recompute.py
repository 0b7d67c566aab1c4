"""Recomputation trades kept activations for a second forward pass, and offloading trades them for copies."""

from collections.abc import Collection, Sequence

from commtrace.trace.operations import Op
from commtrace.training.ops import Kernel, Kind, Part

# Megatron's names. `core_attn` is what `selective` means unless others are given. `ops` is torchtitan's way.
MODULES = ("core_attn", "mla_up_proj", "layernorm", "mlp", "moe", "moe_act", "shared_experts", "mixer", "ops")


def by_module(parts: Sequence[Part], modules: Collection[str]) -> list[Part]:
    """One module is rebuilt at a time, so only the largest is ever held."""
    held_bytes = max((sum(part.kept_bytes for part in parts if name in part.modules) for name in modules), default=0)
    redone = [_redone(part) if any(name in modules for name in part.modules) else part for part in parts]
    return [*redone, Part(held_bytes=held_bytes)]


def by_operation(parts: Sequence[Part], input_bytes: float, element_bytes: int) -> list[Part]:
    """Attention's output stays, and that of every other matmul. All else is computed again."""
    found = [Part(kept_bytes=input_bytes, held_bytes=sum(part.kept_bytes for part in parts))]
    for part in parts:
        first = next(iter(part.forward), None)
        if isinstance(first, Kernel) and first.kind in (Kind.MATMUL, Kind.GROUPED_MATMUL, Kind.BATCHED_MATMUL):
            output_bytes = first.flops / 2 / first.shape[-2] * element_bytes
            again = tuple(op.times(0.5) for op in part.forward)
            found.append(part._replace(backward_input=again + part.backward_input, kept_bytes=output_bytes / 2))
        else:
            stays = first is None or "core_attn" in part.modules or getattr(first, "op", None) is Op.REDUCE_SCATTER
            found.append(part if stays else _redone(part))
    return found


def whole(parts: Sequence[Part], input_bytes: float) -> list[Part]:
    return [*map(_redone, parts), Part(kept_bytes=input_bytes, held_bytes=sum(part.kept_bytes for part in parts))]


def offloaded(parts: Sequence[Part], dtype: str) -> list[Part]:
    """What the layer keeps goes to the host, and is back one layer ahead of its backward pass."""
    kept_bytes = sum(part.kept_bytes for part in parts)
    copy = (Kernel(Kind.HOST_COPY, (kept_bytes,), dtype, 0, kept_bytes),)
    away = [part._replace(kept_bytes=0) for part in parts]
    return [*away, Part(forward=copy, backward_input=copy, held_bytes=2 * kept_bytes)]


def _redone(part: Part) -> Part:
    return part._replace(backward_input=part.forward + part.backward_input, kept_bytes=0)
