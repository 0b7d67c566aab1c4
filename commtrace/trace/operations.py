"""Collective operations, and the size and bandwidth convention of nccl-tests that all of commtrace uses."""

import re
from enum import StrEnum
from functools import cache


class Op(StrEnum):
    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    ALL_TO_ALL = "all_to_all"
    BROADCAST = "broadcast"
    REDUCE = "reduce"
    GATHER = "gather"
    SCATTER = "scatter"
    SEND = "send"
    RECV = "recv"
    SEND_RECV = "send_recv"
    BARRIER = "barrier"
    OTHER = "other"


class Role(StrEnum):
    """What a group of ranks is for."""

    TP = "tp"
    CP = "cp"
    EP = "ep"
    DP = "dp"
    PP = "pp"
    EMBEDDING = "embedding"
    WORLD = "world"


# Up to this size a call carries losses, norms or shapes, and no tensor of the model.
BOOKKEEPING_BYTES = 1024
# A group's all-to-alls of at least this size, in more than so many sizes, are an MoE's routed tokens.
ROUTED_FROM_BYTES, ROUTED_SIZES = 2**16, 4
POINT_TO_POINT = (Op.SEND, Op.RECV, Op.SEND_RECV)

# nccl-tests, doc/PERFORMANCE.md: busbw is algbw times passes x (n-1)/n. For other operations it equals algbw.
RING_PASSES = {Op.ALL_REDUCE: 2, Op.ALL_GATHER: 1, Op.REDUCE_SCATTER: 1, Op.ALL_TO_ALL: 1, Op.GATHER: 1, Op.SCATTER: 1}

# Longest first, so that "reducescatter" is not taken for "reduce".
_SPELLINGS = sorted(((op.replace("_", ""), op) for op in Op if op != Op.OTHER), key=lambda pair: -len(pair[0]))


def bus_factor(op: Op, group_size: int) -> float:
    """Bytes that cross each rank's link per byte of the whole buffer. A group of one sends nothing."""
    if group_size <= 1:
        return 0.0
    return RING_PASSES[op] * (group_size - 1) / group_size if op in RING_PASSES else 1.0


@cache
def op_from_name(name: str) -> Op:
    """The operation behind any tool's spelling: `AllGather`, `_allgather_base`, `nccl:all_gather`, `isend`."""
    letters = re.sub("[^a-z]", "", name.lower())
    return next((op for spelling, op in _SPELLINGS if spelling in letters), Op.OTHER)
