"""The recorded run's setup: the Trace's facts, completed from a cluster file and from the times themselves."""

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.replay.builders.contract import Setup
from commtrace.replay.network_rate import evident_node_gbps
from commtrace.replay.what_if import in_catalog_names
from commtrace.trace.facts import Facts, Origin, describe
from commtrace.trace.model import Trace
from commtrace.training.frameworks import with_release_settled


def cluster_facts(cluster: ClusterFile, catalog: Catalog) -> Facts:
    """A cluster's size is not the size of a job on it."""
    return in_catalog_names(cluster.facts.forget("gpus"), catalog)


def recorded_setup(
    trace: Trace, step_s: float | None, cluster: ClusterFile, catalog: Catalog
) -> tuple[Setup, list[str]]:
    """The setup, and warnings about how it was completed. A cluster file applies unless it contradicts the Trace."""
    facts, warnings = with_release_settled(trace.facts).fill(Origin.MEASURED, step_s=step_s), []
    described, calibration = cluster_facts(cluster, catalog), None
    if all(getattr(facts, name) in (None, value) for name, value in described.known().items()):
        supplied = {
            name: getattr(described, name) for name in facts.lacks("gpu", "node_gbps") if getattr(described, name)
        }
        if supplied and (step_s or trace.events["duration_ns"].is_not_null().any()):
            warnings.append(
                f"The run is taken to have been recorded on this cluster too ({describe(supplied)}). If it was not, "
                "describe its own with --assume."
            )
        facts = described.overlay(facts)
        calibration = cluster.calibration_for(facts, catalog)
    setup = Setup.of(facts, catalog, calibration)
    spans_nodes = (facts.gpus or 1) > setup.cluster.domain_gpus
    if spans_nodes and not facts.node_gbps and (gbps := evident_node_gbps(trace, setup.cluster)):
        setup = Setup.of(facts.learn(Origin.DERIVED, node_gbps=gbps), catalog, calibration)
    return setup, warnings
