"""Collectives that an input does not record but that follow from its facts, as a Megatron run's do."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from commtrace.parsers import derived_params
from commtrace.parsers.derived_rows import Row, with_rows
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.ranks.roles import stride_of
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_bytes
from commtrace.trace.facts import Facts, Origin, describe
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Level, Note
from commtrace.trace.operations import BOOKKEEPING_BYTES, POINT_TO_POINT, Op, Role
from commtrace.trace.schema import Kind, Phase, Timing
from commtrace.training.build import job_of, missing_for_job
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.frameworks import framework_of
from commtrace.training.mesh import mesh_of
from commtrace.training.ops import Collective
from commtrace.training.program import program_of
from commtrace.training.totals import stage_calls

_NOT_DERIVED = "No collectives were derived"
# The defaults on which the size or the number of derived calls depends.
_DECISIVE = ("micro_batch", "precision", "recompute", "zero")


def derive(trace: Trace) -> Trace:
    """`trace` with what follows from its facts, in place of whatever was derived from them before."""
    trace, saved_params = _without_derived(trace), trace.facts.params
    try:
        trace = dataclasses.replace(trace, facts=derived_params.with_params(_with_batch(trace.facts)))
        if not _leaves_calls_unrecorded(trace):
            is_laid_out = _is_megatron(trace.facts) and not trace.facts.lacks("gpus", "tp", "pp")
            return trace.replace(facts=_with_sizes(trace.facts)) if is_laid_out else trace
        if sizes := _unknown_sizes(trace.facts):
            return _asking_for(trace, sizes)
        trace = trace.replace(facts=_with_sizes(trace.facts))
        trace = _with_collectives(trace)
        # A trace of an earlier release may lack the facts from which its count follows today.
        return trace.replace(facts=trace.facts.fill(Origin.DERIVED, params=saved_params))
    except InputError as error:
        if not trace.inputs:
            raise
        if Origin.MEASURED not in trace.facts.origins.values() and trace.events.is_empty() and trace.steps.is_empty():
            raise InputError(f"{trace.inputs[-1].path}: {error}") from error
        refusal = Note(f"{_NOT_DERIVED}: {error}.", code=Code.DERIVED)
        return trace.replace(facts=_without_derived_dp(trace.facts)).warn(refusal)


def _hinting(trace: Trace, *hints: str) -> Trace:
    return trace.warn(*(Note(hint, Level.HINT, Code.DERIVED) for hint in hints))


def _is_megatron(facts: Facts) -> bool:
    return "megatron" in framework_of(facts).engines


def _unknown_sizes(facts: Facts) -> list[str]:
    """A description may leave out a size of 1. A Megatron log without its first lines leaves out any size."""
    is_described = Origin.ASSUMED in (facts.origins.get("framework"), facts.origins.get("gpus"))
    return facts.lacks("tp", "pp") if _is_megatron(facts) and not is_described else []


def _leaves_calls_unrecorded(trace: Trace) -> bool:
    """Megatron's layers call PyTorch directly, so no logger of a framework sees those. A profiler sees everything."""
    facts = trace.facts
    if not (facts.framework or facts.hidden or facts.params or facts.seq or facts.global_batch):
        return False
    if (trace.events["kind"] == Kind.COMPUTE).any():
        return False
    return _is_megatron(facts) or _recorded(trace).is_empty()


def _without_derived(trace: Trace) -> Trace:
    trace = dataclasses.replace(trace.retract(Code.DERIVED), facts=derived_params.without_derived_params(trace.facts))
    is_derived = trace.events["calls_per_step"].is_not_null()
    if not is_derived.any():
        return trace
    events = trace.events.filter(~is_derived)
    roles = trace.groups.join(trace.events.filter(is_derived), on="group", how="semi")["name"]
    ours = (pl.col("origin") == Origin.DERIVED) & pl.col("name").is_in(roles.implode()).fill_null(False)
    in_use = pl.col("group").is_in(events["group"].drop_nulls().implode())
    facts = trace.facts.forget("params") if trace.facts.origins.get("params") == Origin.DERIVED else trace.facts
    return trace.replace(facts=facts, events=events, groups=trace.groups.filter(~ours | in_use))


def _recorded(trace: Trace) -> pl.DataFrame:
    """The kinds of training event that the input itself holds."""
    large = (pl.col("size_bytes") > BOOKKEEPING_BYTES).fill_null(True)
    return (
        trace.events.lazy()
        .filter(pl.col("phase") == Phase.TRAINING, pl.col("timing") != Timing.BENCHMARK, large)
        .filter(pl.col("finished").fill_null(True))
        .select("kind", "op", "group")
        .unique()
        .join(trace.groups.lazy().select("group", "name", "size"), on="group", how="left")
        .drop("group")
        .unique()
        .collect()
    )


def _with_batch(facts: Facts) -> Facts:
    """DeepSpeed's config may give the micro-batches of a step in place of its batch."""
    if not (accumulation_steps := facts.accumulation_steps):
        return facts
    # A saved trace holds what was derived here before, perhaps from other facts.
    stale = [name for name in ("global_batch", "micro_batch") if facts.origins.get(name) == Origin.DERIVED]
    is_printed = facts.origins["accumulation_steps"] == Origin.MEASURED  # Such a log has printed its batch too.
    if len(stale) == 1 and facts.global_batch and facts.micro_batch and not is_printed:
        facts = facts.forget(*stale)
    counted_dp = (facts.gpus or 0) // ((facts.tp or 1) * (facts.cp or 1) * (facts.pp or 1))
    dp = counted_dp or facts.dp if facts.origins.get("dp", Origin.DERIVED) == Origin.DERIVED else facts.dp
    if not dp:
        return facts
    batches = accumulation_steps * dp
    if facts.global_batch:
        return facts.fill(
            Origin.DERIVED, micro_batch=None if facts.global_batch % batches else facts.global_batch // batches
        )
    return facts.learn(Origin.DERIVED, global_batch=facts.micro_batch and facts.micro_batch * batches)


def _without_derived_dp(facts: Facts) -> Facts:
    return facts if facts.origins.get("dp") == Origin.ASSUMED else facts.forget("dp")


def _with_sizes(facts: Facts) -> Facts:
    """`dp` from `gpus`, or the other way round where the user gave only `dp`."""
    if facts.origins.get("dp") == Origin.ASSUMED and facts.origins.get("gpus") == Origin.DERIVED:
        facts = facts.forget("gpus")
    if not (facts.gpus or facts.dp):
        return facts
    layout = mesh_of(_without_derived_dp(facts) if facts.gpus else facts)
    if layout.gpus > MAX_RANKS:
        raise InputError(f"{layout.gpus:,} GPUs is more than the limit of {MAX_RANKS:,}; check gpus and dp")
    facts = facts if facts.dp == layout.dp else facts.learn(Origin.DERIVED, dp=layout.dp)
    return facts.fill(Origin.DERIVED, gpus=layout.gpus)


def _asking_for(trace: Trace, sizes: Iterable[str] = ()) -> Trace:
    missing = dict.fromkeys([*trace.facts.lacks("layers", "hidden"), *missing_for_job(trace.facts), *sizes])
    return _hinting(trace, f"{_NOT_DERIVED}: give {', '.join(missing)} with --assume.")


def _with_collectives(trace: Trace) -> Trace:
    logged = derived_params.logged_params(trace)
    if trace.facts.architecture == "other":
        trace = trace.replace(
            facts=trace.facts.fill(Origin.DERIVED, params=derived_params.logged_total(trace.facts, logged))
        )
        return _hinting(trace, f"{_NOT_DERIVED}: commtrace cannot describe this model's layers.")
    facts = trace.facts
    job = None if missing_for_job(facts) else job_of(facts)
    if job is None or not shape_known(facts):
        return _asking_for(trace)
    program = program_of(job)
    trace = derived_params.held_to_the_log(trace, program, logged)
    rows = [
        Row(stage, derived_params.resized(calls, program, stage, logged.get(stage)))
        for stage in range(job.mesh.pp)
        for calls in stage_calls(program, stage)
    ]
    if not (rows := _unrecorded(rows, _recorded(trace))):
        return trace
    trace, filled = _hinting(with_rows(trace, job, rows), *_unequal_stages(rows)), with_defaults(facts)
    decisive = (*_DECISIVE, "sequence_parallel") if job.mesh.tp > 1 else _DECISIVE
    if defaults := describe({name: getattr(filled, name) for name in facts.lacks(*decisive)}):
        return _hinting(trace, f"The derived collectives assume {defaults}; correct any with --assume.")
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
    hint = f"Each pipeline stage has its own dp rows, so do not add them up: gradients go in {'; '.join(parts)}."
    return [hint] if len(parts) > 1 else []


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


def _is_recorded(calls: Collective, recorded: pl.DataFrame) -> bool:
    """A group whose role is unknown may be this one, if it has the size."""
    alike = {Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER, Op.ALL_GATHER} if calls.role == Role.DP else {calls.op}
    if calls.op in POINT_TO_POINT:
        alike = set(POINT_TO_POINT)
    roles = set(Role) - {Role.WORLD}
    return any(
        op in alike and (name == calls.role if name in roles else size in (None, calls.axis.size))
        for op, name, size in recorded.select("op", "name", "size").iter_rows()
    )
