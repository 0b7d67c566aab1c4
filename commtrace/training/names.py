"""Facts whose values are the names of data entries or modules, and the model that a name stands for."""

from collections.abc import Callable, Collection

from commtrace.runtime.errors import UsageError, unknown_name
from commtrace.trace.facts import MODEL_FACTS, Facts
from commtrace.trace.vocabulary import facts_from, terms
from commtrace.training.blocks import mixers
from commtrace.training.frameworks import framework_names
from commtrace.training.precision import precisions
from commtrace.training.schedules import schedules
from commtrace.training.tables import table_of

_NAMED: dict[str, Callable[[], Collection[str]]] = {
    "model": lambda: table_of("models"),
    "framework": framework_names,
    "precision": precisions,
    "pipeline_schedule": schedules,
    "mixer": mixers,
}


def choices_of(fact: str) -> tuple[object, ...]:
    """Every value of a fact that has few."""
    return tuple(_NAMED[fact]()) if fact in _NAMED else terms()[fact].choices


def check_name(fact: str, value: str) -> None:
    if fact in _NAMED and value not in (known := _NAMED[fact]()):
        raise UsageError(unknown_name(fact, value, known))


def with_names_resolved(facts: Facts) -> Facts:
    """`facts` over the shape of the model that they name. Raises UsageError for a name that is not known."""
    for fact in _NAMED:
        if value := getattr(facts, fact):
            check_name(fact, value)
    if not facts.model:
        return facts
    return facts_from(_entry(facts.model), facts.origins["model"]).overlay(facts)


def without_model(facts: Facts) -> Facts:
    return facts.forget(*MODEL_FACTS, "params", "active_params", "architecture", "chunk_layers")


def _entry(model: str) -> dict[str, object]:
    entry = dict(table_of("models")[model])
    return (_entry(entry.pop("like")) if "like" in entry else {}) | entry
