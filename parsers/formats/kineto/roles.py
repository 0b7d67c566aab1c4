"""What a process group is for, from its members, where its description does not say."""

from collections.abc import Iterable, Sequence

from commtrace.parsers.ranks.roles import stride_of
from commtrace.trace.facts import USUAL_NODE_GPUS
from commtrace.trace.operations import Role


def guessed_role(ranks: Sequence[int], point_to_point: bool, siblings: Sequence[Sequence[int]]) -> Role | None:
    """By the usual layout: neighbours split tensors, and ranks a whole such group apart split the data.

    `siblings` are the members of the other groups that ran collectives.
    """
    if point_to_point:
        return Role.PP
    if (
        stride_of(ranks) == 1
        and len(ranks) <= USUAL_NODE_GPUS
        and any(stride_of(other) == len(ranks) for other in siblings)
    ):
        return Role.TP
    if any(stride_of(other) == 1 and len(other) == stride_of(ranks) for other in siblings):
        return Role.DP
    return None


def one_of_each_shape(groups: Iterable[Sequence[int]]) -> list[Sequence[int]]:
    """As `siblings`, these say as much as all of `groups`, of which a large job has thousands."""
    return list({(len(ranks), stride_of(ranks)): ranks for ranks in groups}.values())
