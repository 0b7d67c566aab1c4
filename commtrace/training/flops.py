"""What a rank has to compute, by class of kernel. Nothing here depends on the hardware."""

from typing import NamedTuple

from commtrace.training.job import Job, Params

# Tensor reads and writes of one layer's forward pass, in units of the named activation. Two norms and two
# residual additions with dropout touch the residual stream; the activation function and rotary embedding the rest.
_RESIDUAL_PASSES = 11
_QKV_PASSES = 2
# Without a fused kernel, the score matrix is written, then read and written by softmax and dropout, then read.
_SCORE_PASSES = 6.5
# Logits are cast to fp32, reduced for their maximum and sum, exponentiated and normalised.
_LOGIT_BYTES = 22
# Adam reads and writes fp32 weights and two moments, reads the gradient twice for its norm, and casts the result.
_ADAM_BYTES = 40


class Kernels(NamedTuple):
    matmul_flops: float = 0.0
    matmul_bytes: float = 0.0  # Operands and results: what makes a thin matmul slower than its FLOPs.
    attention_flops: float = 0.0  # In a fused kernel.
    elementwise_bytes: float = 0.0
    streamed_bytes: float = 0.0  # Memory-bound work that no kernel fusion removes.
    launches: float = 0.0

    def plus(self, other: "Kernels", times: float = 1.0) -> "Kernels":
        return Kernels._make([mine + times * theirs for mine, theirs in zip(self, other, strict=True)])


def _matmuls(job: Job, *shapes: tuple[float, float, float], copies: float = 1.0) -> Kernels:
    return Kernels(
        matmul_flops=copies * sum(2 * m * k * n for m, k, n in shapes),
        matmul_bytes=copies * job.element_bytes * sum(m * k + k * n + m * n for m, k, n in shapes),
        launches=copies * len(shapes),
    )


def _attention_core(job: Job, backward: bool) -> Kernels:
    """Scores and their product with the values. Backward does twice that; a fused kernel also redoes the scores."""
    model, tp = job.model, job.layout.tp
    flops = 4 * job.tokens * job.seq * model.query_width / tp
    if job.flash_attention:
        return Kernels(attention_flops=flops / 2 * (2.5 if backward else 1), launches=2 * job.layout.cp)
    scores_bytes = job.tokens * job.seq * model.heads / tp * job.element_bytes
    streamed_bytes = scores_bytes * _SCORE_PASSES * (1.5 if backward else 1)
    return Kernels(flops * (1 + backward), streamed_bytes=streamed_bytes, launches=5)


def layer_kernels(job: Job, backward: bool) -> Kernels:
    """One layer's pass over one micro-batch, without full recomputation."""
    model, layout, tokens = job.model, job.layout, job.tokens
    query, qkv = model.query_width / layout.tp, (model.query_width + model.kv_width) / layout.tp
    local_experts, split = (model.experts / layout.ep, layout.etp) if model.experts > 1 else (1, layout.tp)
    routed = tokens * model.top_k * split / layout.tp
    rows, up, down = routed / local_experts, model.up_width / split, model.ffn / split
    forward = _matmuls(job, (tokens, model.hidden, qkv), (tokens, query, model.hidden)).plus(
        _matmuls(job, (rows, model.hidden, up), (rows, down, model.hidden), copies=local_experts)
    )
    elements = tokens * (_RESIDUAL_PASSES * model.hidden / job.sequence_split + _QKV_PASSES * qkv)
    elements += routed * (up + down + 4 * model.hidden * (model.experts > 1))
    forward = forward.plus(Kernels(elementwise_bytes=elements * job.element_bytes, launches=8))
    kernels = _attention_core(job, backward).plus(forward, times=1 + backward)
    if backward and job.recompute == "selective":
        kernels = kernels.plus(_attention_core(job, backward=False))
    return kernels


def output_kernels(job: Job, backward: bool) -> Kernels:
    vocab = job.model.vocab / job.layout.tp
    loss = Kernels(elementwise_bytes=job.tokens * vocab * _LOGIT_BYTES, launches=8)
    return loss.plus(_matmuls(job, (job.tokens, job.model.hidden, vocab)), times=1 + backward)


def accumulation_kernels(job: Job, params: Params) -> Kernels:
    """Adding one micro-batch's weight gradients to the step's."""
    return Kernels(streamed_bytes=params.total * 2 * job.gradient_bytes)


def optimizer_share(job: Job, params: Params) -> float:
    """Parameters whose optimizer state one rank keeps."""
    if not job.zero:
        return params.total
    return params.dense / job.layout.gradient_axis.size + params.expert / job.layout.expert_gradient_axis.size


def optimizer_kernels(job: Job, params: Params) -> Kernels:
    return Kernels(streamed_bytes=optimizer_share(job, params) * _ADAM_BYTES)
