"""The last step of reading: the user's word goes over the input's, and what follows from both is derived."""

from commtrace.hardware.catalog import Catalog
from commtrace.parsers.derive import derive
from commtrace.runtime.errors import UsageError
from commtrace.trace.facts import Facts, Origin, spell
from commtrace.trace.model import Trace


def complete(trace: Trace, assumed: Facts, catalog: Catalog) -> Trace:
    trace, assumed = _with_catalog_names(trace, catalog), _in_catalog_names(assumed, catalog)
    agreed = [name for name, value in assumed.known().items() if getattr(trace.facts, name) == value]
    contradicted = [
        f"--assume {name}={spell(value)} replaces {spell(getattr(trace.facts, name))}, which the input states. "
        "--assume describes the recorded run; to ask what if, use the what-if flag."
        for name, value in assumed.known().items()
        if name not in agreed and trace.facts.origins.get(name) == Origin.MEASURED
    ]
    return derive(trace.replace(facts=trace.facts.overlay(assumed.forget(*agreed))).warn(*contradicted))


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
