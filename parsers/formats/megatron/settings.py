"""Run facts from the argument dump."""

import re
from typing import Any

from commtrace.parsers.dtypes import precision_of
from commtrace.parsers.formats.megatron.arguments import Arguments
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log

Values = dict[str, Any]

_FSDP_STAGES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_FLASH_FLAGS = ("", "_v1", "_v2", "_triton", "_builder")
# Megatron Core's default bucket holds max(40 million, 1 million x the group's size) elements.
_BUCKET_ELEMENTS, _BUCKET_ELEMENTS_PER_RANK = 40_000_000, 1_000_000


def stated_facts(arguments: Arguments) -> Facts:
    """What the dump says outright. A size or a flag that it lacks stays unknown."""
    engine = _deepspeed_settings(arguments) if arguments.uses_deepspeed else _megatron_settings(arguments)
    values = _model(arguments) | _experts(arguments) | _layout(arguments) | _execution(arguments) | engine
    return facts_from_log(Origin.MEASURED, **values)


def implied_facts(arguments: Arguments, facts: Facts) -> Facts:
    """What follows from a whole dump. A feature whose flag it lacks did not exist in that version."""
    gated = bool(facts.gated_mlp)
    values = {
        **dict.fromkeys(("pp", "vpp", "cp", "ep"), 1),
        **dict.fromkeys(("gated_mlp", "sequence_parallel", "overlap_tp"), False),
        "tied_embeddings": True,
        "kv_heads": facts.heads,
        "ffn": 4 * facts.hidden if facts.hidden and not gated else None,
        "vocab": _padded_vocab(arguments, facts),
        "flash_attention": _fuses_attention(arguments) and facts.precision != "fp32",
        "scatter_gather": _scatters_between_stages(arguments) if (facts.pp or 1) > 1 else None,
    }
    if arguments.uses_deepspeed:
        # Megatron-DeepSpeed's flags are only meant to repeat DeepSpeed's config, which has the last word.
        values["zero"] = arguments.count("zero_stage")
        values["bucket_bytes"] = (arguments.count("zero_reduce_bucket_size") or 0) * gradient_bytes(facts)
    else:
        values |= {"zero": 0, "overlap_dp": arguments.text("DDP_impl") == "torch", "overlap_gather": False}
        if facts.overlap_dp:
            sharing = (facts.gpus or 1) // ((facts.tp or 1) * (facts.pp or 1))
            default = max(_BUCKET_ELEMENTS, _BUCKET_ELEMENTS_PER_RANK * sharing)
            values["bucket_bytes"] = (arguments.count("ddp_bucket_size") or default) * gradient_bytes(facts)
    return facts_from_log(Origin.DERIVED, **values)


def gradient_bytes(facts: Facts) -> int:
    return 4 if facts.fp32_gradients or facts.precision == "fp32" else 2


def _flag(arguments: Arguments, *names: str) -> bool | None:
    return arguments.on(*names) if any(arguments.text(name) in ("True", "False") for name in names) else None


def _model(arguments: Arguments) -> Values:
    untied = _flag(arguments, "untie_embeddings_and_output_weights")
    grouped = arguments.on("group_query_attention")
    values = {
        "layers": arguments.count("num_layers"),
        "hidden": arguments.count("hidden_size"),
        "heads": arguments.count("num_attention_heads"),
        "kv_heads": arguments.count("num_query_groups" if grouped else "num_key_value_heads"),
        "head_dim": arguments.count("kv_channels"),
        "ffn": arguments.count("ffn_hidden_size"),
        "gated_mlp": _flag(arguments, "swiglu", "quick_geglu"),
        "vocab": arguments.count("padded_vocab_size"),
        "tied_embeddings": None if untied is None else not untied,
        "seq": arguments.count("seq_length"),
    }
    if not arguments.is_neox:
        return values
    # GPT-NeoX rescales intermediate_size for a gated activation, differently from one version to the next.
    rescaled = (arguments.text("activation") or "").endswith(("glu", "bilinear"))
    ffn = None if rescaled else arguments.count("intermediate_size")
    return values | {"gated_mlp": rescaled or arguments.text("mlp_type") == "llama", "ffn": ffn}


def _experts(arguments: Arguments) -> Values:
    if (experts := arguments.count("num_experts") or 1) == 1:
        return {}
    whole_experts = _flag(arguments, "enable_expert_tensor_parallelism") is False
    return {
        "experts": experts,
        "top_k": arguments.count("moe_router_topk"),
        "ffn": arguments.count("moe_ffn_hidden_size") or arguments.count("ffn_hidden_size"),
        "etp": 1 if whole_experts else arguments.count("expert_tensor_parallel_size"),
        "token_dispatcher": (arguments.text("moe_token_dispatcher_type") or "").removesuffix("_seq"),
    }


def _layout(arguments: Arguments) -> Values:
    pp, swapped = arguments.count("pipeline_model_parallel_size"), _flag(arguments, "use_tp_pp_dp_mapping")
    return {
        "gpus": arguments.count("global_num_gpus") or arguments.count("world_size"),
        "tp": arguments.count("tensor_model_parallel_size"),
        "pp": 1 if pp == 0 else pp,  # GPT-NeoX: no pipeline engine.
        "vpp": arguments.count("virtual_pipeline_model_parallel_size"),
        "cp": arguments.count("context_parallel_size"),
        "cp_comm": _cp_comm(arguments),
        "ep": arguments.count("expert_model_parallel_size"),
        "rank_order": None if swapped is None else "tp-cp-ep-pp-dp" if swapped else "tp-cp-ep-dp-pp",
        "sequence_parallel": _flag(arguments, "sequence_parallel"),
        "micro_batch": arguments.count("micro_batch_size"),
        "global_batch": arguments.count("global_batch_size"),
    }


def _cp_comm(arguments: Arguments) -> str | None:
    """One value, or a list with one for each layer. DeepSpeed's sequence parallelism is Ulysses' all-to-all."""
    if (arguments.count("context_parallel_size") or 1) == 1:
        return None
    if arguments.has("ds_sequence_parallel_size"):
        return "a2a"
    kinds = set(re.findall(r"[\w+]+", (arguments.text("cp_comm_type") or "").replace("allgather", "all_gather")))
    return kinds.pop() if len(kinds) == 1 else None


def _execution(arguments: Arguments) -> Values:
    fp8 = arguments.on("fp8_e4m3", "fp8_hybrid") or arguments.text("fp8") not in (None, "False")
    flags = [f"use_flash_attn{suffix}" for suffix in _FLASH_FLAGS]
    return _recomputation(arguments) | {
        "precision": "fp8" if fp8 else precision_of(arguments.text("params_dtype")),
        "flash_attention": arguments.on(*flags) or "'flash'" in (arguments.text("attention_config") or "") or None,
        "overlap_tp": _flag(arguments, "tp_comm_overlap"),
        # PyTorch calls RCCL "nccl" too, so only gloo is certain.
        "backend": "gloo" if arguments.text("distributed_backend") == "gloo" else None,
    }


def _recomputation(arguments: Arguments) -> Values:
    if not (arguments.has("checkpoint_activations") or arguments.has("recompute_granularity")):
        return {}
    kind = "full" if arguments.on("checkpoint_activations") else arguments.text("recompute_granularity") or "none"
    if kind != "full" or arguments.text("recompute_method") != "block":
        return {"recompute": kind}
    chunks = arguments.count("virtual_pipeline_model_parallel_size") or 1
    return {"recompute": kind, "recompute_layers": (arguments.count("recompute_num_layers") or 0) * chunks}


def _megatron_settings(arguments: Arguments) -> Values:
    sharded = _flag(arguments, "use_distributed_optimizer")
    zero = None if sharded is None else int(sharded)
    if arguments.on("use_megatron_fsdp"):
        zero = _FSDP_STAGES.get(arguments.text("data_parallel_sharding_strategy") or "")
    values = {
        "zero": zero,
        "fp32_gradients": _flag(arguments, "accumulate_allreduce_grads_in_fp32"),
        "overlap_dp": _flag(arguments, "overlap_grad_reduce"),
        "overlap_gather": _flag(arguments, "overlap_param_gather"),
        "offload": "optimizer" if arguments.on("optimizer_cpu_offload") else None,
    }
    if arguments.on("use_torch_fsdp2"):  # PyTorch prefetches by itself, and Megatron's flags stay off.
        values |= {"zero": 3, "overlap_dp": True, "overlap_gather": True}
    return values


def _deepspeed_settings(arguments: Arguments) -> Values:
    offload = "optimizer" if arguments.on("optimizer_cpu_offload") else None
    if not arguments.is_neox:
        return {"offload": "all" if arguments.text("remote_device") in ("cpu", "nvme") else offload}
    config, stage = arguments.text("zero_optimization") or "", arguments.count("zero_stage")
    if re.search(r"'cpu_offload': True|'offload_optimizer': \{[^}]*'(cpu|nvme)'", config):
        offload = "optimizer"
    return {
        "zero": stage,
        "fp32_gradients": _flag(arguments, "accumulate_allreduce_grads_in_fp32"),
        # Up to stage 1, DeepSpeed reduces after the last backward pass.
        "overlap_dp": "'overlap_comm': True" in config if stage == 2 else None,
        "offload": "all" if re.search(r"'offload_param': \{[^}]*'(cpu|nvme)'", config) else offload,
    }


def _fuses_attention(arguments: Arguments) -> bool:
    """Transformer Engine picks FlashAttention or cuDNN by itself, whatever --use-flash-attn says."""
    backend = (arguments.text("attention_backend") or "").removeprefix("AttnBackend.")
    return arguments.text("transformer_impl") == "transformer_engine" and backend not in ("unfused", "local")


def _scatters_between_stages(arguments: Arguments) -> bool:
    """DeepSpeed's pipeline engine always does. Megatron ignores its flag from 23.04, the release that added SwiGLU."""
    return arguments.uses_deepspeed or (
        arguments.on("scatter_gather_tensors_in_pipeline") and not arguments.has("swiglu")
    )


def _padded_vocab(arguments: Arguments, facts: Facts) -> int | None:
    vocab, multiple = arguments.count("vocab_size"), (arguments.count("make_vocab_size_divisible_by") or 1)
    multiple *= facts.tp or 1
    return vocab and -(-vocab // multiple) * multiple


def unmodelled(arguments: Arguments) -> list[str]:
    """The run's features that a plain decoder with equal layers and stages does not have."""
    has_experts = (arguments.count("num_experts") or 1) > 1
    uneven = ("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers", "pipeline_model_parallel_layout")
    features = {
        "multi-latent attention": arguments.on("multi_latent_attention"),
        "multi-token prediction": arguments.count("mtp_num_layers"),
        "Mamba or other hybrid layers": arguments.text("hybrid_layer_pattern"),
        "an encoder and a decoder": arguments.count("decoder_num_layers"),
        "shared experts": has_experts and arguments.count("moe_shared_expert_intermediate_size"),
        "dense layers between MoE layers": has_experts and arguments.text("moe_layer_freq") not in (None, "1"),
        "a custom split of layers over stages": any(map(arguments.text, uneven)),
        "hierarchical context parallelism": "+" in (arguments.text("cp_comm_type") or ""),
        "several optimizer instances": (arguments.count("num_distributed_optimizer_instances") or 1) > 1,
        "a weight rematerialisation axis": (arguments.count("gtp_weight_remat_size") or 1) > 1,
    }
    return [feature for feature, used in features.items() if used]
