"""A training job with nothing left unknown."""

from functools import cache
from typing import NamedTuple

import msgspec

from commtrace.runtime.errors import InputError
from commtrace.trace.facts import CpComm, Facts, Offload, Precision, Recompute, Schedule, TokenDispatcher
from commtrace.training.defaults import KernelGrade, kernels_of, shape_known, with_defaults
from commtrace.training.layout import Layout, layout_of
from commtrace.training.model import Model


class Params(NamedTuple):
    """Parameters on one rank, before any ZeRO sharding."""

    dense: float
    expert: float

    @property
    def total(self) -> float:
        return self.dense + self.expert


class Job(msgspec.Struct, frozen=True, kw_only=True, cache_hash=True):
    """Fields are the run facts of the same names."""

    model: Model
    layout: Layout
    seq: int
    micro_batch: int
    global_batch: int
    vpp: int = 1
    pipeline_schedule: Schedule = "1f1b"
    scatter_gather: bool = False
    token_dispatcher: TokenDispatcher = "alltoall"
    cp_comm: CpComm = "p2p"
    zero: int = 0
    hpz: int = 1
    offload: Offload = "none"
    sequence_parallel: bool = False
    recompute: Recompute = "none"
    recompute_layers: int | None = None
    flash_attention: bool = True
    kernels: KernelGrade = "portable"
    precision: Precision = "bf16"
    fp32_gradients: bool = False
    bucket_bytes: int
    overlap_dp: bool = False
    overlap_gather: bool = False
    overlap_tp: bool = False

    @property
    def micro_batches(self) -> int:
        """Per step and pipeline."""
        return self.global_batch // (self.micro_batch * self.layout.dp)

    @property
    def tokens(self) -> float:
        """Of one micro-batch on one rank."""
        return self.micro_batch * self.seq / self.layout.cp

    @property
    def element_bytes(self) -> int:
        """Of weights and activations; fp8 runs keep and send them in 16 bits."""
        return 4 if self.precision == "fp32" else 2

    @property
    def gradient_bytes(self) -> int:
        return 4 if self.fp32_gradients else self.element_bytes

    @property
    def sequence_split(self) -> int:
        """How many ways the activations outside the matmuls are split."""
        return self.layout.tp if self.sequence_parallel else 1

    @property
    def chunks(self) -> int:
        """Pieces of the model, in forward order. Chunk c runs on stage c % pp."""
        return self.layout.pp * self.vpp

    @property
    def chunk_layers(self) -> tuple[int, ...]:
        return _split(self.model.layers, self.chunks)

    def stage_layers(self, stage: int) -> int:
        return sum(self.chunk_layers[stage :: self.layout.pp])

    def recomputed_share(self, stage: int) -> float:
        """Of a stage's layers, those that repeat their whole forward pass."""
        if self.recompute != "full":
            return 0.0
        return min(1.0, (self.recompute_layers or self.model.layers) / max(1, self.stage_layers(stage)))

    @property
    def layer_params(self) -> Params:
        model, layout = self.model, self.layout
        if model.experts == 1:
            return Params((model.attention_params + model.mlp_params) / layout.tp, 0.0)
        return Params(model.attention_params / layout.tp, model.experts * model.mlp_params / (layout.ep * layout.etp))

    def chunk_params(self, chunk: int) -> Params:
        return self._params(self.chunk_layers[chunk], chunk == 0, chunk == self.chunks - 1)

    def stage_params(self, stage: int) -> Params:
        return self._params(self.stage_layers(stage), stage == 0, stage == self.layout.pp - 1)

    def _params(self, layers: int, first: bool, last: bool) -> Params:
        """The last stage of a pipeline holds its own copy of a tied embedding."""
        shares_embedding = self.model.tied_embeddings and self.layout.pp == 1
        tables, layer = first + (last and not shares_embedding), self.layer_params
        embedding = self.model.embedding_params / self.layout.tp
        return Params(layers * layer.dense + tables * embedding, layers * layer.expert)


@cache
def _split(layers: int, chunks: int) -> tuple[int, ...]:
    """As evenly as possible. The chunks that hold the output layer and the embedding are the first to get fewer."""
    most = -(-layers // chunks)
    lighter = set([chunks - 1, 0, *range(chunks - 2, 0, -1)][: most * chunks - layers])
    return tuple(most - (chunk in lighter) for chunk in range(chunks))


def missing_for_job(facts: Facts) -> list[str]:
    """The facts without a sensible default."""
    shape = [] if shape_known(facts) or facts.params else facts.lacks("layers", "hidden")
    return [*shape, *facts.lacks("seq", "global_batch"), *([] if facts.dp else facts.lacks("gpus"))]


def job_of(facts: Facts) -> Job:
    """Raises InputError if the layout does not fit the GPU count, the batch or the model."""
    kernels, facts = kernels_of(facts), with_defaults(facts)
    layout, known = layout_of(facts), facts.known()
    settings = {name: known[name] for name in Job.__struct_fields__ if name in known}
    settings["sequence_parallel"] &= layout.tp > 1
    if layout.pp == 1:
        settings["vpp"] = 1
    if facts.comms_logger:
        settings |= {"overlap_dp": False, "overlap_gather": False}
    model = Model(**{name: known[name] for name in Model.__struct_fields__ if name in known})
    job = Job(model=model, layout=layout, kernels=kernels, **settings)
    _check(job)
    return job


def check_batch(global_batch: int, micro_batch: int, dp: int) -> None:
    if global_batch % (micro_batch * dp):
        raise InputError(
            f"micro_batch={micro_batch} x dp={dp} does not divide global_batch={global_batch}; "
            f"use a global batch that is a multiple of {micro_batch * dp}"
        )


def _check(job: Job) -> None:
    layout, model = job.layout, job.model
    check_batch(job.global_batch, job.micro_batch, layout.dp)
    for part, whole in (("top_k", "experts"), ("kv_heads", "heads")):
        if getattr(model, part) > getattr(model, whole):
            raise InputError(f"{part}={getattr(model, part)} is more than {whole}={getattr(model, whole)}; correct one")
    if job.chunks > model.layers + 2:
        raise InputError(f"pp={layout.pp} x vpp={job.vpp} is more chunks than {model.layers} layers fill; use fewer")
    if model.experts % layout.ep:
        raise InputError(
            f"ep={layout.ep} does not divide experts={model.experts}; give the model's experts, or another ep"
        )
    if layout.tp > model.heads:
        raise InputError(f"tp={layout.tp} is more than the model's {model.heads} heads; use a smaller tp")
