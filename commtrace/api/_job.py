"""For `plan` and `replay`, which also answer for a job that has no input but its model's name."""

from collections.abc import Mapping
from typing import Any

from commtrace.api._load import Assume, Inputs, assumed_in, load
from commtrace.planning.unrecorded import is_unrecorded
from commtrace.runtime.errors import UsageError
from commtrace.trace.facts import MODEL_FACTS
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from

_OF_THE_JOB = (*MODEL_FACTS, "seq", "global_batch", "framework")


def load_job(inputs: Inputs, asked: Mapping[str, Any], assume: Assume, **reading: Any) -> tuple[Trace, dict[str, Any]]:
    """Where nothing was run, what is `asked` of the model and the batch describes the job. Gives the rest of it too."""
    own = {name: value for name, value in asked.items() if name in _OF_THE_JOB and _is_one(value)}
    if not isinstance(inputs, Trace) and not inputs:
        if not (own.get("model") or own.get("layers") or assumed_in(assume).known()):
            raise UsageError("no input was given; name a log, a trace or a Hugging Face config.json, or give --model")
        trace = load(Trace.of(), assume=facts_from(own).overlay(assumed_in(assume)), **reading)
    else:
        trace = load(inputs, assume=assume, **reading)
    if not is_unrecorded(trace):
        return trace, dict(asked)
    trace = load(trace, assume=own, catalog=reading["catalog"])
    return trace, {name: value for name, value in asked.items() if name not in own}


def _is_one(value: object) -> bool:
    return not isinstance(value, list | tuple | Mapping) and not any(mark in str(value) for mark in (",", "..", "auto"))
