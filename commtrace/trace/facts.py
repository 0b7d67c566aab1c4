"""Run facts: the one vocabulary of run descriptions, `--assume`, what-if flags, JSON keys and CSV columns."""

from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, Literal, Self, get_args

import msgspec
from msgspec import Meta

# Where neither the input nor a GPU's type says otherwise.
USUAL_NODE_GPUS = 8


class Origin(StrEnum):
    """How a value is known."""

    MEASURED = "measured"
    DERIVED = "derived"
    ASSUMED = "assumed"


Count = Annotated[int, Meta(ge=1, le=2**24)]
LargeCount = Annotated[int, Meta(ge=1, le=10**15)]
Positive = Annotated[float, Meta(gt=0, le=1e18)]
Tally = Annotated[int, Meta(ge=0, le=2**24)]
LargeTally = Annotated[int, Meta(ge=0, le=10**15)]
Share = Annotated[float, Meta(ge=0, le=1)]
Kilometres = Annotated[float, Meta(ge=0, le=40_000)]
Recompute = Literal["none", "selective", "full"]
ScaleUp = Literal["switch", "mesh", "pcie"]
Backend = Literal["nccl", "rccl", "gloo"]
NetworkTopology = Literal["clos", "rail-only"]
SiteAxis = Literal["dp", "pp"]
RankOrder = Literal["tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp"]
TokenDispatcher = Literal["alltoall", "allgather", "deepep", "hybridep"]
CpComm = Literal["p2p", "all_gather", "a2a"]
Offload = Literal["none", "optimizer", "all"]
OffloadDevice = Literal["cpu", "nvme"]
KeptGathered = Literal["none", "output", "ends"]
Optimizer = Literal["adam", "muon", "sgd"]
Biases = Literal["none", "qkv", "all"]
WirePrecision = Literal["fp32", "fp16", "bf16"]
ChunkLayers = Annotated[str, Meta(pattern=r"^\d{1,5}(\+\d{1,5})*$", description="counts joined by +, as in 7+8+8+7")]
Modules = Annotated[str, Meta(pattern=r"^\w+(\+\w+)*$", description="names joined by +, as in mlp+layernorm")]
LayerPattern = Annotated[str, Meta(pattern=r"^[me*-]+$", description="a letter of M, *, - and E for each layer")]


class Kind(StrEnum):
    """What a fact is of. That decides what a change in it needs, and which error it adds to a prediction."""

    HARDWARE = "hardware"
    MODEL = "model"
    SPLIT = "split"  # A size by which one copy of the model is divided.
    WORK = "work"
    SETTING = "setting"
    LAYER_SETTING = "layer setting"  # One whose effect depends on the model's shape.
    RECORDED = "recorded"  # It can only have been so, and is no what-if.


def _about(kind: Kind, description: str, unsaid: object = None) -> Meta:
    """`unsaid` is the value that its absence means in every framework, if there is one."""
    return Meta(description=description, extra={"kind": kind, "unsaid": unsaid})


_hardware = partial(_about, Kind.HARDWARE)
_model = partial(_about, Kind.MODEL)
_split = partial(_about, Kind.SPLIT)
_work = partial(_about, Kind.WORK)
_setting = partial(_about, Kind.SETTING)
_layer_setting = partial(_about, Kind.LAYER_SETTING)
_recorded = partial(_about, Kind.RECORDED)


class Facts(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What is known about a run. None is unknown."""

    gpu: Annotated[str | None, _hardware("GPU type, such as h100-sxm; `commtrace hardware` lists them.")] = None
    gpus: Annotated[Count | None, _hardware("GPUs in use.")] = None
    gpus_per_node: Annotated[Count | None, _hardware("GPUs in use on each node.")] = None
    scale_up: Annotated[ScaleUp | None, _hardware("How a node's GPUs are joined.")] = None
    fabric: Annotated[str | None, _hardware("Network between nodes, such as infiniband, roce or efa.")] = None
    node_gbps: Annotated[Positive | None, _hardware("Gigabits per second over all of a node's NICs.")] = None
    nodes_per_rack: Annotated[Count | None, _hardware("Nodes under one leaf switch.")] = None
    oversubscription: Annotated[Positive | None, _hardware("A rack's NIC bandwidth over its uplink's.", 1)] = None
    topology: Annotated[NetworkTopology | None, _hardware("rail-only joins only like-placed NICs.", "clos")] = None
    sites: Annotated[Count | None, _hardware("Data centres, each with an equal share of the GPUs.", 1)] = None
    site_gbps: Annotated[Positive | None, _hardware("Gigabits per second between two sites, one way.")] = None
    site_km: Annotated[Kilometres | None, _hardware("Length of the fibre between two sites.")] = None
    across: Annotated[SiteAxis | None, _hardware("The axis that is split among the sites.")] = None
    backend: Annotated[Backend | None, _hardware("Collective library.")] = None
    framework: Annotated[str | None, _setting("Training framework; sets defaults such as what overlaps.")] = None

    model: Annotated[str | None, _model("A known model, such as llama3-70b or deepseek-v3.")] = None
    layers: Annotated[Count | None, _model("Transformer layers.")] = None
    hidden: Annotated[Count | None, _model("Hidden size.")] = None
    heads: Annotated[Count | None, _model("Attention heads.")] = None
    kv_heads: Annotated[Count | None, _model("Key and value heads.")] = None
    head_dim: Annotated[Count | None, _model("Width of one head, if not hidden / heads.")] = None
    ffn: Annotated[Count | None, _model("An MLP's inner width; an expert's too, without expert_ffn.")] = None
    gated_mlp: Annotated[bool | None, _model("Whether the MLP has a gate, as SwiGLU does.")] = None
    vocab: Annotated[Count | None, _model("Vocabulary size, padding included.")] = None
    tied_embeddings: Annotated[bool | None, _model("Whether the output layer shares the embedding.")] = None
    positions: Annotated[Tally | None, _model("Learned position embeddings.", 0)] = None
    biases: Annotated[Biases | None, _model("Which linear layers have a bias.", "none")] = None
    window: Annotated[Tally | None, _model("Sliding window of attention, in tokens.", 0)] = None
    full_attention_every: Annotated[Count | None, _model("Period of the layers that have no window.")] = None
    attention_gate: Annotated[bool | None, _model("Whether attention has an output gate.", False)] = None
    kv_lora_rank: Annotated[Count | None, _model("Latent attention: rank of keys and values.")] = None
    q_lora_rank: Annotated[Count | None, _model("Latent attention: rank of queries.")] = None
    rope_head_dim: Annotated[Tally | None, _model("Latent attention: rotary width, beside head_dim.")] = None
    v_head_dim: Annotated[Count | None, _model("Latent attention: width of values.")] = None
    experts: Annotated[Count | None, _model("Experts in each MoE layer.", 1)] = None
    top_k: Annotated[Count | None, _model("Experts that each token visits.")] = None
    expert_ffn: Annotated[Count | None, _model("Inner width of one expert.")] = None
    expert_hidden: Annotated[Count | None, _model("Width of the latent on which experts work.")] = None
    shared_expert_ffn: Annotated[Tally | None, _model("Inner width of all shared experts together.", 0)] = None
    dense_layers: Annotated[Tally | None, _model("First layers, which have no experts.", 0)] = None
    moe_every: Annotated[Count | None, _model("Period of the layers that have experts.", 1)] = None
    routed_nodes: Annotated[Count | None, _model("The most nodes that one token is routed to.")] = None
    mtp_layers: Annotated[Tally | None, _model("Depth of multi-token prediction.", 0)] = None
    mixer: Annotated[str | None, _model("What replaces attention in a hybrid, such as mamba2.")] = None
    attention_layers: Annotated[Tally | None, _model("Layers of a hybrid that keep attention.")] = None
    mixer_width: Annotated[Count | None, _model("The mixer's inner width.")] = None
    mixer_heads: Annotated[Count | None, _model("The mixer's heads.")] = None
    mixer_groups: Annotated[Count | None, _model("Its groups of heads that share keys.")] = None
    mixer_state: Annotated[Count | None, _model("Its state's size, or the width of a key.")] = None
    layer_pattern: Annotated[LayerPattern | None, _model("Layers of one block each, in Megatron's letters.")] = None
    architecture: Annotated[
        Literal["decoder", "other"] | None, _recorded("`other` has no shape that commtrace knows.")
    ] = None
    params: Annotated[LargeCount | None, _recorded("Parameter count.")] = None
    active_params: Annotated[LargeCount | None, _recorded("Parameters that a token is multiplied with.")] = None

    tp: Annotated[Count | None, _split("Tensor-parallel size.", 1)] = None
    pp: Annotated[Count | None, _split("Pipeline stages.", 1)] = None
    vpp: Annotated[Count | None, _split("Chunks per pipeline stage; above 1 interleaves.", 1)] = None
    cp: Annotated[Count | None, _split("Context-parallel size.", 1)] = None
    ep: Annotated[Count | None, _split("Expert-parallel size.", 1)] = None
    etp: Annotated[Count | None, _split("Tensor-parallel size inside experts, if not tp.")] = None
    dp: Annotated[Count | None, _work("Data-parallel size; follows from the other sizes.")] = None
    rank_order: Annotated[
        RankOrder | None, _setting("Which parallel axis varies fastest, and so on.", "tp-cp-ep-dp-pp")
    ] = None
    pipeline_schedule: Annotated[
        str | None, _setting("1f1b, gpipe, zb-1p, zb-2p, zbv, dualpipe or dualpipev.", "1f1b")
    ] = None
    chunk_layers: Annotated[ChunkLayers | None, _layer_setting("Layers in each chunk, as in 7+8+8+7.")] = None
    scatter_gather: Annotated[bool | None, _setting("Whether stages send a 1/tp slice and all-gather it.")] = None
    sequence_parallel: Annotated[bool | None, _layer_setting("Megatron's sequence parallelism.")] = None
    cp_comm: Annotated[CpComm | None, _layer_setting("How context-parallel ranks share keys and values.", "p2p")] = None
    token_dispatcher: Annotated[
        TokenDispatcher | None, _layer_setting("How tokens reach their experts.", "alltoall")
    ] = None
    capacity_factor: Annotated[Positive | None, _layer_setting("Capacity to which experts' inputs are padded.")] = None
    balanced_routing: Annotated[bool | None, _layer_setting("Whether routing is forced to balance.")] = None

    zero: Annotated[Literal[0, 1, 2, 3] | None, _setting("ZeRO stage; distributed optimizer is 1, FSDP is 3.")] = None
    shard_size: Annotated[Count | None, _setting("Ranks that share one copy of the state, as in HSDP.")] = None
    hpz: Annotated[Count | None, _setting("Ranks in ZeRO++'s second copy of the weights; 1 is off.", 1)] = None
    reshard: Annotated[bool | None, _setting("Whether ZeRO-3 gathers again for the backward pass.", True)] = None
    kept_gathered: Annotated[KeptGathered | None, _setting("Outer weights that FSDP keeps gathered.")] = None
    prefetch_bytes: Annotated[LargeCount | None, _setting("How far ahead ZeRO-3 gathers.")] = None
    persistent_params: Annotated[LargeTally | None, _setting("Tensors up to this size stay gathered.")] = None
    reused_params: Annotated[LargeTally | None, _setting("Last parameters, which stay gathered for backward.")] = None
    quantized_weights: Annotated[bool | None, _setting("Whether weights are gathered in 8 bits or fewer.", False)] = (
        None
    )
    quantized_gradients: Annotated[bool | None, _setting("Whether ZeRO++ reduces gradients in 4 bits.", False)] = None
    bucket_bytes: Annotated[LargeCount | None, _setting("Size of a gradient bucket.")] = None
    buckets: Annotated[Count | None, _setting("Gradient buckets, in place of their size.")] = None
    optimizer: Annotated[Optimizer | None, _setting("The optimizer.", "adam")] = None
    moment_bytes: Annotated[Tally | None, _setting("Of the optimizer's moments, for one parameter.")] = None
    offload: Annotated[Offload | None, _setting("State kept off the GPU.", "none")] = None
    offload_device: Annotated[OffloadDevice | None, _setting("Where it is kept.", "cpu")] = None
    offload_fraction: Annotated[Share | None, _setting("Share of the optimizer that is offloaded.", 1)] = None
    offloaded_layers: Annotated[
        Tally | None, _layer_setting("A stage's layers whose activations are offloaded.", 0)
    ] = None

    recompute: Annotated[Recompute | None, _setting("Activation recomputation.")] = None
    recompute_layers: Annotated[
        Count | None, _layer_setting("Layers of each stage that recompute fully, if not all.")
    ] = None
    recompute_modules: Annotated[
        Modules | None, _layer_setting("What `selective` recomputes, as in mlp+moe.", "core_attn")
    ] = None
    lora_rank: Annotated[Count | None, _layer_setting("Rank of LoRA on frozen weights.")] = None
    flash_attention: Annotated[bool | None, _setting("Whether attention is one fused kernel.")] = None
    precision: Annotated[str | None, _work("Of the matmuls: fp32, fp16, bf16, fp8, mxfp8 or nvfp4.")] = None
    compiled: Annotated[bool | None, _setting("Whether torch.compile fuses the elementwise kernels.")] = None
    cuda_graphs: Annotated[bool | None, _setting("Whether launches are replayed from a graph.", False)] = None
    master_weights: Annotated[bool | None, _setting("Whether the optimizer keeps the weights in fp32.", True)] = None
    fp32_gradients: Annotated[bool | None, _setting("Whether gradients are kept and reduced in fp32.")] = None
    reduce_precision: Annotated[WirePrecision | None, _setting("Of gradients on the wire, if another.")] = None
    seq: Annotated[Count | None, _work("Sequence length in tokens.")] = None
    micro_batch: Annotated[Count | None, _work("Sequences per micro-batch.")] = None
    global_batch: Annotated[Count | None, _work("Sequences per step.")] = None
    overlap_dp: Annotated[bool | None, _setting("Whether gradient reductions run beside the backward pass.")] = None
    overlap_gather: Annotated[bool | None, _setting("Whether weight all-gathers run beside compute.")] = None
    overlap_tp: Annotated[bool | None, _setting("Whether tensor-parallel traffic runs beside its matmuls.")] = None
    overlap_ep: Annotated[bool | None, _layer_setting("Whether expert traffic hides behind another pass.", False)] = (
        None
    )
    comms_logger: Annotated[
        bool | None, _setting("Whether DeepSpeed's logger, which blocks each call, is on.", False)
    ] = None

    accumulation_steps: Annotated[Count | None, _recorded("Micro-batches a step, from which the batch follows.")] = None
    step_s: Annotated[Positive | None, _recorded("Measured seconds per step.")] = None
    steps: Annotated[LargeCount | None, _recorded("Steps that the input covers.")] = None
    startup_s: Annotated[Positive | None, _recorded("Seconds from launch to the first step.")] = None
    peak_memory_bytes: Annotated[LargeCount | None, _recorded("Peak memory of one GPU.")] = None
    unmodelled: Annotated[str | None, _recorded("Settings of the run that commtrace does not model.")] = None

    origins: dict[str, Origin] = {}

    def known(self) -> dict[str, Any]:
        values: dict[str, Any] = msgspec.to_builtins(self)  # It leaves out what is at its default, which is None.
        values.pop("origins", None)
        return values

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
        merged = msgspec.structs.replace(self, **other.known(), origins=self.origins | other.origins)
        return merged.with_unmodelled(self)

    def with_unmodelled(self, other: "Facts") -> Self:
        """One source's list of such settings does not outdate another's."""
        if not other.unmodelled:
            return self
        names = {*other.unmodelled.split(", "), *filter(None, (self.unmodelled or "").split(", "))}
        return self.learn(other.origins["unmodelled"], unmodelled=", ".join(sorted(names)))

    def lacks(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is None]


FACT_NAMES = tuple(name for name in Facts.__struct_fields__ if name != "origins")


def facts_of_kind(*kinds: Kind) -> tuple[str, ...]:
    return tuple(name for name in FACT_NAMES if get_args(Facts.__annotations__[name])[1].extra["kind"] in kinds)


SITE_FACTS = ("sites", "site_gbps", "site_km", "across")
HARDWARE_FACTS, MODEL_FACTS = facts_of_kind(Kind.HARDWARE), facts_of_kind(Kind.MODEL)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def describe(values: Mapping[str, object]) -> str:
    """Facts in the form that `--assume` takes."""
    return ", ".join(f"{name}={spell(value)}" for name, value in values.items())


def spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
