"""Peak memory of the fullest GPU, for mixed-precision training with Adam.

State follows the ZeRO paper (arXiv 1910.02054) and activations Korthikanti et al. (arXiv 2205.05198), extended
to grouped queries, gated MLPs, experts and fused attention.
"""

from functools import lru_cache

import msgspec

from commtrace.training.flops import optimizer_share
from commtrace.training.job import Job
from commtrace.training.schedule import Pipeline

# cuBLAS and attention workspaces, and communication buffers in the framework's allocator.
_WORKSPACE_BYTES = 2**31
# The CUDA context, NCCL's own buffers and fragmentation take the rest of the card.
USABLE_SHARE = 0.96


class Memory(msgspec.Struct, frozen=True):
    stage: int
    state_bytes: float
    activation_bytes: float
    working_bytes: float

    @property
    def total_bytes(self) -> float:
        return self.state_bytes + self.activation_bytes + self.working_bytes


@lru_cache(maxsize=8192)
def peak_memory(job: Job) -> Memory:
    """Only the first stage, the last and the first with a full share of layers can be the fullest."""
    stages = {0, min(1, job.layout.pp - 1), job.layout.pp - 1}
    return max((stage_memory(job, stage) for stage in stages), key=lambda memory: memory.total_bytes)


def state_bytes(job: Job, stage: int) -> float:
    params = job.stage_params(stage)
    whole, shard = params.total, optimizer_share(job, params)
    weights = (whole if job.zero < 3 else shard + (whole / job.hpz if job.hpz > 1 else 0)) * job.element_bytes
    gradients = (whole if job.zero < 2 else shard) * job.gradient_bytes
    optimizer = shard * (8 if job.precision == "fp32" else 12)
    if job.offload == "all" and job.zero == 3:
        return 0.0
    if job.offload != "none":
        return weights + (gradients if job.zero < 2 else 0)
    return weights + gradients + optimizer


def layer_activation_bytes(job: Job) -> float:
    """What one layer keeps of one micro-batch for its backward pass, unless it recomputes everything."""
    model, tp, size = job.model, job.layout.tp, job.element_bytes
    dropout_masks = 0 if model.gated_mlp else 2  # Models of the gated era train without dropout.
    residual = (4 * size + dropout_masks) * model.hidden / job.sequence_split
    inner = size * (2 * model.query_width + model.kv_width + model.top_k * (model.up_width + model.ffn)) / tp
    routed = 2 * size * model.top_k * model.hidden / job.sequence_split if model.experts > 1 else 0
    keeps_scores = not job.flash_attention and job.recompute != "selective"
    return job.tokens * (residual + inner + routed + keeps_scores * (2 * size + 1) * model.heads * job.seq / tp)


def stage_memory(job: Job, stage: int) -> Memory:
    model, layout = job.model, job.layout
    kept, recomputed = layer_activation_bytes(job), job.recomputed_share(stage)
    checkpoint = job.tokens * model.hidden * job.element_bytes / job.sequence_split
    layers_held = job.stage_layers(stage) / job.vpp * Pipeline.of(job).in_flight(stage)
    activations = layers_held * (recomputed * checkpoint + (1 - recomputed) * kept) + kept * (recomputed > 0)
    if stage == layout.pp - 1:
        activations += job.tokens * model.vocab / layout.tp * (job.element_bytes + 4)
    # Fresh gradients of one layer and one table; ZeRO-3 also holds two gathered layers.
    table = model.embedding_params / layout.tp * (stage in (0, layout.pp - 1))
    working = (job.layer_params.total * (3 if job.zero == 3 else 1) + table) * job.element_bytes
    return Memory(stage, state_bytes(job, stage), activations, working + _WORKSPACE_BYTES)
