"""From a Trace's measured transfers to a cluster file, with the model's error before and after."""

import math
import statistics
from collections.abc import Iterator, Sequence

import msgspec

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster import Cluster, cluster_of
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.replay.collectives.fitting import LARGE_BYTES, Error, Sample, calibrated, error_of, ratios_of, series_of
from commtrace.replay.collectives.floor import fastest_on_network_s, fastest_s
from commtrace.replay.collectives.samples import samples_of
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_bytes, format_percent, format_seconds
from commtrace.trace.facts import HARDWARE_FACTS, Facts, Origin, describe
from commtrace.trace.model import Trace
from commtrace.trace.operations import Op

_NETWORK_FACTS = ("fabric", "node_gbps")
_USUAL_MISFIT = 0.2  # The usual node's rate stands, unless another explains the log times better by this much.
_RATE_STEP, _RATE_STEPS = 1.02, 120  # The rates tried: up to ten times the least that the times need.
_WIRE_MARGIN = 1.02  # Headers take at least this much of any link.
_IMPOSSIBLE_SHARE = 0.1  # Up to this share of the samples may beat the wire by a fault of their own.
_POOR_ERROR = 0.15


class Series(msgspec.Struct, frozen=True, kw_only=True):
    """The samples of one operation on one kind of group."""

    op: Op
    ranks: int
    nodes: int
    samples: int
    smallest_bytes: int
    largest_bytes: int
    before: Error
    after: Error


class LinkFit(msgspec.Struct, frozen=True, kw_only=True):
    cluster: dict[str, object]
    calibration: dict[str, float] = {}  # Factors on the shipped constants; those that stay at 1 are left out.
    samples: int = 0
    error_before: Error | None = None
    error_after: Error | None = None
    large_error_before: Error | None = None  # From 16 MiB up.
    large_error_after: Error | None = None
    series: list[Series] = []
    assumptions: list[str] = []
    warnings: list[str] = []


def fit_links(trace: Trace, catalog: Catalog, name: str) -> tuple[ClusterFile, LinkFit]:
    """`name` is for messages."""
    stated, usual = trace.facts, cluster_of(trace.facts, catalog)
    samples, notes = samples_of(trace, usual, name)
    across = any(one.placement.nodes > 1 for one in samples)
    cluster = _with_likely_network(usual, samples) if across and not stated.node_gbps else usual
    if cluster != usual:
        samples, notes = samples_of(trace, cluster, name)
    possible = _possible(cluster, samples, name)
    if dropped := len(samples) - len(possible):
        notes.append(f"Left out {dropped} of {len(samples)} samples, which are faster than their links allow.")
    fitted = calibrated(cluster, possible)
    facts = _facts_to_keep(stated, fitted, across)
    large = [one for one in possible if one.size_bytes >= LARGE_BYTES]
    return ClusterFile(facts, fitted.calibration), LinkFit(
        cluster=facts.known(),
        calibration={name: by for name, by in msgspec.to_builtins(fitted.calibration).items() if name != "measured"},
        samples=len(possible),
        error_before=error_of(usual, possible),
        error_after=error_of(fitted, possible),
        large_error_before=error_of(usual, large) if large else None,
        large_error_after=error_of(fitted, large) if large else None,
        series=list(_series(usual, fitted, possible)),
        assumptions=_assumptions(stated, facts, estimated=cluster != usual),
        warnings=[*trace.warnings, *notes, *_gaps(fitted, possible)],
    )


def _with_likely_network(usual: Cluster, samples: Sequence[Sample]) -> Cluster:
    """Few inputs state the NICs' rate. One far from the usual belongs in the facts, and not in a factor."""
    across = [one for one in samples if one.placement.nodes > 1]
    needed = max(fastest_on_network_s(usual, one.op, one.size_bytes, one.placement) / one.time_s for one in across)
    least = needed * _WIRE_MARGIN
    largest = [max(alike, key=lambda one: one.size_bytes) for alike in series_of(across).values()]
    if not (bulk := [one for one in largest if one.is_bulk]):
        return usual if needed <= 1 else _with_rate(usual, least)

    def misfit(factor: float) -> float:
        return statistics.fmean(abs(math.log(ratio)) for ratio in ratios_of(_with_rate(usual, factor), bulk))

    best = min((least * _RATE_STEP**step for step in range(_RATE_STEPS)), key=misfit)
    return usual if needed <= 1 and misfit(1.0) - misfit(best) < _USUAL_MISFIT else _with_rate(usual, best)


def _with_rate(cluster: Cluster, factor: float) -> Cluster:
    return msgspec.structs.replace(cluster, node_gbps=float(f"{cluster.node_gbps * factor:.3g}"))


def _possible(cluster: Cluster, samples: Sequence[Sample], name: str) -> list[Sample]:
    def floor_s(one: Sample) -> float:
        return fastest_s(cluster, one.op, one.size_bytes, one.placement)

    possible = [one for one in samples if one.time_s >= floor_s(one)]
    if len(possible) >= (1 - _IMPOSSIBLE_SHARE) * len(samples):
        return possible
    worst = max(samples, key=lambda one: floor_s(one) / one.time_s)
    suspects = ("node_gbps", "gpus_per_node") if worst.placement.nodes > 1 else ("gpu", "scale_up")
    raise InputError(
        f"{name}: {worst.op} of {format_bytes(worst.size_bytes)} took {format_seconds(worst.time_s)}, but with "
        f"{describe({fact: cluster.facts()[fact] for fact in suspects})} it needs {format_seconds(floor_s(worst))}; "
        "correct these with --assume"
    )


def _facts_to_keep(stated: Facts, fitted: Cluster, across: bool) -> Facts:
    """Those that the input states, and those that the factors are relative to."""
    relative_to = ["gpu", "gpus_per_node", "scale_up", "backend", *(_NETWORK_FACTS if across else ())]
    if fitted.backend == "gloo":
        relative_to.remove("scale_up")
    names = [name for name in HARDWARE_FACTS if name in relative_to or name in stated.known()]
    return Facts().learn(Origin.ASSUMED, **{name: fitted.facts().get(name) for name in names})


def _series(usual: Cluster, fitted: Cluster, samples: Sequence[Sample]) -> Iterator[Series]:
    for (op, ranks, nodes), alike in series_of(samples).items():
        sizes = [one.size_bytes for one in alike]
        yield Series(
            op=op,
            ranks=ranks,
            nodes=nodes,
            samples=len(alike),
            smallest_bytes=min(sizes),
            largest_bytes=max(sizes),
            before=error_of(usual, alike),
            after=error_of(fitted, alike),
        )


def _assumptions(stated: Facts, kept: Facts, estimated: bool) -> list[str]:
    usual = {name: getattr(kept, name) for name in stated.lacks(*kept.known())}
    lines = []
    if estimated:
        lines.append(
            f"The times suggest node_gbps={usual.pop('node_gbps'):g}. If the NICs' sheet says otherwise, "
            "give it with --assume; a slow network then shows as a factor below 1."
        )
    if usual:
        lines.append(f"The cluster is taken to be a usual one: {describe(usual)}. Correct that with --assume.")
    return lines


def _gaps(fitted: Cluster, samples: Sequence[Sample]) -> Iterator[str]:
    """What the file cannot vouch for."""
    if fitted.gpu is None and fitted.backend != "gloo":
        yield "The GPU is unknown, so the fit starts from an A100's links; add --assume gpu=NAME."
    most_nodes = max(one.placement.nodes for one in samples)
    if most_nodes == 1:
        yield "No measurement crosses the network, so transfers between nodes stay uncalibrated."
    elif most_nodes == 2 and fitted.backend != "gloo":
        yield "An all-reduce on two nodes sends half the bytes that it does on more; measure four nodes too."
    if all(one.placement.nodes > 1 for one in samples) and fitted.gpus_per_node > 1:
        yield "No measurement stays inside a node, so the scale-up link is fitted only indirectly."
    if not any(one.is_bulk for one in samples):
        largest = max(one.size_bytes for one in samples)
        yield f"The largest message is {format_bytes(largest)}, which says little of bandwidth; measure up to 1 GiB."
    if (error := error_of(fitted, samples).median) > _POOR_ERROR:
        yield (
            f"The fit still misses by {format_percent(error)}. The times are noisy or from unlike clusters, or else "
            f"the ranks were not {fitted.gpus_per_node} to a node; correct that with --assume gpus_per_node=N."
        )
