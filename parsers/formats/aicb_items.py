"""From AICB's items, which its CSV files and its log both list, to a Trace."""

import math
from collections.abc import Mapping

import polars as pl

from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.ranks.roles import with_members
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op, Role, op_from_name
from commtrace.trace.schema import Phase, Timing
from commtrace.trace.vocabulary import facts_from_log

EPOCH_END = "epoch_end"
_ROLES = {f"{role}_group": role.value for role in Role} | {
    "ep_dp_group": Role.DP.value,
    "ep_tp_group": Role.TP.value,
    "all": Role.WORLD.value,
    "all_nodes": Role.WORLD.value,
}
# The fact that gives each group's size.
_SIZE_FACTS = {f"{name}_group": name for name in ("tp", "dp", "pp", "ep")} | {"ep_tp_group": "etp", "all": "gpus"}

_SIZE_ROUNDING = 0.01  # A log prints sizes to three digits or more.
# Past these, a field is damaged.
_LONGEST_MS = 1e10
_LARGEST_BYTES = 1e15
_MOST_CALLS = 1e9


def trace_of(rows: pl.DataFrame, assumed: Facts, has_set_up: bool, inferred: Mapping[str, int]) -> Trace:
    """`rows` are in order, with `rank`, `comm_type`, `comm_group`, `stage`, `group_size`, `size_bytes`, `time_ms`,
    `calls` and `timing`. `inferred` holds sizes of groups, by name.

    Computation items are left out: what a step holds beyond its collectives is compute already.
    """
    ends, time_ms, step = pl.col("comm_type") == EPOCH_END, pl.col("time_ms"), pl.col("step")
    rows = rows.with_columns(
        step=(ends.cum_sum() - ends).over("rank").cast(pl.Int64) + (0 if has_set_up else 1),
        duration_ns=pl.when(time_ms.is_between(0, _LONGEST_MS)).then(time_ms * 1e6).round(),
    )
    steps = rows.filter(ends, step > 0).select("step", "rank", "duration_ns", warmup=step == 1)
    calls, groups = _with_groups(_collectives(rows), assumed, inferred)
    # A file that was cut short ends within a step, whose calls must not count among those of the whole ones.
    in_a_step = (step > 0) & (pl.col("timing") != Timing.MEAN.value) & (steps.height > 0)
    unfinished = in_a_step & (step > max(steps["step"], default=0))
    phase = pl.when(step == 0).then(pl.lit(Phase.STARTUP.value)).when(unfinished).then(pl.lit(Phase.TEARDOWN.value))
    events = calls.select(
        *("rank", "op", "group", "size_bytes", "calls", "duration_ns", "timing"),
        name="comm_type",
        caller="stage",
        step=pl.when(in_a_step & ~unfinished).then(step),
        phase=phase.otherwise(pl.lit(Phase.TRAINING.value)),
        asynchronous=pl.col("timing") == Timing.ENQUEUE.value,
    )
    facts = _facts(calls, groups)
    named = groups.select("group", "size", "origin", name=pl.col("comm_group").replace(_ROLES))
    return Trace.of(
        facts,
        events=events,
        groups=with_members(named, facts.overlay(assumed)) if (events["rank"] == 0).all() else named,
        steps=steps,
        ranks=events.select(pl.col("rank").unique().sort(), recorded=True),
        hints=_hints(events, groups),
    )


def _collectives(rows: pl.DataFrame) -> pl.DataFrame:
    ops = {name: op.value for name in rows["comm_type"].drop_nulls().unique() if (op := op_from_name(name)) != Op.OTHER}
    size_bytes, group_size = pl.col("size_bytes"), pl.col("group_size")
    return rows.filter(pl.col("comm_type").is_in(list(ops)), pl.col("calls").is_between(1, _MOST_CALLS)).with_columns(
        op=pl.col("comm_type").replace(ops),
        size_bytes=pl.when(size_bytes.is_between(0, _LARGEST_BYTES)).then(size_bytes).round(),
        group_size=pl.when(group_size.is_between(1, MAX_RANKS)).then(group_size),
    )


def _with_groups(calls: pl.DataFrame, assumed: Facts, inferred: Mapping[str, int]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row without a size takes that of its group's other rows, or else the user's word, or else the inferred one."""
    given = {group: size for group, name in _SIZE_FACTS.items() if (size := getattr(assumed, name))}
    name, size = pl.col("comm_group"), pl.col("group_size")
    elsewhere = pl.when(size.min() == size.max()).then(size.min()).over(name)
    stand_in = name.replace_strict({**inferred, **given}, default=None, return_dtype=pl.Int64)
    calls = calls.with_columns(size=pl.coalesce(size, elsewhere, stand_in))
    groups = (
        calls.group_by("comm_group", "size", maintain_order=True)
        .agg(stated=size.is_not_null().any())
        .with_row_index("group")
        .with_columns(origin=pl.lit(Origin.MEASURED.value))
    )
    return calls.join(groups, on=["comm_group", "size"], how="left", nulls_equal=True, maintain_order="left"), groups


def _facts(calls: pl.DataFrame, groups: pl.DataFrame) -> Facts:
    """AICB issues nothing on a group of one, so a group that never appears has that size."""
    sizes, facts = {}, Facts()
    for group, size, stated in groups.unique("comm_group", keep="none").select("comm_group", "size", "stated").rows():
        if name := _SIZE_FACTS.get(group):
            sizes[name] = size
            facts = facts.overlay(facts_from_log(Origin.MEASURED if stated else Origin.DERIVED, **{name: size}))
    tp, pp = (sizes.get(name) if f"{name}_group" in groups["comm_group"] else 1 for name in ("tp", "pp"))
    gpus = tp * pp * sizes["dp"] if tp and pp and sizes.get("dp") else None
    is_dense = not groups["comm_group"].str.starts_with("ep_").any()
    params = tp * pp * _rank_params(calls) if tp and pp and is_dense else None
    return facts_from_log(Origin.DERIVED, gpus=gpus, params=params).overlay(facts)


def _rank_params(calls: pl.DataFrame) -> int:
    """A step that scatters twice the bytes it gathers has fp32 gradients and 16-bit weights. Otherwise 0."""
    training = calls.filter(pl.col("step") > 0, pl.col("timing") != Timing.MEAN.value, comm_group="dp_group")
    first = training.filter(pl.col("step") == pl.col("step").min(), pl.col("rank") == pl.col("rank").min())
    gathered, scattered = (
        first.filter(op=op.value).select((pl.col("size_bytes") * pl.col("calls")).sum()).item()
        for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER)
    )
    return round(gathered / 2) if math.isclose(scattered, 2 * gathered, rel_tol=_SIZE_ROUNDING) else 0


def _hints(events: pl.DataFrame, groups: pl.DataFrame) -> list[str]:
    hints = []
    if events["duration_ns"].is_null().all():
        hints.append("This is a workload, without times; run it with AICB and read the result that it writes.")
    unsized = groups.filter(pl.col("size").is_null())["comm_group"]
    if names := [_SIZE_FACTS[group] for group in unsized if group in _SIZE_FACTS]:
        hints.append(f"Bus bandwidth needs each group's size; give {', '.join(names)} with --assume.")
    return hints
