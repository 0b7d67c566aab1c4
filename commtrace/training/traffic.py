"""The collectives that a job issues, read from the source of Megatron Core 0.19 and DeepSpeed's ZeRO.

Sizes are whole buffers. Scalars such as the loss and the gradient norm are left out.
"""

import math
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from commtrace.trace.operations import Op, Role
from commtrace.training.job import Job, Params
from commtrace.training.layout import Axis


class Calls(NamedTuple):
    """Equal collectives, as one rank sees them."""

    role: Role
    axis: Axis
    op: Op
    size_bytes: int
    calls: float

    def times(self, factor: float) -> "Calls":
        return Calls(self.role, self.axis, self.op, self.size_bytes, self.calls * factor)


def _calls(job: Job, role: Role, *rows: tuple[Op, float, float], axis: Axis | None = None) -> list[Calls]:
    axis = axis or job.layout.axis(role)
    return [Calls(role, axis, op, round(size), count) for op, size, count in rows if axis.size > 1 and size and count]


def activation_bytes(job: Job) -> float:
    return job.tokens * job.model.hidden * job.element_bytes


@lru_cache(maxsize=64)
def layer_calls(job: Job, backward: bool) -> list[Calls]:
    """One layer's pass over one micro-batch, without recomputation."""
    return [*_tensor_calls(job, backward), *_context_calls(job, backward), *_expert_calls(job)]


def _tensor_calls(job: Job, backward: bool) -> list[Calls]:
    size = activation_bytes(job)
    blocks = 2 if job.model.experts == 1 else 1  # Attention, and the MLP unless experts replace it.
    if not job.sequence_parallel:
        return _calls(job, Role.TP, (Op.ALL_REDUCE, size, blocks))
    # Backward gathers the saved input again, as well as the gradient.
    return _calls(job, Role.TP, (Op.ALL_GATHER, size, blocks * (1 + backward)), (Op.REDUCE_SCATTER, size, blocks))


def _context_calls(job: Job, backward: bool) -> list[Calls]:
    """Transformer Engine's three ways. In its ring keys and values go round, and back with their gradients."""
    cp = job.layout.cp
    size = job.tokens * job.model.kv_width / job.layout.tp * job.element_bytes
    if job.cp_comm == "all_gather":
        whole = size / 2 * cp
        return _calls(job, Role.CP, (Op.ALL_GATHER, whole, 2), (Op.REDUCE_SCATTER, whole, 2 * backward))
    if job.cp_comm == "a2a":
        queries = size * job.model.query_width / job.model.kv_width  # The output is as large.
        return _calls(job, Role.CP, (Op.ALL_TO_ALL, queries, 2), (Op.ALL_TO_ALL, size / 2, 2))
    if backward:
        return _calls(job, Role.CP, (Op.SEND_RECV, size, 2), (Op.SEND_RECV, 2 * size, cp - 2))
    return _calls(job, Role.CP, (Op.SEND_RECV, size, cp - 1))


def _expert_calls(job: Job) -> list[Calls]:
    """Dispatch and combine, with tokens spread evenly over the experts."""
    if job.model.experts == 1:
        return []
    if job.token_dispatcher == "allgather":  # Every rank gets every token, and keeps those of its experts.
        axis, role = Axis(job.layout.etp * job.layout.ep, 1), Role.EP if job.layout.ep > 1 else Role.TP
        whole = activation_bytes(job) / job.sequence_split * axis.size
        return _calls(job, role, (Op.ALL_GATHER, whole, 1), (Op.REDUCE_SCATTER, whole, 1), axis=axis)
    size, etp = job.model.top_k * activation_bytes(job) / job.sequence_split, job.layout.etp
    inside = (Op.ALL_GATHER, size * etp, 1), (Op.REDUCE_SCATTER, size * etp, 1)
    return _calls(job, Role.EP, (Op.ALL_TO_ALL, size, 2)) + _calls(job, Role.TP, *inside, axis=Axis(etp, 1))


def embedding_calls(job: Job, backward: bool) -> list[Calls]:
    size = activation_bytes(job)
    if job.sequence_parallel:
        return _calls(job, Role.TP, (Op.ALL_GATHER if backward else Op.REDUCE_SCATTER, size, 1))
    return _calls(job, Role.TP, (Op.ALL_REDUCE, size, not backward))


def output_calls(job: Job, backward: bool) -> list[Calls]:
    """The output layer, and the loss over a vocabulary that is split across the group."""
    size, loss = activation_bytes(job), (Op.ALL_REDUCE, 4 * job.tokens, 3 * (not backward))
    if job.sequence_parallel:
        return _calls(job, Role.TP, (Op.ALL_GATHER, size, 1), (Op.REDUCE_SCATTER, size, backward), loss)
    return _calls(job, Role.TP, (Op.ALL_REDUCE, size, backward), loss)


def pass_calls(job: Job, chunk: int, backward: bool) -> list[Calls]:
    """Everything that blocks one chunk's pass over one micro-batch."""
    layers = job.chunk_layers[chunk]
    repeated = backward * layers * job.recomputed_share(chunk % job.layout.pp)
    calls = [row.times(layers) for row in layer_calls(job, backward)]
    if repeated:
        calls += [row.times(repeated) for row in layer_calls(job, False)]
    if chunk == 0:
        calls += embedding_calls(job, backward)
    if chunk == job.chunks - 1:
        calls += output_calls(job, backward)
    if job.scatter_gather and not job.sequence_parallel and chunk != (job.chunks - 1 if backward else 0):
        calls += _calls(job, Role.TP, (Op.ALL_GATHER, activation_bytes(job), 1))  # The slices just received.
    return calls


def pipeline_bytes(job: Job) -> int:
    """One transfer between neighbouring chunks."""
    return round(activation_bytes(job) / (job.layout.tp if job.scatter_gather else job.sequence_split))


def _bucketed(job: Job, op: Op, params: Params, element_bytes: int, buckets: float, shards: int = 0) -> list[Calls]:
    calls = []
    for count, axis in ((params.dense, job.layout.gradient_axis), (params.expert, job.layout.expert_gradient_axis)):
        if count:
            sharing = Axis(min(axis.size, shards), axis.stride) if shards else axis
            calls += _calls(job, Role.DP, (op, count * element_bytes / buckets, buckets), axis=sharing)
    return calls


def gradient_buckets(job: Job, params: Params) -> int:
    """ZeRO-3 works layer by layer. Otherwise, what does not overlap goes as one buffer."""
    if job.zero == 3:
        return max(1, round(params.total / job.layer_params.total))
    return max(1, math.ceil(params.total * job.gradient_bytes / job.bucket_bytes)) if job.overlap_dp else 1


def gradient_calls(job: Job, params: Params) -> list[Calls]:
    """One reduction of `params`: per step up to ZeRO-1, and from ZeRO-2 per micro-batch."""
    op = Op.REDUCE_SCATTER if job.zero else Op.ALL_REDUCE
    return _bucketed(job, op, params, job.gradient_bytes, gradient_buckets(job, params))


def weight_calls(job: Job, params: Params, backward: bool = False) -> list[Calls]:
    """One gathering of `params`: per step in ZeRO-1 and 2, and in ZeRO-3 before every pass.

    With hpZ, backward gathers from the second copy, which `hpz` neighbouring ranks share.
    """
    if not job.zero:
        return []
    shards = job.hpz if backward and job.hpz > 1 else 0
    return _bucketed(job, Op.ALL_GATHER, params, job.element_bytes, gradient_buckets(job, params), shards)


def tied_embedding_calls(job: Job) -> list[Calls]:
    size = job.model.embedding_params / job.layout.tp * job.gradient_bytes
    return _calls(job, Role.EMBEDDING, (Op.ALL_REDUCE, size, job.model.tied_embeddings))


def _sharding_calls(job: Job, params: Params) -> list[Calls]:
    m = job.micro_batches
    calls = [c.times(m if job.zero >= 2 else 1) for c in gradient_calls(job, params)]
    if job.zero == 3:
        return calls + [c.times(m) for backward in (False, True) for c in weight_calls(job, params, backward)]
    return calls + weight_calls(job, params)


def _buffer_calls(job: Job, stage: int, params: Params) -> list[Calls]:
    """Megatron keeps a buffer for each chunk, and another for its experts. Only the first chunk's has buckets."""
    calls, reduction = [], Op.REDUCE_SCATTER if job.zero else Op.ALL_REDUCE
    first_share = job.chunk_params(0).total / job.stage_params(0).total if job.overlap_dp and stage == 0 else 0
    for buffer in (Params(params.dense, 0), Params(0, params.expert)):
        first_bytes = buffer.total * first_share * job.gradient_bytes
        count = job.vpp - 1 + max(1, math.ceil(first_bytes / job.bucket_bytes))
        calls += _bucketed(job, reduction, buffer, job.gradient_bytes, count)
        calls += _bucketed(job, Op.ALL_GATHER, buffer, job.element_bytes, count) if job.zero else []
    return calls


def stage_calls(job: Job, stage: int, params: Params | None = None, megatron_buffers: bool = False) -> list[Calls]:
    """A whole step on one rank of `stage`, equal collectives merged. `params` is its count, if a log states it.

    `megatron_buffers` cuts the same data-parallel bytes into calls as Megatron does; sizes are then means.
    """
    m, chunks = job.micro_batches, range(stage, job.chunks, job.layout.pp)
    params = params or job.stage_params(stage)
    calls = [c.times(m) for chunk in chunks for backward in (False, True) for c in pass_calls(job, chunk, backward)]
    hops = m * sum((chunk > 0) + (chunk < job.chunks - 1) for chunk in chunks)
    calls += _calls(job, Role.PP, (Op.SEND, pipeline_bytes(job), hops), (Op.RECV, pipeline_bytes(job), hops))
    calls += _buffer_calls(job, stage, params) if megatron_buffers and job.zero < 2 else _sharding_calls(job, params)
    if stage in (0, job.layout.pp - 1):
        calls += tied_embedding_calls(job)
    counts: dict[Calls, float] = defaultdict(float)
    for row in calls:
        counts[row._replace(calls=1)] += row.calls
    return [row.times(count) for row, count in counts.items() if count]
