"""For the commands that also answer for a job that has no input but its model's name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from commtrace.api._load import Assume, Inputs, assumed_in, load
from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.planning.networks import Networks
from commtrace.planning.planned_run import planned_run
from commtrace.planning.unrecorded import is_unrecorded, without_recording
from commtrace.replay.replayer import Replayer
from commtrace.replay.scheduling import ScheduledPrediction
from commtrace.runtime.errors import UsageError
from commtrace.trace.facts import MODEL_FACTS, SITE_FACTS, Facts
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from

Answered = TypeVar("Answered", ScheduledPrediction, Networks)

_OF_THE_JOB = (*MODEL_FACTS, "seq", "global_batch", "framework")


class Job(NamedTuple):
    replayer: Replayer
    what_if: Facts
    defaults: list[str] | None = None  # What stands in for a recording, if there is none.

    def with_defaults(self, result: Answered) -> Answered:
        if (defaults := self.defaults) is None:
            return result
        return msgspec.structs.replace(result, assumptions=defaults + without_recording(result.assumptions))


def replayer_for(
    inputs: Inputs, asked: Facts, assume: Assume, cluster: str | Path | None, catalog: Catalog, **reading: Any
) -> Job:
    trace, _ = load_job(inputs, asked.known(), assume, catalog=catalog, **reading)
    on_offer = read_cluster_file(cluster) if cluster else ClusterFile()
    if not is_unrecorded(trace):
        return Job(Replayer(trace, catalog, on_offer), asked)
    facts, defaults = planned_run(trace, asked, catalog, on_offer)
    sites = facts.forget(*(name for name in facts.known() if name not in SITE_FACTS))  # The better split is still open.
    return Job(Replayer(trace.replace(facts=facts.forget(*SITE_FACTS)), catalog, on_offer), sites, defaults)


def load_job(inputs: Inputs, asked: Mapping[str, Any], assume: Assume, **reading: Any) -> tuple[Trace, dict[str, Any]]:
    """Where nothing was run, what is `asked` of the model and the batch describes the job. Gives the rest of it too."""
    own = {name: value for name, value in asked.items() if name in _OF_THE_JOB and _is_one(value)}
    if not isinstance(inputs, Trace) and not inputs:
        if "model" in asked.keys() - own.keys():
            raise UsageError("without a log, --model takes one name; plan each model on its own")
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
