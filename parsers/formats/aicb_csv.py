"""The CSV files of AICB, Alibaba's benchmark: workloads, and results, which are workloads with times."""

import math
import re
from collections.abc import Mapping

import polars as pl

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.limits import MAX_RANKS
from commtrace.parsers.lines import line_blocks
from commtrace.parsers.merge import concatenate
from commtrace.parsers.sources import Source
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.operations import Op, Role, op_from_name
from commtrace.trace.schema import Phase, Timing
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.layout import layout_of

EPOCH_END = "epoch_end"
ROLES = {f"{role}_group": role.value for role in Role} | {
    "ep_dp_group": Role.DP.value,
    "ep_tp_group": Role.TP.value,
    "all": Role.WORLD.value,
    "all_nodes": Role.WORLD.value,
}
# The fact that gives each group's size.
SIZE_FACTS = {f"{name}_group": name for name in ("tp", "dp", "pp", "ep")} | {"ep_tp_group": "etp", "all": "gpus"}

# comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count
_HEADER = r'comm_type"?[,;]"?comm_group"?[,;]'
# [rank0 ~ rank15]
_RANK_RANGE = r"\[rank([0-9]{1,7}) ~ rank[0-9]+\]"
_COLUMNS = ("comm_type", "comm_group", "comm_group_size", "msg_size", "stage", "additional", "_elapsed_time", "count")
_SIZE_ROUNDING = 0.01  # A log prints sizes to three digits or more.
# Past these, a field is damaged.
_LONGEST_MS = 1e10
_LARGEST_BYTES = 1e15
_MOST_CALLS = 1e9


def _detect(source: Source) -> bool:
    return any(re.search(_HEADER, line) for line in decode_text(source.head[:4096]).lstrip().splitlines()[:3])


def _read(source: Source, options: ReadOptions) -> Trace:
    lines = pl.concat(line_blocks(source, 0))
    rows = _rows(lines["text"])
    stage = pl.col("stage")
    # The first epoch sets the model up, or warms a micro-benchmark up.
    first_epoch = rows.filter((pl.col("comm_type") == EPOCH_END).cum_sum() == 0)
    has_set_up = first_epoch.select(stage.str.contains(r"^(init|warmup)").any()).item()
    trace = trace_of(rows, options.assumed, has_set_up, inferred={})
    if trace.events.is_empty():
        raise InputError(f"{source.name}: this AICB file has a header but no collectives; check that it is complete")
    used = trace.events.height + (rows["comm_type"] == EPOCH_END).sum()
    return trace.replace(inputs=[Input(source.name, (FORMAT.name,), int(used), int(lines["line"][-1] - used))])


def _rows(lines: pl.Series) -> pl.DataFrame:
    """Split by hand: computation rows hold unquoted tuples, and ranges of ranks stand between the rows."""
    text = pl.col("text")
    table = lines.to_frame().with_columns(
        rank=text.str.extract(_RANK_RANGE).cast(pl.Int32).forward_fill().fill_null(0),
        fields=text.str.strip_chars().str.replace_all(r'\(.*\)|"', "").str.replace_all(";", ",").str.split(","),
    )
    header: list[str] = next(iter(table.filter(text.str.contains(_HEADER))["fields"].to_list()), [])
    field = {
        name: pl.col("fields").list.get(header.index(name)) if name in header else pl.lit(None, pl.String)
        for name in _COLUMNS
    }
    return table.filter(pl.col("fields").list.len() == len(header), ~text.str.contains(_HEADER)).select(
        "rank",
        comm_type=field["comm_type"].str.strip_prefix("CommType."),
        comm_group=field["comm_group"].str.strip_prefix("CommGroup."),
        stage=field["stage"],
        group_size=field["comm_group_size"].cast(pl.Int64, strict=False),
        size_bytes=field["msg_size"].cast(pl.Float64, strict=False),
        time_ms=field["_elapsed_time"].cast(pl.Float64, strict=False),
        calls=field["count"].cast(pl.Int64, strict=False).fill_null(1),
        timing=pl.when(field["additional"] == "overlap")
        .then(pl.lit(Timing.ENQUEUE.value))
        .otherwise(pl.lit(Timing.CALL.value)),
    )


def trace_of(rows: pl.DataFrame, assumed: Facts, has_set_up: bool, inferred: Mapping[str, int]) -> Trace:
    """From AICB's items in order, with the columns that `_rows` gives. `inferred` holds sizes of groups, by name.

    Computation items are left out: what a step holds beyond its collectives is compute already.
    """
    ends, time_ms, step = pl.col("comm_type") == EPOCH_END, pl.col("time_ms"), pl.col("step")
    rows = rows.with_columns(
        step=(ends.cum_sum() - ends).over("rank").cast(pl.Int64) + (0 if has_set_up else 1),
        duration_ns=pl.when(time_ms.is_between(0, _LONGEST_MS)).then(time_ms * 1e6).round(),
    )
    steps = rows.filter(ends, step > 0).select("step", "rank", "duration_ns", warmup=step == 1)
    calls, groups = _with_groups(_collectives(rows), assumed, inferred)
    events = calls.select(
        *("rank", "op", "group", "size_bytes", "calls", "duration_ns", "timing"),
        name="comm_type",
        caller="stage",
        step=pl.when((step > 0) & (pl.col("timing") != Timing.MEAN.value) & (steps.height > 0)).then(step),
        phase=pl.when(step == 0).then(pl.lit(Phase.STARTUP.value)).otherwise(pl.lit(Phase.TRAINING.value)),
        asynchronous=pl.col("timing") == Timing.ENQUEUE.value,
    )
    facts = _facts(calls, groups)
    named = groups.select("group", "size", "origin", name=pl.col("comm_group").replace(ROLES))
    return Trace.of(
        facts,
        events=events,
        groups=with_members(named, facts.overlay(assumed)) if (events["rank"] == 0).all() else named,
        steps=steps,
        ranks=events.select(pl.col("rank").unique().sort(), recorded=True),
        hints=_hints(events, groups),
    )


def with_members(groups: pl.DataFrame, facts: Facts) -> pl.DataFrame:
    """`groups` with rank 0's `ranks` in each, where the layout is known. The order is Megatron's."""
    try:
        layout = layout_of(facts)
    except InputError:
        return groups
    if not facts.gpus or facts.gpus > MAX_RANKS:
        return groups
    axes = [(Role.DP, layout.expert_gradient_axis), *((role, layout.axis(role)) for role in Role)]
    members = {(role.value, axis.size): list(axis.offsets) for role, axis in axes}
    ranks = [members.get(key) for key in groups.select("name", "size").rows()]
    return groups.with_columns(ranks=pl.Series(ranks, dtype=pl.List(pl.Int32)))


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
    given = {group: size for group, name in SIZE_FACTS.items() if (size := getattr(assumed, name))}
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
        if name := SIZE_FACTS.get(group):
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
    if names := [SIZE_FACTS[group] for group in unsized if group in SIZE_FACTS]:
        hints.append(f"Bus bandwidth needs each group's size; give {', '.join(names)} with --assume.")
    return hints


FORMAT: FileFormat = FileFormat("aicb csv", _detect, _read, lambda traces, _: concatenate(traces))
