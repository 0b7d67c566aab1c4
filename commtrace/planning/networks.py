"""The answer of `network`: designs around a job's network, the least that will do, and what each step up is worth."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from commtrace.hardware.cluster import Cluster, Link
from commtrace.hardware.fat_tree import parts_of
from commtrace.planning.space.candidate import SWEPT
from commtrace.replay.collectives.caveats import is_capped_by_pcie
from commtrace.replay.replayer import Replay, Replayer
from commtrace.replay.sites import traffic_of
from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.progress import progress
from commtrace.runtime.result import Result
from commtrace.runtime.units import format_duration
from commtrace.trace.facts import Facts, NetworkTopology, Origin

ENOUGH = 0.02  # Of the best step.
_MOST_DESIGNS = 5000
_SPEEDS, _OVERSUBSCRIPTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2), (1.0, 2.0, 4.0)
_NOTICEABLE = 0.005  # Of a step.


class Equipment(NamedTuple):
    """The sizes and the life are judgements. No price is shipped."""

    switch_ports: int = 64
    port_gbps: float = 400.0
    switch_usd: float | None = None
    link_usd: float | None = None
    life_s: float = 5 * 365 * 86400.0


class Design(msgspec.Struct, frozen=True, kw_only=True):
    topology: NetworkTopology
    node_gbps: float
    oversubscription: float
    gpus_per_node: int
    step_s: float
    step_low_s: float
    step_high_s: float
    limit: str | None  # Of its transfers between nodes: NIC, PCIe, uplink, latency or site link.
    switches: int
    links: int
    network_usd: float | None
    usd_per_step: float | None  # Of the GPUs and the network together.
    usd_per_billion_tokens: float | None

    @property
    def size(self) -> tuple[float, ...]:
        """What orders designs that have no prices."""
        return self.gpus_per_node, self.links, self.switches, self.node_gbps, -self.oversubscription, self.step_s


class Upgrade(msgspec.Struct, frozen=True, kw_only=True):
    """It pays if it adds less than this to the price of a GPU hour on the design before it."""

    design: Design
    break_even_share: float | None
    break_even_usd_per_gpu_hour: float | None


class Refused(msgspec.Struct, frozen=True):
    settings: dict[str, Any]
    reason: str


class Networks(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "network"

    run: dict[str, Any]
    target: dict[str, Any]
    least: Design  # The smallest whose step is within 2% of the best.
    cheapest: Design | None
    ladder: list[Upgrade]  # From the smallest design on, each next larger one that is quicker.
    designs: list[Design]
    refused: list[Refused]
    assumptions: list[str]
    warnings: list[str]


def networks_of(replayer: Replayer, what_if: Facts, lists: Mapping[str, Sequence[Any]], kit: Equipment) -> Networks:
    """`lists` has the values to try of some of SWEPT."""
    if replayer.recorded.facts.comms_logger:  # It serialises a run, so nobody trains with it on.
        what_if = what_if.fill(Origin.ASSUMED, comms_logger=False)
    start = replayer.replay(what_if)
    if not start.setup.spans_nodes and "gpus_per_node" not in lists:
        raise InputError("this job stays inside one node, or its size is unknown, so it uses no network; add --gpus")
    if len(points := list(itertools.islice(_points(start, lists), _MOST_DESIGNS + 1))) > _MOST_DESIGNS:
        raise UsageError(f"that is more than {_MOST_DESIGNS:,} designs; list fewer values")
    designs, refused = [], []
    with progress("Replaying designs", len(points)) as advance:
        for point in points:
            try:
                designs.append(_design(replayer, what_if.learn(Origin.ASSUMED, **point), kit, start))
            except InputError as error:
                refused.append(Refused(point, str(error)))
            advance(1)
    if not designs:
        raise InputError(f"no design can be built: {refused[0].reason}")
    designs = sorted(dict.fromkeys(designs), key=lambda design: design.size)
    best_s = min(design.step_s for design in designs)
    least = next(design for design in designs if design.step_s <= (1 + ENOUGH) * best_s)
    prediction = replayer.prediction_of(
        replayer.replay(what_if.learn(Origin.ASSUMED, **{name: getattr(least, name) for name in SWEPT}))
    )
    return Networks(
        run=prediction.run,
        target=prediction.target,
        least=least,
        cheapest=min((one for one in designs if one.usd_per_step), key=lambda one: one.usd_per_step or 0, default=None),
        ladder=list(_ladder(designs, prediction.usd_per_gpu_hour)),
        designs=designs,
        refused=refused,
        assumptions=[*_assumptions(designs, kit, start), *prediction.assumptions],
        warnings=[line for line in prediction.warnings if not line.startswith("No measurement backs the model for a")],
    )


def _points(start: Replay, lists: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    cluster = start.setup.cluster
    usual = {"gpus_per_node": [cluster.gpus_per_node], "topology": get_args(NetworkTopology)}
    values = usual | {"oversubscription": sorted({*_OVERSUBSCRIPTIONS, cluster.oversubscription})} | dict(lists)
    for node, topology, oversubscription in itertools.product(*(values[name] for name in SWEPT[:3])):
        around = [cluster.node_gbps * node / cluster.gpus_per_node * factor for factor in _SPEEDS]
        for gbps in lists.get("node_gbps", around):
            yield dict(zip(SWEPT, (node, topology, max(1.0, oversubscription), gbps), strict=True))


def _design(replayer: Replayer, what_if: Facts, kit: Equipment, start: Replay) -> Design:
    replay = replayer.replay(what_if)
    cluster, figures = replay.setup.cluster, replayer.figures_of(replay)
    parts = parts_of(cluster, figures.gpus or 1, kit.switch_ports, kit.port_gbps)
    if cluster.oversubscription > 1 and parts == parts_of(
        replace(cluster, oversubscription=1.0), figures.gpus or 1, *kit[:2]
    ):
        return _design(replayer, what_if.learn(Origin.ASSUMED, oversubscription=1.0), kit, start)  # It has no uplinks.
    network_usd = step_usd = None
    if kit.switch_usd is not None and kit.link_usd is not None:
        network_usd = parts.switches * kit.switch_usd + parts.links * kit.link_usd
        written_off = network_usd * (figures.step_s + figures.stall_s) / kit.life_s
        if _has_a_priced_node(cluster, start.setup.cluster):
            step_usd = figures.usd_per_step and figures.usd_per_step + written_off
    return Design(
        **{name: getattr(cluster, name) for name in SWEPT},
        step_s=figures.step_s,
        step_low_s=figures.step_low_s,
        step_high_s=figures.step_high_s,
        limit=_limit(replayer, what_if, replay),
        **parts._asdict(),
        network_usd=network_usd,
        usd_per_step=step_usd,
        usd_per_billion_tokens=step_usd and figures.tokens_per_step and step_usd / figures.tokens_per_step * 1e9,
    )


def _has_a_priced_node(design: Cluster | Design, start: Cluster) -> bool:
    """A GPU's price is for the job's own node or the usual one, not for a larger scale-up domain."""
    return design.gpus_per_node <= max(start.domain_gpus, start.gpu.gpus_per_node if start.gpu else 0)


def _limit(replayer: Replayer, what_if: Facts, replay: Replay) -> str | None:
    workload, facts, cluster = replay.forecast.workload, replay.setup.facts, replay.setup.cluster
    transfers = workload.transfers
    on_network = np.array([route.link == Link.NETWORK for route in workload.routes], bool)[transfers.route]
    latency_s, wire_s = float(transfers.latency_s @ on_network), float(transfers.wire_s @ on_network)
    if not wire_s:
        return None
    traffic = traffic_of(workload, facts, cluster)
    if traffic and traffic.link_s > replay.breakdown.exposed_comm_s / 2:
        return "site link"
    if latency_s > wire_s:
        return "latency"
    if cluster.oversubscription > 1:
        full = replayer.replay(what_if.learn(Origin.ASSUMED, oversubscription=1.0))
        if replay.timeline.step_s > (1 + _NOTICEABLE) * full.timeline.step_s:
            return "uplink"
    return "PCIe" if is_capped_by_pcie(cluster) else "NIC"


def _ladder(designs: Sequence[Design], usd_per_gpu_hour: float | None) -> Iterator[Upgrade]:
    before_s = math.inf
    for design in designs:
        if (1 + _NOTICEABLE) * design.step_s < before_s:
            share = before_s / design.step_s - 1 if before_s < math.inf else None
            usd = share and usd_per_gpu_hour and share * usd_per_gpu_hour
            yield Upgrade(design=design, break_even_share=share, break_even_usd_per_gpu_hour=usd)
            before_s = design.step_s


def _assumptions(designs: Sequence[Design], kit: Equipment, start: Replay) -> Iterator[str]:
    yield (
        f"Switches have {kit.switch_ports} ports of {kit.port_gbps:g} Gb/s. Designs are ordered by their node's size, "
        "then by links, then by switches."
    )
    if start.builder.recorded.facts.comms_logger and not start.setup.facts.comms_logger:
        yield "Every design is timed with DeepSpeed's logger off."
    if kit.switch_usd is None:
        yield "The network has no price; add --switch-usd and --link-usd."
    else:
        yield (
            f"The network is written off over {format_duration(kit.life_s)} of use, on top of the GPUs' price; "
            "give --price for GPUs without one."
        )
    if not all(_has_a_priced_node(design, start.setup.cluster) for design in designs):
        yield "A larger node than the job's own has no price, so such designs have no cost."
    if any(design.oversubscription > 1 for design in designs):
        rack = f"{start.setup.cluster.nodes_per_rack} nodes share a leaf"
        yield f"{rack} (--nodes-per-rack), in rank order, which spares the uplinks; a scattered job does worse."
    if any(design.oversubscription > 1 or design.topology != "clos" for design in designs):
        yield "No measurement backs rail-only or oversubscribed networks, so their ranges are wider."
