"""Run facts: the one vocabulary of run descriptions, `--assume`, what-if flags, JSON keys and CSV columns."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta


class Origin(StrEnum):
    """How a value is known."""

    MEASURED = "measured"
    DERIVED = "derived"
    ASSUMED = "assumed"


Count = Annotated[int, Meta(ge=1, le=2**24)]
LargeCount = Annotated[int, Meta(ge=1, le=10**15)]
Positive = Annotated[float, Meta(gt=0, le=1e18)]
Precision = Literal["fp32", "fp16", "bf16", "fp8"]
Recompute = Literal["none", "selective", "full"]
ScaleUp = Literal["switch", "mesh", "pcie"]
Backend = Literal["nccl", "rccl", "gloo"]
Schedule = Literal["1f1b", "gpipe"]
RankOrder = Literal["tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp"]
TokenDispatcher = Literal["alltoall", "allgather"]
CpComm = Literal["p2p", "all_gather", "a2a"]
Offload = Literal["none", "optimizer", "all"]


def _about(description: str, what_if: bool = True) -> Meta:
    return Meta(description=description, extra={"what_if": what_if})


class Facts(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What is known about a run. None is unknown."""

    gpu: Annotated[str | None, _about("GPU type, such as h100-sxm; `commtrace hardware` lists them.")] = None
    gpus: Annotated[Count | None, _about("GPUs in use.")] = None
    gpus_per_node: Annotated[Count | None, _about("GPUs in use on each node.")] = None
    scale_up: Annotated[ScaleUp | None, _about("How a node's GPUs are joined.")] = None
    fabric: Annotated[str | None, _about("Network between nodes, such as infiniband, roce or efa.")] = None
    node_gbps: Annotated[Positive | None, _about("Gigabits per second over all of a node's NICs.")] = None
    nodes_per_rack: Annotated[Count | None, _about("Nodes under one leaf switch.")] = None
    oversubscription: Annotated[Positive | None, _about("A rack's NIC bandwidth over its uplink's.")] = None
    backend: Annotated[Backend | None, _about("Collective library.")] = None
    framework: Annotated[str | None, _about("Training framework; sets defaults such as what overlaps.")] = None

    layers: Annotated[Count | None, _about("Transformer layers.")] = None
    hidden: Annotated[Count | None, _about("Hidden size.")] = None
    heads: Annotated[Count | None, _about("Attention heads.")] = None
    kv_heads: Annotated[Count | None, _about("Key and value heads.")] = None
    head_dim: Annotated[Count | None, _about("Width of one head, if not hidden / heads.")] = None
    ffn: Annotated[Count | None, _about("Inner width of the MLP, or of one expert.")] = None
    gated_mlp: Annotated[bool | None, _about("Whether the MLP has a gate, as SwiGLU does.")] = None
    vocab: Annotated[Count | None, _about("Vocabulary size, padding included.")] = None
    tied_embeddings: Annotated[bool | None, _about("Whether the output layer shares the embedding.")] = None
    experts: Annotated[Count | None, _about("Experts in each MoE layer.")] = None
    top_k: Annotated[Count | None, _about("Experts that each token visits.")] = None
    seq: Annotated[Count | None, _about("Sequence length in tokens.")] = None
    params: Annotated[LargeCount | None, _about("Parameter count.", what_if=False)] = None

    tp: Annotated[Count | None, _about("Tensor-parallel size.")] = None
    pp: Annotated[Count | None, _about("Pipeline stages.")] = None
    vpp: Annotated[Count | None, _about("Chunks per pipeline stage; above 1 interleaves.")] = None
    cp: Annotated[Count | None, _about("Context-parallel size.")] = None
    ep: Annotated[Count | None, _about("Expert-parallel size.")] = None
    etp: Annotated[Count | None, _about("Tensor-parallel size inside experts, if not tp.")] = None
    dp: Annotated[Count | None, _about("Data-parallel size; follows from the other sizes.")] = None
    rank_order: Annotated[RankOrder | None, _about("Which parallel axis varies fastest, and so on.")] = None
    pipeline_schedule: Annotated[Schedule | None, _about("Order of forward and backward passes.")] = None
    scatter_gather: Annotated[bool | None, _about("Whether stages send a 1/tp slice and all-gather it.")] = None
    token_dispatcher: Annotated[TokenDispatcher | None, _about("How tokens reach their experts.")] = None
    cp_comm: Annotated[CpComm | None, _about("How context-parallel ranks share keys and values.")] = None
    zero: Annotated[Literal[0, 1, 2, 3] | None, _about("ZeRO stage; distributed optimizer is 1, FSDP is 3.")] = None
    hpz: Annotated[Count | None, _about("Ranks in ZeRO++'s second copy of the weights; 1 is off.")] = None
    offload: Annotated[Offload | None, _about("State kept in CPU memory.")] = None
    sequence_parallel: Annotated[bool | None, _about("Megatron's sequence parallelism.")] = None
    recompute: Annotated[Recompute | None, _about("Activation recomputation.")] = None
    recompute_layers: Annotated[Count | None, _about("Layers of each stage that recompute fully, if not all.")] = None
    flash_attention: Annotated[bool | None, _about("Whether attention is one fused kernel.")] = None
    precision: Annotated[Precision | None, _about("Number format of the matrix multiplications.")] = None
    fp32_gradients: Annotated[bool | None, _about("Whether gradients are kept and reduced in fp32.")] = None
    micro_batch: Annotated[Count | None, _about("Sequences per micro-batch.")] = None
    global_batch: Annotated[Count | None, _about("Sequences per step.")] = None
    bucket_bytes: Annotated[LargeCount | None, _about("Size of a gradient bucket.")] = None
    overlap_dp: Annotated[bool | None, _about("Whether gradient reductions run beside the backward pass.")] = None
    overlap_gather: Annotated[bool | None, _about("Whether weight all-gathers run beside compute.")] = None
    overlap_tp: Annotated[bool | None, _about("Whether tensor-parallel traffic runs beside its matmuls.")] = None
    comms_logger: Annotated[bool | None, _about("Whether DeepSpeed's logger, which blocks each call, is on.")] = None

    step_s: Annotated[Positive | None, _about("Measured seconds per step.", what_if=False)] = None
    steps: Annotated[LargeCount | None, _about("Steps that the input covers.", what_if=False)] = None
    startup_s: Annotated[Positive | None, _about("Seconds from launch to the first step.", what_if=False)] = None
    peak_memory_bytes: Annotated[LargeCount | None, _about("Peak memory of one GPU.", what_if=False)] = None

    origins: dict[str, Origin] = {}

    def known(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in zip(FACT_NAMES, msgspec.structs.astuple(self), strict=False)
            if value is not None
        }

    def learn(self, origin: Origin, **values: Any) -> Self:
        """These facts with `values` in place of what they held. A None changes nothing."""
        given = {name: value for name, value in values.items() if value is not None}
        return msgspec.structs.replace(self, **given, origins=self.origins | dict.fromkeys(given, origin))

    def fill(self, origin: Origin, **values: Any) -> Self:
        """These facts with `values` wherever they were unknown."""
        return self.learn(origin, **{name: value for name, value in values.items() if getattr(self, name) is None})

    def forget(self, *names: str) -> Self:
        origins = {name: origin for name, origin in self.origins.items() if name not in names}
        return msgspec.structs.replace(self, **dict.fromkeys(names), origins=origins)

    def overlay(self, other: "Facts") -> Self:
        """These facts with every known one of `other` in its place."""
        return msgspec.structs.replace(self, **other.known(), origins=self.origins | other.origins)

    def lacks(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is None]


FACT_NAMES = tuple(name for name in Facts.__struct_fields__ if name != "origins")
HARDWARE_FACTS = FACT_NAMES[: FACT_NAMES.index("framework")]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def describe(values: Mapping[str, object]) -> str:
    """Facts in the form that `--assume` takes."""
    return ", ".join(f"{name}={spell(value)}" for name, value in values.items())


def spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
