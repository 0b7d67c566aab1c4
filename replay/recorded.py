"""The recorded run's setup: the Trace's facts, completed from a cluster file and from the times themselves."""

from typing import NamedTuple

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.replay.builders.contract import Setup
from commtrace.replay.compute.recorded_kernels import Profile
from commtrace.replay.compute.roofline import peak_flops_per_s
from commtrace.replay.network_rate import evident_node_gbps, outruns
from commtrace.replay.what_if import in_catalog_names
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.facts import Facts, Origin, describe
from commtrace.trace.model import Trace
from commtrace.trace.steps import steady_timers
from commtrace.training.frameworks import with_release_settled
from commtrace.training.totals import flops_per_sequence

# A forward pass takes about half of a backward pass. From this share on, something else is in its timer.
_USUAL_FORWARD, _SUSPECT_FORWARD = 0.6, 1.2
_OF_THE_RATE: tuple[str, ...] = ("gpu", "gpus", "precision", "params", "seq", "global_batch")
_FORWARD, _BACKWARD = ("forward-compute", "forward", "fwd"), ("backward-compute", "backward", "bwd")


class RecordedRun(NamedTuple):
    setup: Setup
    warnings: list[str]  # About how it was completed.
    stalled_s: float  # Of a step, by the timers.


def cluster_facts(cluster: ClusterFile, catalog: Catalog) -> Facts:
    """A cluster's size is not the size of a job on it."""
    return in_catalog_names(cluster.facts.forget("gpus"), catalog)


def recorded_run(trace: Trace, step_s: float | None, cluster: ClusterFile, catalog: Catalog) -> RecordedRun:
    """A cluster file describes it too, unless the Trace says or shows otherwise."""
    facts = with_release_settled(trace.facts).fill(Origin.MEASURED, step_s=step_s)
    if not facts.precision and trace.events["name"].count():
        facts = facts.learn(Origin.DERIVED, precision=Profile.of(trace).precision)
    setup, warnings, described = Setup.of(facts, catalog), [], cluster_facts(cluster, catalog)
    if cluster != ClusterFile() and all(
        getattr(facts, name) in (None, value) for name, value in described.known().items()
    ):
        completed = described.overlay(facts)
        on_it = Setup.of(completed, catalog, cluster.calibration_for(completed, catalog))
        if not (outruns(trace, on_it.cluster) or _share_of_peak(on_it) > 1):
            setup, warnings = on_it, _supplied(trace, facts, described)
    if setup.spans_nodes and not setup.facts.node_gbps and (gbps := evident_node_gbps(trace, setup.cluster)):
        setup = Setup.of(setup.facts.learn(Origin.DERIVED, node_gbps=gbps), catalog, setup.cluster.calibration)
    return RecordedRun(setup, warnings, _stalled_s(trace, step_s))


def _supplied(trace: Trace, facts: Facts, described: Facts) -> list[str]:
    supplied = {name: getattr(described, name) for name in facts.lacks("gpu", "node_gbps") if getattr(described, name)}
    if not supplied or not (facts.step_s or trace.events["duration_ns"].count()):
        return []
    return [
        f"The run is taken to have been recorded on this cluster too ({describe(supplied)}). If it was not, "
        "describe its own with --assume."
    ]


def _share_of_peak(setup: Setup) -> float:
    job, gpu, step_s = setup.job(), setup.cluster.gpu, setup.facts.step_s
    if not (job and gpu and step_s):
        return 0.0
    flops_per_s = flops_per_sequence(job) * job.global_batch / job.mesh.gpus / step_s
    return flops_per_s / peak_flops_per_s(gpu, job.recipe.precision.name)


def check_possible(setup: Setup) -> None:
    if (share := _share_of_peak(setup)) > 1:
        facts = setup.facts.known()
        named = {name: facts[name] for name in _OF_THE_RATE if name in facts}
        raise InputError(
            f"a step of {format_seconds(setup.facts.step_s)} would take {format_percent(share)} of the GPUs' peak, so "
            f"one of these is wrong: {describe(named)}; correct it with --assume"
        )


def _stalled_s(trace: Trace, step_s: float | None) -> float:
    times_s = dict(steady_timers(trace)["name", "max_s"].rows())
    forward_s, backward_s = (next((times_s[n] for n in names if n in times_s), 0.0) for names in (_FORWARD, _BACKWARD))
    if not (step_s and backward_s and forward_s > _SUSPECT_FORWARD * backward_s) or (trace.facts.zero or 0) == 3:
        return 0.0
    return float(min(forward_s - _USUAL_FORWARD * backward_s, step_s / 2))
