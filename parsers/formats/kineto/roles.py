"""What a process group is for, from its description or else from its members."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from commtrace.parsers.formats.kineto.groups import WORLD_DESCRIPTION
from commtrace.trace.operations import Role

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
_LARGEST_NODE = 8


def described_role(description: str) -> Role | None:
    return next((role for role, pattern in _DESCRIPTIONS.items() if re.fullmatch(pattern, description.lower())), None)


def guessed_role(ranks: Sequence[int], point_to_point: bool, siblings: Sequence[Sequence[int]]) -> Role | None:
    """By the usual layout: neighbours split tensors, and ranks a whole such group apart split the data.

    `siblings` are the members of the other groups that ran collectives.
    """
    if point_to_point:
        return Role.PP
    if _stride(ranks) == 1 and len(ranks) <= _LARGEST_NODE and any(_stride(other) == len(ranks) for other in siblings):
        return Role.TP
    if any(_stride(other) == 1 and len(other) == _stride(ranks) for other in siblings):
        return Role.DP
    return None


def one_of_each_shape(groups: Iterable[Sequence[int]]) -> list[Sequence[int]]:
    """As `siblings`, these say as much as all of `groups`, of which a large job has thousands."""
    return list({(len(ranks), _stride(ranks)): ranks for ranks in groups}.values())


def _stride(ranks: Sequence[int]) -> int | None:
    strides = {later - earlier for earlier, later in pairwise(ranks)}
    return strides.pop() if len(strides) == 1 else None
