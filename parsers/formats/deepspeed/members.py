"""Roles of groups whose ranks are printed, as in `group: [0, 4, 8, 12]`, from their members and strides."""

import re
from typing import NamedTuple

import polars as pl

from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.ranks.roles import stride_of
from commtrace.trace.facts import Facts
from commtrace.trace.operations import POINT_TO_POINT, Op, Role


class NamedGroup(NamedTuple):
    ranks: tuple[int, ...]
    ops: frozenset[str]
    calls: int

    @property
    def stride(self) -> int | None:
        return stride_of(self.ranks)

    @property
    def span(self) -> int:
        return len(self.ranks) * (self.stride or 0)

    @property
    def sends(self) -> bool:
        return bool(self.ops & set(POINT_TO_POINT))


def named_groups(calls: pl.DataFrame) -> dict[str, NamedGroup]:
    """By the text of their members."""
    rows = (
        calls.drop_nulls("members")
        .group_by("members", maintain_order=True)
        .agg(pl.col("op").unique(), pl.col("repeats").sum())
    )
    groups = {
        text: NamedGroup(tuple(sorted(set(map(int, re.findall(r"\d{1,9}", text))))), frozenset(ops), count)
        for text, ops, count in rows.iter_rows()
    }
    return {text: group for text, group in groups.items() if group.ranks[-1] < MAX_RANKS}


def least_world_size(groups: dict[str, NamedGroup]) -> int:
    return min(MAX_RANKS, max(max(group.span, group.ranks[-1] + 1) for group in groups.values()))


def roles_of(groups: dict[str, NamedGroup], known: Facts) -> dict[str, str]:
    """Tensor-parallel ranks are adjacent, pipeline stages are furthest apart, and data parallelism lies between."""
    gpus = known.gpus or least_world_size(groups)
    parts = [group for group in groups.values() if 1 < len(group.ranks) < gpus]
    return {text: _role(group, parts, gpus, known) for text, group in groups.items()}


def _role(group: NamedGroup, parts: list[NamedGroup], gpus: int, known: Facts) -> str:
    size, stride = len(group.ranks), group.stride
    if size >= gpus:
        undivided = not parts and (known.tp or 1) == (known.pp or 1) == 1
        if group.sends and not undivided and group.ops <= set(POINT_TO_POINT):
            return Role.PP
        return Role.DP if undivided and known.tp else Role.WORLD
    if group.sends:
        return Role.PP
    if Op.ALL_TO_ALL in group.ops and size != known.tp and (group.ops == {Op.ALL_TO_ALL} or size == known.ep):
        return Role.CP if size == known.cp and size != known.ep else Role.EP
    if size == 1:
        return "single"
    if stride is None:
        return "model"  # One replica's tensor-parallel ranks in every stage.
    if stride == 1:
        return _innermost_role(group, parts, gpus, known)
    if size == 2 and gpus % stride and group.ranks[-1] > gpus // 2:
        return Role.EMBEDDING  # The first stage and the last.
    if known.pp:
        return Role.PP if known.pp > 1 and stride == gpus // known.pp else Role.DP
    above_dp = any(other.span == stride and (other.stride or 0) > 1 for other in parts)
    return Role.PP if above_dp or any(other.sends and other.stride == stride for other in parts) else Role.DP


def _innermost_role(group: NamedGroup, parts: list[NamedGroup], gpus: int, known: Facts) -> str:
    size = len(group.ranks)
    if known.tp:
        return Role.TP if size == known.tp else Role.DP
    sends = [other for other in parts if other.sends]
    # Straight below a pipeline lie either its replicas or its tensor-parallel ranks, which talk in every layer.
    if any(other.stride == size for other in sends) or (known.pp and known.pp > 1 and size * known.pp == gpus):
        return Role.TP if sends and group.calls > 2 * sum(other.calls for other in sends) else Role.DP
    return Role.TP


def sizes_of(groups: dict[str, NamedGroup], roles: dict[str, str], gpus: int) -> dict[str, int]:
    """The parallel sizes that the groups show. Those of a group that made no call follow from the strides."""
    by_role = {roles[text]: group for text, group in sorted(groups.items(), key=lambda item: len(item[1].ranks))}
    sizes = {role.value: len(by_role[role].ranks) for role in (Role.TP, Role.EP) if role in by_role}
    if (stages := by_role.get(Role.PP)) and len(stages.ranks) < gpus and stages.stride and gpus % stages.stride == 0:
        sizes["pp"] = gpus // stages.stride
    if (replicas := by_role.get(Role.DP)) and replicas.stride and gpus % replicas.span == 0:
        sizes = {"tp": replicas.stride, "pp": gpus // replicas.span} | sizes
    return sizes
