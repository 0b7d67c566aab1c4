"""What recorded transfers would take on another cluster.

The part of a recorded time that the collective model can account for changes as the model does. The rest, which is
mostly waiting for ranks that were not recorded, stays as it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from commtrace.replay.builders.contract import Setup
from commtrace.replay.collectives import collective_cost, fastest_s, placement_of
from commtrace.replay.workload import Floats, Indices, Link
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_percent
from commtrace.trace.calls import UNKNOWN_GROUP
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op, Role

# How much slower than the model a transfer can be and still be taken for a transfer.
_SLOWEST_IF_ALL_SEEN = 2.0
_SLOWEST_IF_WAITS_HIDE = 1.25
# A transfer of unknown size is taken to be large enough to be bound by bandwidth.
_NOMINAL_BYTES = 2**26
_USUAL_GROUP_SIZE = 8
_MODEL_PARALLEL = (Role.TP, Role.CP, Role.EP, Role.PP, Role.EMBEDDING, "hpz", "model")
_KIND = ["group", "op", "size_bytes", "pair"]


class Group(NamedTuple):
    name: str
    members: Sequence[int]
    replicates: bool  # It grows with the GPU count.


class Modelled(NamedTuple):
    """Per transfer, by the collective model alone."""

    latency_s: Floats
    time_s: Floats
    fastest_s: Floats
    site_s: Floats  # The part of the time that is between sites.
    site_bytes: Floats
    links: list[Link]  # Per kind of transfer.


class Repriced(NamedTuple):
    latency_s: Floats
    wire_s: Floats
    unexplained_s: Floats  # The part of `wire_s` that stayed as recorded...
    if_network_s: Floats  # ...and what it would add, were it the network's doing after all.
    groups: list[Group]  # Per kind of transfer.
    links: list[Link]
    site_bytes: Floats


class RecordedTransfers:
    def __init__(self, calls: pl.DataFrame, trace: Trace, recorded: Setup) -> None:
        """`calls` has a row per transfer with its `rank`, `peer`, `group`, `op`, `size_bytes` and `all_seen`."""
        self._recorded = recorded
        pair = pl.when(pl.col("op").is_in(POINT_TO_POINT)).then(pl.col("rank").cast(pl.Int64) * 2**32 + pl.col("peer"))
        calls = calls.with_columns(pair=pair)
        self._kinds = calls.select(_KIND).unique(maintain_order=True)
        numbered = calls.join(self._kinds.with_row_index("kind_"), on=_KIND, nulls_equal=True, maintain_order="left")
        self.kind: Indices = numbered["kind_"].to_numpy().astype(np.int32)
        self._groups = _groups_of(self._kinds, trace, recorded)
        self._size_known = calls["size_bytes"].is_not_null().to_numpy()
        self._slowest = np.where(calls["all_seen"].to_numpy(), _SLOWEST_IF_ALL_SEEN, _SLOWEST_IF_WAITS_HIDE)
        self.modelled = self._model(recorded, self._groups)

    def _model(self, setup: Setup, groups: list[Group]) -> Modelled:
        rows, links = [], []
        for (op, size_bytes), group in zip(self._kinds.select("op", "size_bytes").iter_rows(), groups, strict=True):
            size_bytes = (0 if op == Op.BARRIER else _NOMINAL_BYTES) if size_bytes is None else size_bytes
            asked = setup.cluster, Op(op or Op.OTHER), size_bytes, placement_of(group.members, setup.cluster)
            cost = collective_cost(*asked)
            site_s = cost.crossing.wire_s + cost.crossing.latency_s
            rows.append((cost.latency_s, cost.time_s, fastest_s(*asked), site_s, cost.crossing.size_bytes))
            links.append(cost.link)
        latency_s, time_s, floor_s, site_s, site_bytes = np.array(rows).reshape(-1, 5)[self.kind].T
        return Modelled(latency_s, time_s, floor_s * self._size_known, site_s, site_bytes, links)

    def on(self, target: Setup, recorded_s: Floats) -> Repriced:
        """`recorded_s` is each transfer's time with the links to itself."""
        groups = self._resized(target)
        then, unchanged = self.modelled, groups is self._groups and target.cluster == self._recorded.cluster
        now = then if unchanged else self._model(target, groups)
        ratio = np.divide(now.time_s, then.time_s, out=np.ones_like(then.time_s), where=then.time_s > 0)
        explained_s = np.where(self._size_known, np.minimum(recorded_s, self._slowest * then.time_s), recorded_s)
        unexplained_s, time_s = recorded_s - explained_s, explained_s * ratio
        if not unchanged:
            # A recording that beats its own wire shows that the stated network is wrong, and so is no floor.
            credible = (recorded_s >= then.fastest_s) | (target.facts.node_gbps != self._recorded.facts.node_gbps)
            time_s = np.where(then.time_s > 0, np.maximum(time_s, now.fastest_s * credible), time_s + now.time_s)
        if target.cluster.sites and not self._recorded.cluster.sites:  # The recording says nothing of that link.
            time_s += now.site_s * (1 - np.divide(time_s, now.time_s, out=np.ones_like(time_s), where=now.time_s > 0))
        latency_s = np.minimum(now.latency_s, time_s)
        wire_s = time_s - latency_s + unexplained_s
        return Repriced(
            latency_s, wire_s, unexplained_s, unexplained_s * (ratio - 1), groups, now.links, now.site_bytes
        )

    def _resized(self, target: Setup) -> list[Group]:
        then, now = self._recorded.facts.gpus, target.facts.gpus
        if not then or not now or then == now:
            return self._groups
        if not any(group.replicates and len(group.members) > 1 for group in self._groups):
            raise InputError(
                "the input shows no data-parallel traffic to scale to another GPU count; record a run with two "
                "or more replicas, or replay a run description"
            )
        return [_grown(group, now / then) if group.replicates else group for group in self._groups]

    def warnings(self, recorded_s: Floats) -> list[str]:
        too_fast = recorded_s < 0.9 * self.modelled.fastest_s
        share = self.modelled.fastest_s[too_fast].sum() / max(self.modelled.fastest_s.sum(), 1e-30)
        if share < 0.05:
            return []
        return [
            f"{format_percent(share)} of the traffic was logged as faster than the recorded cluster's links can carry "
            "it. Either the links are faster than assumed (check gpus_per_node and node_gbps), or the log times only "
            "the start of asynchronous calls."
        ]


def _groups_of(kinds: pl.DataFrame, trace: Trace, recorded: Setup) -> list[Group]:
    gpus = recorded.facts.gpus
    known = {None: Group(UNKNOWN_GROUP, range(gpus or _USUAL_GROUP_SIZE), replicates=True)}
    for group, name, size, ranks in trace.groups.select("group", "name", "size", "ranks").iter_rows():
        members = _as_range(ranks) if ranks else range(size or gpus or _USUAL_GROUP_SIZE)
        spans_job = isinstance(members, range) and len(members) * members.step >= (gpus or 0)
        replicates = name in (Role.DP, Role.WORLD) or (spans_job and name not in _MODEL_PARALLEL)
        known[group] = Group(name or UNKNOWN_GROUP, members, replicates)
    groups = []
    for number, op, pair in kinds.select("group", "op", "pair").iter_rows():
        group = known.get(number, known[None])
        if op in POINT_TO_POINT:
            group = Group(group.name, group.members[:2] if pair is None else sorted(divmod(pair, 2**32)), False)
        groups.append(group)
    return groups


def _as_range(ranks: list[int]) -> Sequence[int]:
    ranks = sorted(set(ranks))
    regular = range(ranks[0], ranks[-1] + 1, ranks[1] - ranks[0] if len(ranks) > 1 else 1)
    return regular if len(regular) == len(ranks) and list(regular) == ranks else tuple(ranks)


def _grown(group: Group, factor: float) -> Group:
    size = len(group.members) * factor
    if size < 1 or abs(size - round(size)) > 1e-9:
        raise InputError(
            f"the {group.name} group of {len(group.members)} ranks would have {size:g}; choose a GPU count that "
            "keeps whole replicas"
        )
    stride = group.members.step if isinstance(group.members, range) else 1
    return group._replace(members=range(0, round(size) * stride, stride))
