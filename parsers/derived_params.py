"""A run's parameter counts: those of its shape, held against those that its ranks printed."""

from commtrace.runtime.units import format_count
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Note
from commtrace.trace.operations import Role
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.model import model_of
from commtrace.training.ops import Collective
from commtrace.training.program import StepProgram
from commtrace.training.totals import params_of, stage_params

# What the blocks leave out, such as the norms of queries and keys, reaches a few hundredths only in toy models.
_TOLERANCE = 0.05
_SHAPING = ("layers", "hidden", "tp", "pp", "vpp", "ep", "etp", "experts", "chunk_layers")


def without_derived_params(facts: Facts) -> Facts:
    """A count that was derived from recorded traffic stays. It has no `active_params` beside it."""
    derived = {name for name, origin in facts.origins.items() if origin == Origin.DERIVED}
    of_shape = derived & {"active_params", "architecture"}
    return facts.forget(*of_shape, *derived & {"params"}) if of_shape else facts


def with_params(facts: Facts) -> Facts:
    """A shape whose count is far from the one that is known says nothing of the active parameters."""
    if not shape_known(facts):
        return facts
    counts = params_of(model_of(with_defaults(facts)), facts.lora_rank)
    if facts.params and abs(counts.total / facts.params - 1) > _TOLERANCE:
        return facts
    if facts.origins.get("params") == Origin.DERIVED:
        facts = facts.forget("params")
    return facts_from_log(Origin.DERIVED, params=counts.total, active_params=counts.active).overlay(facts)


def logged_params(trace: Trace) -> dict[int, int]:
    """By stage. ZeRO-3 counts only its shard, and a count does not hold for a layout that the user put in its place."""
    facts = trace.facts
    if facts.zero == 3 or any(facts.origins.get(name) == Origin.ASSUMED for name in _SHAPING):
        return {}
    counts = trace.ranks.select("stage", "params").drop_nulls().rows()
    return {stage: params for stage, params in counts if stage < (facts.pp or 1)}


def logged_total(facts: Facts, logged: dict[int, int]) -> int | None:
    """Unknown unless every stage printed its count, and no rank holds only some of the experts."""
    return sum(logged.values()) * (facts.tp or 1) if len(logged) == (facts.pp or 1) and (facts.ep or 1) == 1 else None


def held_to_the_log(trace: Trace, program: StepProgram, logged: dict[int, int]) -> Trace:
    """A model that has other parameters than its shape gives is one that the blocks do not describe."""
    stated, modelled = sum(logged.values()), sum(sum(stage_params(program, stage)) for stage in logged)
    if abs(stated - modelled) <= _TOLERANCE * stated:
        return trace
    facts = without_derived_params(trace.facts).learn(Origin.DERIVED, architecture="other")
    text = (
        f"The log's parameter count per GPU is {format_count(stated / len(logged))}, where a model of this shape has "
        f"{format_count(modelled / len(logged))}, so its layers are not known. Correct the shape with --assume."
    )
    facts = facts.fill(Origin.DERIVED, params=logged_total(facts, logged))
    return trace.replace(facts=facts).warn(Note(text, code=Code.DERIVED))


def resized(call: Collective, program: StepProgram, stage: int, logged: int | None) -> Collective:
    """Gradients and weights at the logged count. What the shape leaves out is dense; a wider gap could lie anywhere."""
    dense, expert = stage_params(program, stage)
    if call.role != Role.DP or not (logged and dense):
        return call
    scale = logged / (dense + expert)
    if abs(scale - 1) <= _TOLERANCE and logged > expert:
        scale = 1 if call.of_experts else (logged - expert) / dense
    return call._replace(size_bytes=round(call.size_bytes * scale))
