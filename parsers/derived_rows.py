"""Derived collectives as rows of a Trace, with their groups, and a duration where a timer measured one."""

from collections import Counter
from typing import NamedTuple

import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, Role
from commtrace.trace.schema import EVENTS, GROUPS, TimerKind, Timing, conform
from commtrace.trace.steps import step_stats
from commtrace.training.frameworks import framework_of
from commtrace.training.job import Job
from commtrace.training.mesh import Axis, Mesh
from commtrace.training.ops import Collective

_LARGEST_INT64 = 2**63 - 1
# The timers that cover derived rows and nothing else. The oldest are those of the last rank alone.
_LAST_RANK_TIMERS = ("allreduce", "backward-allreduce", "backward-params-all-reduce")
_GRADIENT_TIMERS = ("all-grads-sync", "grads-all-reduce", "grads-reduce-scatter", *_LAST_RANK_TIMERS)


class Row(NamedTuple):
    stage: int
    calls: Collective


def with_rows(trace: Trace, job: Job, rows: list[Row]) -> Trace:
    """Each stage's first rank stands for the stage, since all of its ranks make the same calls."""
    steps, durations_ns = step_stats(trace).count or 0, _durations_ns(trace, job, rows)
    if max(max(row.calls.size_bytes, row.calls.calls * steps) for row in rows) > _LARGEST_INT64:
        raise InputError("the sizes are too large to be those of a real run; check the model's shape and the batch")
    groups = [trace.groups]
    group_of: dict[tuple[Role, Axis, int], int] = {}
    next_id = max(trace.groups["group"], default=-1) + 1
    firsts = pl.Series([job.mesh.first_rank(stage) for stage in range(job.mesh.pp)]).implode()
    for role, axis in dict.fromkeys((row.calls.role, row.calls.axis) for row in rows):
        table = rank_groups(job.mesh, role, axis).with_row_index("group", next_id)
        members = table.select("group", "ranks").explode("ranks").filter(pl.col("ranks").is_in(firsts))
        group_of |= {(role, axis, rank): group for group, rank in members.iter_rows()}
        groups.append(conform(table.with_columns(origin=pl.lit(Origin.DERIVED.value)), GROUPS))
        next_id += table.height
    events = [
        {
            "rank": (rank := job.mesh.first_rank(row.stage)),
            "op": row.calls.op.value,
            "group": group_of[row.calls.role, row.calls.axis, rank],
            "size_bytes": row.calls.size_bytes,
            "calls": round(row.calls.calls * steps),
            "calls_per_step": float(row.calls.calls),
            "duration_ns": durations_ns.get(row),
            "timing": Timing.MEAN.value,
            "origin": Origin.DERIVED.value,
        }
        for row in rows
    ]
    derived = conform(pl.DataFrame(events, infer_schema_length=None), EVENTS)
    return trace.replace(events=pl.concat([trace.events, derived]), groups=pl.concat(groups))


def rank_groups(layout: Mesh, role: Role, axis: Axis) -> pl.DataFrame:
    """The `name`, `size` and `ranks` of every group along `axis`."""
    rank, pipeline = pl.col("ranks"), layout.axis(Role.PP)
    ranks, axes = pl.select(ranks=pl.int_range(layout.gpus, dtype=pl.Int32)), [axis]
    if role == Role.DP and axis == layout.gradient_axis:
        axes = [layout.axis(Role.CP), layout.axis(Role.DP)]  # Stages may lie between the two.
    first = rank - pl.sum_horizontal(rank // axis.stride % axis.size * axis.stride for axis in axes)
    if role == Role.EMBEDDING or (role == Role.PP and axis != pipeline):  # Stages equally far from the two ends.
        stage = rank // pipeline.stride % pipeline.size
        outer = pl.min_horizontal(stage, layout.pp - 1 - stage)
        ranks, first = ranks.filter((outer == 0) | (role == Role.PP)), rank - (stage - outer) * pipeline.stride
    groups = ranks.group_by(first.alias("first"), maintain_order=True).agg(rank)
    return groups.select(rank, name=pl.lit(role.value), size=rank.list.len())


def _durations_ns(trace: Trace, job: Job, rows: list[Row]) -> dict[Row, int]:
    """Overlapped traffic leaves its timer only the remaining wait, and DeepSpeed's traffic passes the timers by."""
    if "deepspeed" in framework_of(trace.facts).engines or job.sharding.zero > 1:
        return {}
    timed: list[tuple[Role, Op, tuple[str, ...]]] = [(Role.EMBEDDING, Op.ALL_REDUCE, ("embedding-grads-all-reduce",))]
    if trace.facts.overlap_dp is False:
        timed.append((Role.DP, Op.REDUCE_SCATTER if job.sharding.zero else Op.ALL_REDUCE, _GRADIENT_TIMERS))
    if trace.facts.overlap_gather is False:
        timed.append((Role.DP, Op.ALL_GATHER, ("params-all-gather",)))
    durations_ns = {}
    for role, op, names in timed:
        timers = trace.timers.filter(pl.col("name").is_in(names), pl.col("kind") == TimerKind.COMM)
        covered = [row for row in rows if (row.calls.role, row.calls.op) == (role, op)]
        # Dense and expert gradients share one timer, which cannot be split between their groups.
        if timers.is_empty() or len({row.calls.axis for row in covered}) != 1:
            continue
        stage_bytes = Counter[int]()
        for row in covered:
            stage_bytes[row.stage] += round(row.calls.size_bytes * row.calls.calls)
        # Among equal ranks the quickest waited least. Across stages the slowest is the one with most to send.
        time_s = pl.col("min_s").fill_null(pl.col("max_s")) if job.mesh.pp == 1 else pl.col("max_s")
        stage = covered[-1].stage if timers["name"][0] in _LAST_RANK_TIMERS else stage_bytes.most_common(1)[0][0]
        ns_per_byte = timers.select(time_s.median()).item() * 1e9 / stage_bytes[stage]
        for row in (row for row in covered if row.stage == stage):
            if 0 < (duration_ns := round(ns_per_byte * row.calls.size_bytes)) < _LARGEST_INT64:
                durations_ns[row] = duration_ns
    return durations_ns
