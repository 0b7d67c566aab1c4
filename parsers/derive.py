"""Collectives that an input does not record but that follow from its facts, as a Megatron run's do."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from commtrace.parsers.derived_rows import Row, with_rows
from commtrace.parsers.formats import deepspeed, description, megatron
from commtrace.parsers.limits import MAX_RANKS
from commtrace.parsers.roles import stride_of
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_bytes, format_count
from commtrace.trace.facts import Facts, Origin, describe
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op, Role
from commtrace.trace.schema import Kind, Phase, Timing
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.job import Job, Params, job_of, missing_for_job
from commtrace.training.layout import layout_of
from commtrace.training.model import Model
from commtrace.training.traffic import Calls, stage_calls

# Every remark from here begins with one of these, so that a second pass can take back those of the first.
_NOT_DERIVED = "No collectives were derived"
_DEFAULTS = "The derived collectives assume"
_STAGES = "Each pipeline stage has its own dp rows"
_OTHER_MODEL = "The log's parameter count"
# Norms, biases and learned positions, which the shape leaves out, reach a few hundredths only in toy models.
_PARAMS_TOLERANCE = 0.05
# The deepest published pipelines have 140 chunks.
_MAX_CHUNKS = 2048
# Losses, norms and shapes: a group on which only such calls were recorded has its real traffic elsewhere.
_SCALAR_BYTES = 1024
# Frameworks that reduce gradients through Megatron's own buffers.
_MEGATRON = ("megatron-lm", "megatron-core", "nemo", "megatron-bridge")
# The defaults on which the size or the number of derived calls depends.
_DECISIVE = ("micro_batch", "precision", "recompute", "zero", "sequence_parallel")


def derive(trace: Trace) -> Trace:
    """`trace` with what follows from its facts, in place of whatever was derived from them before."""
    formats = {format for file in trace.inputs for format in file.formats}
    trace = _without_derived(trace)
    described = description.FORMAT.name in formats and deepspeed.FORMAT.name not in formats
    if not (megatron.FORMAT.name in formats or (described and _recorded(trace).is_empty())):
        return trace if trace.facts.params else dataclasses.replace(trace, facts=_with_params(trace.facts))
    trace = trace.replace(facts=_with_params(trace.facts))
    # A description may leave out a size of 1. A log without its first lines leaves out any size.
    if not described and trace.facts.lacks("tp", "pp"):
        return _asking_for(trace, trace.facts.lacks("tp", "pp"))
    try:
        trace = trace.replace(facts=_with_sizes(trace.facts))
        return _with_collectives(trace)
    except InputError as error:
        if formats == {description.FORMAT.name}:
            raise InputError(f"{trace.inputs[-1].path}: {error}") from error
        return trace.replace(facts=_without_derived_dp(trace.facts)).warn(f"{_NOT_DERIVED}: {error}.")


def _without_derived(trace: Trace) -> Trace:
    def kept(remarks: Iterable[str]) -> tuple[str, ...]:
        return tuple(
            remark for remark in remarks if not remark.startswith((_NOT_DERIVED, _DEFAULTS, _STAGES, _OTHER_MODEL))
        )

    trace = dataclasses.replace(trace, warnings=kept(trace.warnings), hints=kept(trace.hints))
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


def _asking_for(trace: Trace, sizes: Iterable[str] = ()) -> Trace:
    missing = dict.fromkeys([*trace.facts.lacks("layers", "hidden"), *missing_for_job(trace.facts), *sizes])
    return trace.replace(hints=[*trace.hints, f"{_NOT_DERIVED}: give {', '.join(missing)} with --assume."])


def _with_collectives(trace: Trace) -> Trace:
    facts, recorded = trace.facts, _recorded(trace)
    if (recorded["kind"] == Kind.COMPUTE).any():  # A profiler saw everything, and its events are what to replay.
        return trace
    if (facts.pp or 1) * (facts.vpp or 1) > _MAX_CHUNKS:
        raise InputError(f"pp x vpp is more than the limit of {_MAX_CHUNKS:,} chunks; check both")
    job = None if missing_for_job(facts) else job_of(facts)
    if job is None or not shape_known(facts):
        return _asking_for(trace)
    logged = _logged_params(trace, job)
    rows = [
        Row(stage, calls)
        for stage in range(job.layout.pp)
        for calls in stage_calls(job, stage, _params(job, stage, logged.get(stage)), facts.framework in _MEGATRON)
    ]
    if not (rows := _unrecorded(rows, recorded)):
        return trace
    trace = with_rows(trace, job, rows).warn(*_params_doubt(job, logged))
    trace = trace.replace(hints=[*trace.hints, *_unequal_stages(rows)])
    filled = with_defaults(facts)
    if defaults := describe({name: getattr(filled, name) for name in facts.lacks(*_DECISIVE)}):
        return trace.replace(hints=[*trace.hints, f"{_DEFAULTS} {defaults}; correct any with --assume."])
    return trace


def _unequal_stages(rows: list[Row]) -> list[str]:
    """The table has no column for the stage, so two sizes would read as if one rank made both."""
    reductions: dict[int, set[int]] = defaultdict(set)
    for row in rows:
        if row.calls.role == Role.DP and row.calls.op != Op.ALL_GATHER:
            reductions[row.stage].add(row.calls.size_bytes)
    stages: dict[str, list[int]] = defaultdict(list)
    for stage, sizes in reductions.items():
        stages[" and ".join(map(format_bytes, sorted(sizes)))].append(stage)
    parts = [f"{sizes} on {_listed(alike)}" for sizes, alike in stages.items()]
    return [f"{_STAGES}, so do not add them up: gradients go in {'; '.join(parts)}."] if len(parts) > 1 else []


def _listed(stages: list[int]) -> str:
    if len(stages) > 2 and stride_of(stages) == 1:
        return f"stages {stages[0]} to {stages[-1]}"
    return f"stage{'s' * (len(stages) > 1)} {', '.join(map(str, stages))}"


def _unrecorded(rows: list[Row], recorded: pl.DataFrame) -> list[Row]:
    """DeepSpeed's logger sees some of a tensor group's operations and misses others, so there each counts alone.

    The other roles go as a whole, since the same bytes may have travelled by another operation than the derived one.
    """
    taken = {calls for calls in {row.calls for row in rows} if _is_recorded(calls, recorded)}
    whole = {Role.DP, Role.PP, Role.EMBEDDING} & {*recorded["name"], *(calls.role for calls in taken)}
    return [row for row in rows if row.calls not in taken and row.calls.role not in whole]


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
