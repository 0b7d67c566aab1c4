"""What the sizes of ZeRO's messages give away: which belong to experts or to a second copy, and the model's size."""

import polars as pl

from commtrace.parsers.dtypes import SIZE_ROUNDING
from commtrace.parsers.formats.deepspeed.steps import SCALAR_BYTES
from commtrace.trace.operations import Op
from commtrace.training.mesh import Mesh

# Every subset of the sizes is tried.
_MOST_BUCKET_SIZES, _MOST_SHARD_SIZES = 16, 8
_OP, _BYTES = pl.col("op"), pl.col("printed_bytes")


def expert_sizes(calls: pl.DataFrame, layout: Mesh, reductions_per_gather: int | None) -> tuple[list[int], list[int]]:
    """The printed sizes of the gradient buckets and of the weight shards that are the experts', or none if unclear.

    Both kinds have the same callers. But every weight that is gathered was reduced first, and an expert's is gathered
    from fewer shards, so only one choice of shards, and then of buckets, makes the bytes add up.
    """
    buckets = _totals(calls.filter(_OP.is_in([Op.ALL_REDUCE, Op.REDUCE]), _BYTES > SCALAR_BYTES))
    shards = _totals(calls.filter(_OP == Op.ALL_GATHER))
    if not (0 < len(buckets) <= _MOST_BUCKET_SIZES and 0 < len(shards) <= _MOST_SHARD_SIZES):
        return [], []
    replicas, all_shards = layout.gradient_axis.size, sum(shards.values())
    for wider in (1, 2):  # Gradients may be reduced in fp32.
        scale = wider * (reductions_per_gather or 1)
        expert_bytes = (all_shards * replicas - sum(buckets.values()) / scale) / (replicas - layout.expert_dp)
        if of_experts := _subset_adding_to(shards, expert_bytes):
            reduced_bytes = sum(shards[size] for size in of_experts) * layout.expert_dp * scale
            return _subset_adding_to(buckets, reduced_bytes), of_experts
    return [], []


def _totals(calls: pl.DataFrame) -> dict[int, float]:
    totals = calls.group_by("printed_bytes").agg(total=(_BYTES.cast(pl.Float64) * pl.col("repeats")).sum())
    return dict(totals.sort("printed_bytes").iter_rows())


def _subset_adding_to(totals: dict[int, float], target: float) -> list[int]:
    sums = [0.0]
    for total in totals.values():
        sums += [earlier + total for earlier in sums]
    best = min(range(len(sums)), key=lambda subset: abs(sums[subset] - target))
    if abs(sums[best] - target) > 2 * SIZE_ROUNDING * sums[-1]:
        return []
    return [size for bit, size in enumerate(totals) if best >> bit & 1]


def scaled_copies(calls: pl.DataFrame, ratio: float) -> list[int]:
    """The printed sizes that are `ratio` times another, which is itself no such copy."""
    primary: list[int] = []
    secondary = []
    for size in sorted(_totals(calls), reverse=ratio < 1)[:1000]:
        if any(abs(size - ratio * shard) <= 2 * SIZE_ROUNDING * size for shard in primary):
            secondary.append(size)
        else:
            primary.append(size)
    return secondary


def bytes_per_step(events: pl.DataFrame, steps: pl.DataFrame, step_count: int | None) -> float | None:
    """The median over the steps, since one whose gradients overflowed gathers nothing."""
    total = (pl.col("size_bytes").cast(pl.Float64) * pl.col("calls")).sum()
    by_step = events.drop_nulls("step").group_by("step").agg(total=total).join(steps, on="step")
    if not by_step.is_empty():
        return by_step.select((pl.col("total") / pl.col("steps")).median()).item() or None
    return events.select(total).item() / step_count or None if step_count else None
