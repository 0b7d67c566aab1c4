"""What the workload builders have in common: the question that they are asked, and the form of their answer."""

import dataclasses
import math
from typing import Protocol

import msgspec

from commtrace.hardware.catalog import Catalog, Gpu
from commtrace.hardware.cluster import Calibration, Cluster, cluster_of
from commtrace.replay.collectives import Placement, placement_of
from commtrace.replay.sites import sites_of
from commtrace.replay.workload import Workload
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, Origin
from commtrace.training.build import job_of, missing_for_job
from commtrace.training.defaults import shape_known
from commtrace.training.job import Job
from commtrace.training.precision import precisions


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run's facts on a cluster: as recorded, or as a what-if would have them."""

    facts: Facts
    cluster: Cluster
    stage_gpus: tuple[Gpu, ...] = ()  # One per pipeline stage, where they differ from the cluster's.

    @classmethod
    def of(cls, facts: Facts, catalog: Catalog, calibration: Calibration | None = None) -> "Setup":
        cluster = _with_whole_groups(cluster_of(facts, catalog, calibration), facts)
        sites = sites_of(facts, cluster)
        return cls(facts, msgspec.structs.replace(cluster, sites=sites) if sites else cluster)

    def job(self) -> Job | None:
        """None unless the facts give the model's shape and a whole batch."""
        if not shape_known(self.facts) or missing_for_job(self.facts):
            return None
        try:
            return job_on(self.facts, self.cluster)
        except InputError:
            return None

    @property
    def spans_nodes(self) -> bool:
        return (self.facts.gpus or 1) > self.cluster.domain_gpus

    @property
    def world(self) -> Placement:
        """Where a group of all its ranks lies."""
        return placement_of(range(self.facts.gpus or 1), self.cluster)

    def same_vendor(self, other: "Setup") -> bool:
        return not (self.cluster.gpu and other.cluster.gpu) or self.cluster.gpu.is_amd == other.cluster.gpu.is_amd

    def same_gpu(self, other: "Setup") -> bool:
        return (self.cluster.gpu and self.cluster.gpu.name) == (other.cluster.gpu and other.cluster.gpu.name)


def job_on(facts: Facts, cluster: Cluster) -> Job:
    """As it would run there: a format that the GPU has no units for is neither stored nor sent."""
    if facts.quantized_gradients:
        facts = facts.fill(Origin.ASSUMED, gpus_per_node=cluster.gpus_per_node)
    if cluster.gpu and facts.precision and (runs := runs_as(facts.precision, cluster.gpu)) != facts.precision:
        facts = facts.learn(Origin.DERIVED, precision=runs)
    return job_of(facts)


def runs_as(precision: str, gpu: Gpu) -> str:
    asked = precisions()[precision]
    if not asked.is_quantised or (units := gpu.best_of(asked.units)) == asked.units[0]:
        return precision
    return units if units == "fp8" else asked.unquantised.name


def _with_whole_groups(cluster: Cluster, facts: Facts) -> Cluster:
    """A job on several NVL72 racks takes from each only as many GPUs as its innermost groups fill, such as 64."""
    full, tp = cluster.domain_gpus, facts.tp or 1
    if not (cluster.gpu and (facts.gpus or 0) > full > cluster.gpus_per_node):
        return cluster
    spans = (tp, tp * (facts.cp or 1), (facts.etp or tp) * (facts.ep or 1))
    # A group that is wider than a rack is cut into equal parts.
    parts = [next(size for size in range(min(span, full), 0, -1) if span % size == 0) for span in spans]
    unit = math.lcm(*parts) if math.lcm(*parts) <= full else max(parts)
    return msgspec.structs.replace(
        cluster, gpu=msgspec.structs.replace(cluster.gpu, scale_up_domain=full // unit * unit)
    )


@dataclasses.dataclass(frozen=True)
class Forecast:
    """A builder's workload for one target, fitted to the recorded run.

    Time that the models cannot explain is in the workload as host work, which no what-if speeds up.
    """

    workload: Workload
    # How much shorter and longer a step would be if that time, or anything else that the input cannot tell apart,
    # had another of its possible causes. Both are zero for a target that changes nothing.
    shorter_s: float = 0.0
    longer_s: float = 0.0
    flops_per_step: float | None = None  # Model FLOPs of the whole job.
    job: Job | None = None  # The target's, where the builder has made it.
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Builder(Protocol):
    """A model of one recorded run."""

    @property
    def name(self) -> str: ...

    @property
    def recorded(self) -> Setup:
        """The recorded run, with any stand-ins that the builder chose for facts that it lacks."""
        ...

    @property
    def unfitted_step_s(self) -> float | None:
        """The recorded run's step by the models alone. Matching it after the fit proves nothing."""
        ...

    def forecast(self, target: Setup) -> Forecast: ...


def missing_facts_error(purpose: str, names: list[str]) -> InputError:
    flags = " ".join(f"--assume {name}=..." for name in names)
    return InputError(f"{purpose} needs facts that the input does not give: {', '.join(names)}; add {flags}")
