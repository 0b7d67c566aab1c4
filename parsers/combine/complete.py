"""The last step of reading: the user's word goes over the input's, and what follows from both is derived."""

import dataclasses
import math

from commtrace.hardware.catalog import Catalog
from commtrace.parsers.derive import derive
from commtrace.runtime.errors import UsageError, blaming
from commtrace.trace.facts import Facts, Origin, spell
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Note
from commtrace.training.names import with_names_resolved, without_model

# A judgement, in log step time: most settings that commtrace has met change a what-if by less.
_UNMODELLED_ERROR = 0.06
_MOST_NAMED = 8


def complete(trace: Trace, assumed: Facts, catalog: Catalog) -> Trace:
    trace, assumed = _with_catalog_names(trace, catalog), _in_catalog_names(assumed, catalog)
    assumed, stated = with_names_resolved(assumed), trace.facts
    if assumed.model and stated.model not in (None, assumed.model):
        stated = without_model(stated)
    with blaming(trace.inputs[-1].path if trace.inputs else "the trace"):
        trace = dataclasses.replace(trace, facts=with_names_resolved(stated))
    agreed = [name for name, value in assumed.known().items() if getattr(trace.facts, name) == value]
    contradicted = [
        f"--assume {name}={spell(value)} replaces {spell(getattr(trace.facts, name))}, which the input states. "
        "--assume describes the recorded run; to ask what if, use the what-if flag."
        for name, value in assumed.known().items()
        if name not in agreed and trace.facts.origins.get(name) == Origin.MEASURED
    ]
    facts = trace.facts.overlay(assumed.forget(*agreed))
    return derive(trace.replace(facts=facts).retract(Code.UNMODELLED).warn(*contradicted, *_unmodelled(facts)))


def _unmodelled(facts: Facts) -> list[Note]:
    if not facts.unmodelled:
        return []
    settings = facts.unmodelled.split(", ")
    named = ", ".join(settings[:_MOST_NAMED]) + (
        f" and {len(settings) - _MOST_NAMED} more" if settings[_MOST_NAMED:] else ""
    )
    text = (
        f"The run sets {named}, which commtrace does not model. Derived figures leave that out, and ranges are wider."
    )
    return [Note(text, code=Code.UNMODELLED, error=_UNMODELLED_ERROR * math.sqrt(min(len(settings), 4)))]


def _in_catalog_names(facts: Facts, catalog: Catalog) -> Facts:
    for name, look_up in (("gpu", catalog.gpu), ("fabric", catalog.fabric)):
        if spelling := getattr(facts, name):
            facts = facts.learn(facts.origins[name], **{name: look_up(spelling).name})
    return facts


def _with_catalog_names(trace: Trace, catalog: Catalog) -> Trace:
    """A GPU that the input names but the catalog lacks is no reason to refuse the rest."""
    try:
        return trace.replace(facts=_in_catalog_names(trace.facts, catalog))
    except UsageError:
        if trace.facts.origins.get("gpu") != Origin.MEASURED:
            raise
        advice = "describe it with --catalog, or name a similar one with --assume gpu=NAME"
        unknown = f"The input's GPU, {trace.facts.gpu}, is not in the catalog; {advice}."
        return trace.replace(facts=trace.facts.forget("gpu")).warn(unknown)
