"""From a Trace's measured transfers and kernels to a cluster file."""

from typing import ClassVar

import msgspec

from commtrace.hardware.catalog import Catalog, KernelRates
from commtrace.hardware.cluster import cluster_of
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.replay.collectives.calibrate import LinkFit, fit_links
from commtrace.replay.collectives.samples import NoSamples
from commtrace.replay.compute.calibrate import WHAT_TO_RECORD, KernelRate, measured_rates
from commtrace.replay.compute.constants import fitted_constants
from commtrace.runtime.errors import InputError
from commtrace.runtime.result import Result
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code
from commtrace.trace.schema import Kind


class Fit(Result, LinkFit, frozen=True, kw_only=True):
    command: ClassVar[str] = "calibrate"

    kernels: list[KernelRate]


def fit_cluster(trace: Trace, catalog: Catalog) -> tuple[ClusterFile, Fit]:
    """Either half is enough: nccl-tests have no kernels, and a trace of one GPU has no transfers."""
    name = trace.inputs[0].path + (" and the rest" if len(trace.inputs) > 1 else "") if trace.inputs else "the trace"
    if any(note.code is Code.MIXED_GPUS for note in trace.notes):
        raise InputError(f"{name}: the tests ran on different kinds of GPU; calibrate each cluster on its own files")
    if any(note.code is Code.WRONG_RESULTS for note in trace.notes):
        raise InputError(f"{name}: nccl-tests found wrong results, so its times say nothing; repair the cluster first")
    gpu, has_kernels = cluster_of(trace.facts, catalog).gpu, (trace.events["kind"] == Kind.COMPUTE).any()
    kernels = measured_rates(trace, gpu, fitted_constants(), name) if gpu else []
    too_few = f"too few large kernels have their shapes; {WHAT_TO_RECORD}" if gpu else "add --assume gpu=NAME"
    try:
        cluster, links = fit_links(trace, catalog, name)
    except NoSamples as error:
        if not (kernels and gpu):
            raise InputError(f"{error}. For the GPU's rates, {too_few}" if has_kernels else str(error)) from None
        cluster = ClusterFile(Facts().learn(Origin.ASSUMED, gpu=gpu.name))
        links = LinkFit(cluster=cluster.facts.known(), warnings=[*trace.warnings, "The links stay uncalibrated."])
    if kernels:
        rates = KernelRates(**{rate.name: rate.measured for rate in kernels})
        cluster = msgspec.structs.replace(cluster, kernels=rates)
    elif has_kernels and links.cluster.get("backend") != "gloo":
        links.warnings.append(f"The GPU's rates stay uncalibrated: {too_few}.")
    return cluster, Fit(**msgspec.structs.asdict(links), kernels=kernels)
