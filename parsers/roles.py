"""Names for groups that an input gives only as lists of ranks."""

import itertools
from collections.abc import Sequence

import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.operations import Role
from commtrace.training.layout import Layout, layout_of

_UNNAMED = "^(stride-[0-9]+|ranks)$"
# Where two roles have the same members, the one with more traffic comes first.
_ROLES = (Role.TP, Role.DP, Role.CP, Role.EP, Role.PP, Role.EMBEDDING)


def group_name(size: int | None, ranks: Sequence[int] | None, world_size: int | None) -> str:
    """Groups of one role have the same shape, so they get the same name."""
    if size is not None and size == world_size:
        return Role.WORLD.value
    strides = {later - earlier for earlier, later in itertools.pairwise(sorted(ranks or ()))}
    return f"stride-{strides.pop()}" if len(strides) == 1 else "ranks"


def with_roles(trace: Trace, facts: Facts) -> Trace:
    """`trace` with a role for each unnamed group whose members are those of that role in the layout of `facts`."""
    unnamed = trace.groups.filter(pl.col("name").str.contains(_UNNAMED), pl.col("ranks").list.len() > 1)
    if unnamed.is_empty() or facts.gpus is None or not (facts.tp or facts.pp or facts.cp or facts.ep):
        return trace
    try:
        layout = layout_of(facts)
    except InputError:
        return trace
    roles = {group: _role_of(sorted(ranks), layout) for group, ranks in unnamed.select("group", "ranks").iter_rows()}
    role = pl.col("group").replace_strict(roles, default=None, return_dtype=pl.String)
    return trace.replace(groups=trace.groups.with_columns(name=role.fill_null(pl.col("name"))))


def _role_of(ranks: list[int], layout: Layout) -> str | None:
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
