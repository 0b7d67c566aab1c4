"""The recorded run as the planner sees it: what every candidate starts from, and is compared with."""

import dataclasses
from functools import cached_property
from typing import Any

from commtrace.hardware.catalog import Catalog, Gpu
from commtrace.planning.space.candidate import LAYOUT, SCHEDULER, SPLITS, Candidate, dp_of, fleet_of
from commtrace.replay import schedulers
from commtrace.replay.builders.contract import missing_facts_error
from commtrace.replay.what_if import target_facts
from commtrace.trace.facts import HARDWARE_FACTS, Facts, Origin
from commtrace.trace.vocabulary import terms
from commtrace.training.build import job_of, missing_for_job
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.frameworks import Framework
from commtrace.training.job import Job
from commtrace.training.launch import Launch, launch_of, launcher_of, settings_of

_UNSAID = {**dict.fromkeys(SPLITS, 1), SCHEDULER: schedulers.DEFAULT}


def unsaid(name: str) -> Any:
    return terms()[name].unsaid if name in terms() else None


@dataclasses.dataclass(frozen=True)
class Recorded:
    facts: Facts
    catalog: Catalog
    on_offer: Facts = dataclasses.field(default_factory=Facts)  # The hardware of a cluster file.
    is_real: bool = True  # Or it only stands in for a job that has not been run, and is no baseline.

    def __post_init__(self) -> None:
        if lacking := self.facts.lacks("gpu", "gpus"):
            raise missing_facts_error("a plan", lacking)

    @cached_property
    def gpu(self) -> Gpu:
        return self.catalog.gpu(self.values["gpu"])

    @cached_property
    def job(self) -> Job | None:
        """None unless the model's shape and the batch are known. Then no layout can change, nor memory be checked."""
        return job_of(self.facts) if shape_known(self.facts) and not missing_for_job(self.facts) else None

    @cached_property
    def values(self) -> dict[str, Any]:
        """The facts, with the defaults that a replay would use."""
        facts = self.facts.forget("dp")  # It follows the rest, and so does an etp that equals tp.
        if facts.etp == (facts.tp or 1):
            facts = facts.forget("etp")
        return _UNSAID | (with_defaults(facts) if self.job else facts).known()

    @cached_property
    def framework(self) -> Framework:
        """Whose limits hold. A run that names none may be split as Megatron splits it."""
        return launcher_of(self.facts.learn(Origin.ASSUMED, pp=2))

    def launch(self, settings: Candidate) -> Launch:
        facts = target_facts(self.facts, self.what_if({n: v for n, v in settings.items() if n != "dp"}), self.catalog)
        generation = self.catalog.gpu(facts.gpu or self.gpu.name).generation
        launcher, before = launcher_of(facts), settings_of(self.facts) if self.is_real else None
        return launch_of(launcher, settings_of(facts, generation=generation), before if self.facts.framework else None)

    @cached_property
    def layout(self) -> dict[str, Any]:
        return {name: self.values[name] for name in LAYOUT if name in self.values}

    @cached_property
    def candidate(self) -> dict[str, Any]:
        """The recorded setup itself."""
        return {
            name: self.values[name] for name in ("gpu", "gpus", "global_batch") if name in self.values
        } | self.layout

    def node_gpus(self, gpu: str, candidate: Candidate) -> int:
        offered = self.on_offer.gpus_per_node if gpu == self.offered_gpu else None
        own = self.facts.gpus_per_node if gpu == self.facts.gpu else None
        return int(candidate.get("gpus_per_node") or offered or own or self.catalog.gpus[gpu].gpus_per_node)

    @cached_property
    def offered_gpu(self) -> str:
        return self.catalog.gpu(self.on_offer.gpu or self.gpu.name).name

    def complete(self, candidate: Candidate) -> dict[str, Any]:
        """A candidate with everything that tells one plan from another."""
        values = self.candidate | dict(candidate)
        if values.get("recompute") != "full" or values.get("recompute_layers", 0) >= self.values.get("layers", 1e9):
            values.pop("recompute_layers", None)
        return values | {"dp": dp_of(values)}

    def changes(self, candidate: Candidate) -> dict[str, Any]:
        return {name: value for name, value in candidate.items() if value != self.values.get(name, unsaid(name))}

    def what_if(self, candidate: Candidate, **more: Any) -> Facts:
        """Only what differs is asked, since a default that is spelled out would count as a change.

        The first GPU type stands for a mix. DeepSpeed's logger serialises a run, so nobody trains with it on.
        """
        asked = dict(candidate) | more
        if "gpu" in asked:
            asked["gpu"] = fleet_of(asked["gpu"]).shares[0]
        # These would otherwise follow the cluster file, or the GPU's type and count.
        pinned = {name: asked.get(name) for name in (*HARDWARE_FACTS, "global_batch")}
        values = pinned | self.changes(asked) | {SCHEDULER: None}
        return Facts().learn(Origin.ASSUMED, **{"comms_logger": False if self.facts.comms_logger else None} | values)
