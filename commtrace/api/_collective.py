from collections.abc import Iterable, Mapping
from pathlib import Path

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster import Cluster, Link, cluster_of
from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.replay.collectives import Placement, collective_cost, fastest_s, placement_alone
from commtrace.replay.collectives.caveats import caveats_of, is_capped_by_pcie, pcie_limit
from commtrace.replay.collectives.placement import SMALLEST_NIC_GBPS
from commtrace.replay.collectives.results import CollectiveTime, CollectiveTimes
from commtrace.replay.what_if import target_facts
from commtrace.runtime.errors import UsageError, unknown_name
from commtrace.runtime.values import one_or_many, parse_size_bytes
from commtrace.trace.facts import HARDWARE_FACTS, Facts, Origin, describe
from commtrace.trace.operations import Op, bus_factor, op_from_name
from commtrace.trace.vocabulary import facts_from

_LARGEST_BYTES = 2**60
_LARGEST_USUAL_NODE = 16  # A DGX-2.


def collective(
    op: str,
    sizes: int | str | Iterable[int | str],
    facts: Mapping[str, object] | None = None,
    *,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
) -> CollectiveTimes:
    """How long `op` takes over all the GPUs that the hardware `facts` describe, with nothing else on their links.

    A size is the whole buffer, in bytes or as `64MiB`. `cluster` is a cluster file, which `facts` may change.
    """
    operation, known = _operation(op), hardware(catalog, prices=prices)
    sizes_bytes = [_size_bytes(size) for size in one_or_many(sizes)]
    described = read_cluster_file(cluster) if cluster else ClusterFile()
    stated, target = _target(described, facts_from(facts or {}), known)
    gpus = stated.gpus or target.gpus_per_node
    placement = placement_alone(range(gpus), target)
    warnings = caveats_of(target, operation, placement)
    if target.gpu and placement.ranks // placement.nodes > max(_LARGEST_USUAL_NODE, target.gpu.scale_up_domain or 0):
        warnings.append(f"No usual node joins so many {target.gpu.name}; check --gpus-per-node.")
    if described.calibration and not target.calibration:
        warnings.insert(0, f"The flags describe other hardware than {cluster} does, so its calibration is not used.")
    return CollectiveTimes(
        op=operation,
        gpus=gpus,
        nodes=target.billed_gpus(gpus) // target.gpus_per_node,
        cluster=target.facts(),
        calibrated=target.calibration is not None,
        results=[_time_of(target, operation, size_bytes, placement) for size_bytes in sizes_bytes],
        assumptions=_assumptions(stated, target, placement),
        warnings=warnings,
    )


def _operation(name: str) -> Op:
    op = op_from_name(name)
    if op == Op.OTHER:
        raise UsageError(unknown_name("operation", name, (known for known in Op if known != Op.OTHER)))
    return op


def _size_bytes(size: object) -> int:
    size_bytes = parse_size_bytes(size)
    if size_bytes > _LARGEST_BYTES:
        raise UsageError(f"{size} is more than any GPU holds; give the size of one buffer, as in 64MiB")
    return size_bytes


def _target(described: ClusterFile, given: Facts, catalog: Catalog) -> tuple[Facts, Cluster]:
    """The file's facts with the given ones over them. Its calibration holds only for the hardware that it names."""
    if stray := [name for name in given.known() if name not in HARDWARE_FACTS]:
        raise UsageError(unknown_name("hardware fact", stray[0], HARDWARE_FACTS))
    if (given.sites or described.facts.sites or 1) > 1:
        raise UsageError("what crosses between sites depends on a job's layout; use `commtrace replay --sites`")
    own = target_facts(Facts(), described.facts, catalog)
    facts = target_facts(own, given, catalog)
    if facts.gpu is None and facts.backend != "gloo" and not described.calibration:
        raise UsageError("name the hardware: add --gpu (as in --gpu h100 --gpus 16), --cluster FILE or --backend gloo")
    if facts.node_gbps and own.gpus_per_node and facts.gpus_per_node and not given.node_gbps:
        # Fewer GPUs of each node reach fewer of its NICs.
        rate = facts.node_gbps * min(1, facts.gpus_per_node / own.gpus_per_node)
        facts = facts.learn(Origin.DERIVED, node_gbps=max(rate, min(facts.node_gbps, SMALLEST_NIC_GBPS)))
    return facts, cluster_of(facts, catalog, described.calibration_for(facts, catalog))


def _time_of(cluster: Cluster, op: Op, size_bytes: int, placement: Placement) -> CollectiveTime:
    cost = collective_cost(cluster, op, size_bytes, placement)
    algbw = size_bytes / cost.time_s if cost.time_s and op != Op.BARRIER else None
    return CollectiveTime(
        size_bytes=size_bytes,
        time_s=cost.time_s,
        latency_s=cost.latency_s,
        fastest_s=fastest_s(cluster, op, size_bytes, placement),
        algbw_bytes_per_s=algbw,
        busbw_bytes_per_s=algbw and algbw * bus_factor(op, placement.ranks),
        algorithm=cost.algorithm,
        protocol=cost.protocol,
        link=cost.link if placement.ranks > 1 else None,
        capped_by_pcie=cost.link == Link.NETWORK and is_capped_by_pcie(cluster),
    )


def _assumptions(stated: Facts, cluster: Cluster, placement: Placement) -> list[str]:
    relevant = ["gpus_per_node", *(["scale_up"] if cluster.backend != "gloo" else [])]
    relevant += ["fabric", "node_gbps"] if placement.nodes > 1 else []
    relevant += ["nodes_per_rack"] if cluster.oversubscription > 1 else []
    lines = [] if stated.gpus else ["The group is one node; give --gpus for more or fewer."]
    if usual := {name: getattr(cluster, name) for name in stated.lacks(*relevant)}:
        lines.append(f"The cluster is taken to be a usual one: {describe(usual)}.")
    if placement.racks > 1 and cluster.oversubscription > 1:
        lines.append("Ranks fill the racks in order, so a ring crosses each rack's uplink only once.")
    return lines + pcie_limit(cluster, placement)
