"""Which role a group has, from its description or its members, and which members a role has."""

import itertools
import re
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.operations import BOOKKEEPING_BYTES, POINT_TO_POINT, Op, Role
from commtrace.training.mesh import Mesh, mesh_of

WORLD_DESCRIPTION = "default_pg"
# Megatron Core: TENSOR_MODEL_PARALLEL_GROUP, DATA_PARALLEL_GROUP_WITH_CP. PyTorch's DeviceMesh: mesh_tp, mesh_dp_shard.
_DESCRIPTIONS = {
    Role.WORLD: WORLD_DESCRIPTION,
    Role.EMBEDDING: r"(position_)?embedding_group",
    Role.DP: r"(\w+_)?(?<!and_)data_parallel_group\w*|(mesh_)?(e?fs)?dp(_\w+)?|mesh_(replicate|shard)",
    Role.TP: r"(expert_)?tensor_(model_)?parallel_group|(mesh_)?e?tp",
    Role.PP: r"pipeline_(model_)?parallel_group|(mesh_)?pp",
    Role.CP: r"(hierarchical_)?context_parallel_groups?|(mesh_)?cp",
    Role.EP: r"expert_(model_)?parallel_group|(mesh_)?ep",
}
_UNNAMED = "^(stride-[0-9]+|ranks)$"
# Where two roles have the same members, the one with more traffic comes first.
_ROLES = (Role.TP, Role.DP, Role.CP, Role.EP, Role.PP, Role.EMBEDDING)


def described_role(description: str) -> Role | None:
    return next((role for role, pattern in _DESCRIPTIONS.items() if re.fullmatch(pattern, description.lower())), None)


def stride_of(ranks: Sequence[int]) -> int | None:
    """None if the ranks are unevenly spaced, or fewer than two."""
    strides = {later - earlier for earlier, later in itertools.pairwise(ranks)}
    return strides.pop() if len(strides) == 1 else None


def group_name(size: int | None, ranks: Sequence[int] | None, world_size: int | None) -> str:
    """Groups of one role have the same shape, so they get the same name."""
    if size is not None and size == world_size:
        return Role.WORLD.value
    stride = stride_of(sorted(ranks or ()))
    return "ranks" if stride is None else f"stride-{stride}"


def with_roles(trace: Trace, facts: Facts) -> Trace:
    """`trace` with a role for each unnamed group whose members are those of that role in the layout of `facts`."""
    unnamed = trace.groups.filter(pl.col("name").str.contains(_UNNAMED), pl.col("ranks").list.len() > 1)
    if unnamed.is_empty() or facts.gpus is None or not (facts.tp or facts.pp or facts.cp or facts.ep):
        return trace
    try:
        layout = mesh_of(facts)
    except InputError:
        return trace
    roles = {group: _role_of(sorted(ranks), layout) for group, ranks in unnamed.select("group", "ranks").iter_rows()}
    if layout.pp == 2:  # The two groups then have the same members.
        roles |= {group: Role.EMBEDDING.value for group in _only_reducing(trace) if roles.get(group) == Role.PP}
    role = pl.col("group").replace_strict(roles, default=None, return_dtype=pl.String)
    return trace.replace(groups=trace.groups.with_columns(name=role.fill_null(pl.col("name"))))


def _only_reducing(trace: Trace) -> pl.Series:
    """The groups that all-reduce more than scalars, and never send."""
    reduces = (pl.col("op") == Op.ALL_REDUCE) & (pl.col("size_bytes") > BOOKKEEPING_BYTES)
    by_group = trace.events.group_by("group").agg(only=reduces.any() & ~pl.col("op").is_in(POINT_TO_POINT).any())
    return by_group.filter("only")["group"]


def _role_of(ranks: list[int], layout: Mesh) -> str | None:
    axes = [(role, layout.axis(role)) for role in _ROLES]
    axes += [(Role.DP, layout.gradient_axis), (Role.DP, layout.expert_gradient_axis)]
    for role, axis in axes:
        if role == Role.EMBEDDING:
            stages = layout.axis(Role.PP).group_of(ranks[0])
            if ranks == [stages[0], stages[-1]]:
                return role.value
        elif axis.size == len(ranks) and ranks == list(axis.group_of(ranks[0])):
            return role.value
    # PyTorch gives each pair of neighbouring stages a communicator of its own.
    return Role.PP.value if len(ranks) == 2 and ranks[1] in layout.axis(Role.PP).group_of(ranks[0]) else None


def with_members(groups: pl.DataFrame, facts: Facts) -> pl.DataFrame:
    """`groups` with rank 0's `ranks` in each, where the layout is known. The order is Megatron's."""
    try:
        layout = mesh_of(facts)
    except InputError:
        return groups
    if not facts.gpus or facts.gpus > MAX_RANKS:
        return groups
    axes = [(Role.DP, layout.expert_gradient_axis), *((role, layout.axis(role)) for role in Role)]
    members = {(role.value, axis.size): list(axis.offsets) for role, axis in axes}
    ranks = [members.get(key) for key in groups.select("name", "size").rows()]
    return groups.with_columns(ranks=pl.Series(ranks, dtype=pl.List(pl.Int32)))
