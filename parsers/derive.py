"""Collectives that an input does not record but that follow from its facts, as a Megatron run's do."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from commtrace.parsers.limits import MAX_RANKS
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_count
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op, Role
from commtrace.trace.schema import EVENTS, GROUPS, Kind, Phase, TimerKind, Timing, conform
from commtrace.trace.steps import step_stats
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.job import Job, Params, job_of, missing_for_job
from commtrace.training.layout import Axis, Layout, layout_of
from commtrace.training.model import Model
from commtrace.training.traffic import Calls, stage_calls

# Every remark from here begins with one of these, so that a second pass can take back those of the first.
_NOT_DERIVED = "No collectives were derived"
_OTHER_MODEL = "The log's parameter count"
# Norms, biases and learned positions, which the shape leaves out, reach a few hundredths only in toy models.
_PARAMS_TOLERANCE = 0.05
# The deepest published pipelines have 140 chunks.
_MAX_CHUNKS = 2048
# Losses, norms and shapes: a group on which only such calls were recorded has its real traffic elsewhere.
_SCALAR_BYTES = 1024
_LARGEST_INT64 = 2**63 - 1

# The timers that cover one derived row and nothing else. The oldest are those of the last rank alone.
_LAST_RANK_TIMERS = ("allreduce", "backward-allreduce", "backward-params-all-reduce")
_GRADIENT_TIMERS = ("all-grads-sync", "grads-all-reduce", "grads-reduce-scatter", *_LAST_RANK_TIMERS)


class _Row(NamedTuple):
    stage: int
    calls: Calls


def derive(trace: Trace) -> Trace:
    """`trace` with what follows from its facts, in place of whatever was derived from them before."""
    formats = {format for file in trace.inputs for format in file.formats}
    trace = _without_derived(trace)
    recorded = _recorded(trace)
    described = "run description" in formats and recorded.is_empty() and "deepspeed" not in formats
    if not (described or "megatron" in formats):
        return trace.replace(facts=trace.facts if trace.facts.params else _with_params(trace.facts))
    try:
        trace = trace.replace(facts=_with_params(trace.facts))
        trace = trace.replace(facts=_with_sizes(trace.facts))
        return _with_collectives(trace, recorded)
    except InputError as error:
        if formats == {"run description"}:
            raise InputError(f"{trace.inputs[-1].path}: {error}") from error
        return trace.replace(facts=_without_derived_dp(trace.facts)).warn(f"{_NOT_DERIVED}: {error}.")


def _without_derived(trace: Trace) -> Trace:
    def kept(remarks: Iterable[str]) -> list[str]:
        return [remark for remark in remarks if not remark.startswith((_NOT_DERIVED, _OTHER_MODEL))]

    trace = trace.replace(warnings=kept(trace.warnings), hints=kept(trace.hints))
    is_derived = trace.events["calls_per_step"].is_not_null()
    if not is_derived.any():
        return trace
    events = trace.events.filter(~is_derived)
    roles = trace.groups.join(trace.events.filter(is_derived), on="group", how="semi")["name"]
    ours = (pl.col("origin") == Origin.DERIVED) & pl.col("name").is_in(roles.implode()).fill_null(False)
    in_use = pl.col("group").is_in(events["group"].drop_nulls().implode())
    return trace.replace(events=events, groups=trace.groups.filter(~ours | in_use))


def _recorded(trace: Trace) -> pl.DataFrame:
    """The kinds of training event that the input itself holds."""
    large = (pl.col("size_bytes") > _SCALAR_BYTES).fill_null(True)
    return (
        trace.events.lazy()
        .filter(pl.col("phase") == Phase.TRAINING, pl.col("timing") != Timing.BENCHMARK, large)
        .select("kind", "op", "group")
        .unique()
        .join(trace.groups.lazy().select("group", "name", "size"), on="group", how="left")
        .drop("group")
        .unique()
        .collect()
    )


def _with_params(facts: Facts) -> Facts:
    if not shape_known(facts) or facts.origins.get("params", Origin.DERIVED) != Origin.DERIVED:
        return facts
    known = with_defaults(facts).known()
    model = Model(**{name: known[name] for name in Model.__struct_fields__ if name in known})
    return facts.forget("params").overlay(facts_from_log(Origin.DERIVED, params=model.params))


def _without_derived_dp(facts: Facts) -> Facts:
    return facts if facts.origins.get("dp") == Origin.ASSUMED else facts.forget("dp")


def _with_sizes(facts: Facts) -> Facts:
    """`dp` from `gpus`, or the other way round where the user gave only `dp`."""
    if facts.origins.get("dp") == Origin.ASSUMED and facts.origins.get("gpus") == Origin.DERIVED:
        facts = facts.forget("gpus")
    if not (facts.gpus or facts.dp):
        return facts
    layout = layout_of(_without_derived_dp(facts) if facts.gpus else facts)
    if layout.gpus > MAX_RANKS:
        raise InputError(f"{layout.gpus:,} GPUs is more than the limit of {MAX_RANKS:,}; check gpus and dp")
    facts = facts if facts.dp == layout.dp else facts.learn(Origin.DERIVED, dp=layout.dp)
    return facts.fill(Origin.DERIVED, gpus=layout.gpus)


def _with_collectives(trace: Trace, recorded: pl.DataFrame) -> Trace:
    facts = trace.facts
    if (recorded["kind"] == Kind.COMPUTE).any():  # A profiler saw everything, and its events are what to replay.
        return trace
    if (facts.pp or 1) * (facts.vpp or 1) > _MAX_CHUNKS:
        raise InputError(f"pp x vpp is more than the limit of {_MAX_CHUNKS:,} chunks; check both")
    job = None if missing_for_job(facts) else job_of(facts)
    if job is None or not shape_known(facts):
        missing = ", ".join(dict.fromkeys([*facts.lacks("layers", "hidden"), *missing_for_job(facts)]))
        return trace.replace(hints=[*trace.hints, f"{_NOT_DERIVED}: give {missing} with --assume."])
    logged = _logged_params(trace, job)
    rows = [
        _Row(stage, calls)
        for stage in range(job.layout.pp)
        for calls in stage_calls(job, stage, _params(job, stage, logged.get(stage)))
    ]
    taken = {calls for calls in {row.calls for row in rows} if _is_recorded(calls, recorded)}
    # DeepSpeed may reduce with another operation than the derived one, so these roles go as a whole.
    whole = {calls.role for calls in taken} & {Role.DP, Role.PP, Role.EMBEDDING}
    whole |= {Role.DP, Role.PP, Role.EMBEDDING} & set(recorded["name"])
    rows = [row for row in rows if row.calls not in taken and row.calls.role not in whole]
    return _with_rows(trace, job, rows).warn(*_params_doubt(job, logged))


def _logged_params(trace: Trace, job: Job) -> dict[int, int]:
    """By stage. ZeRO-3 counts only its shard, and a count does not hold for a layout that the user put in its place."""
    shaping = ("layers", "hidden", "tp", "pp", "vpp", "ep", "etp", "experts")
    if job.zero == 3 or any(trace.facts.origins.get(name) == Origin.ASSUMED for name in shaping):
        return {}
    return dict(trace.ranks.select("stage", "params").drop_nulls().filter(pl.col("stage") < job.layout.pp).rows())


def _params(job: Job, stage: int, logged: int | None) -> Params:
    """What the shape leaves out is dense. A wider gap could lie anywhere."""
    modelled = job.stage_params(stage)
    if not (logged and modelled.total):
        return modelled
    scale = logged / modelled.total
    expert = modelled.expert * (1 if abs(scale - 1) <= _PARAMS_TOLERANCE and logged > modelled.expert else scale)
    return Params(logged - expert, expert)


def _params_doubt(job: Job, logged: dict[int, int]) -> list[str]:
    stated, modelled = sum(logged.values()), sum(job.stage_params(stage).total for stage in logged)
    if abs(stated - modelled) <= _PARAMS_TOLERANCE * stated:
        return []
    return [
        f"{_OTHER_MODEL} per GPU is {format_count(stated / len(logged))}, where a plain decoder of this shape has "
        f"{format_count(modelled / len(logged))}. Gradient sizes follow the log; a replay follows the shape."
    ]


def _is_recorded(calls: Calls, recorded: pl.DataFrame) -> bool:
    """A group whose role is unknown may be this one, if it has the size."""
    alike = {Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER, Op.ALL_GATHER} if calls.role == Role.DP else {calls.op}
    if calls.op in POINT_TO_POINT:
        alike = set(POINT_TO_POINT)
    roles = set(Role) - {Role.WORLD}
    return any(
        op in alike and (name == calls.role if name in roles else size in (None, calls.axis.size))
        for op, name, size in recorded.select("op", "name", "size").iter_rows()
    )


def _with_rows(trace: Trace, job: Job, rows: list[_Row]) -> Trace:
    """Each stage's first rank stands for the stage, since all of its ranks make the same calls."""
    if not rows:
        return trace
    steps, durations_ns = step_stats(trace).count or 0, _durations_ns(trace, job, rows)
    if max(max(row.calls.size_bytes, row.calls.calls * steps) for row in rows) > _LARGEST_INT64:
        raise InputError("the sizes are too large to be those of a real run; check the model's shape and the batch")
    groups, group_of = [trace.groups], {}
    next_id = max(trace.groups["group"], default=-1) + 1
    firsts = pl.Series([job.layout.first_rank(stage) for stage in range(job.layout.pp)]).implode()
    for role, axis in dict.fromkeys((row.calls.role, row.calls.axis) for row in rows):
        table = rank_groups(job.layout, role, axis).with_row_index("group", next_id)
        members = table.select("group", "ranks").explode("ranks").filter(pl.col("ranks").is_in(firsts))
        group_of |= {(role, axis, rank): group for group, rank in members.iter_rows()}
        groups.append(conform(table.with_columns(origin=pl.lit(Origin.DERIVED.value)), GROUPS))
        next_id += table.height
    events = [
        {
            "rank": (rank := job.layout.first_rank(row.stage)),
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


def rank_groups(layout: Layout, role: Role, axis: Axis) -> pl.DataFrame:
    """The `name`, `size` and `ranks` of every group along `axis`."""
    rank, pipeline = pl.col("ranks"), layout.axis(Role.PP)
    ranks, axes = pl.select(ranks=pl.int_range(layout.gpus, dtype=pl.Int32)), [axis]
    if role == Role.EMBEDDING:
        ranks, axes = ranks.filter((rank // pipeline.stride % pipeline.size).is_in([0, layout.pp - 1])), [pipeline]
    elif role == Role.DP and axis == layout.gradient_axis:
        axes = [layout.axis(Role.CP), layout.axis(Role.DP)]  # Stages may lie between the two.
    first = rank - pl.sum_horizontal(rank // axis.stride % axis.size * axis.stride for axis in axes)
    groups = ranks.group_by(first.alias("first"), maintain_order=True).agg(rank)
    return groups.select(rank, name=pl.lit(role.value), size=rank.list.len())


def _durations_ns(trace: Trace, job: Job, rows: list[_Row]) -> dict[_Row, int]:
    """Overlapped traffic leaves its timer only the remaining wait, and DeepSpeed's traffic passes the timers by."""
    if trace.facts.framework in ("megatron-deepspeed", "gpt-neox") or job.zero > 1:
        return {}
    timed = [(Role.EMBEDDING, Op.ALL_REDUCE, ("embedding-grads-all-reduce",))]
    if not job.overlap_dp:
        timed.append((Role.DP, Op.REDUCE_SCATTER if job.zero else Op.ALL_REDUCE, _GRADIENT_TIMERS))
    if not job.overlap_gather:
        timed.append((Role.DP, Op.ALL_GATHER, ("params-all-gather",)))
    durations_ns = {}
    for role, op, names in timed:
        timers = trace.timers.filter(pl.col("name").is_in(names), pl.col("kind") == TimerKind.COMM)
        covered = [row for row in rows if (row.calls.role, row.calls.op) == (role, op)]
        # Dense and expert gradients share one timer, which cannot be split between them.
        if timers.is_empty() or not covered or len(covered) > len({row.stage for row in covered}):
            continue
        # Among equal ranks the quickest waited least. Across stages the slowest is the one with most to send.
        time_s = pl.col("min_s").fill_null(pl.col("max_s")) if job.layout.pp == 1 else pl.col("max_s")
        last_rank_only = timers["name"][0] in _LAST_RANK_TIMERS
        row = covered[-1] if last_rank_only else max(covered, key=lambda row: row.calls.size_bytes)
        if 0 < (duration_ns := round(timers.select(time_s.median()).item() * 1e9 / row.calls.calls)) < _LARGEST_INT64:
            durations_ns[row] = duration_ns
    return durations_ns
