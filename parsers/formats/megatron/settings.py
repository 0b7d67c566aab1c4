"""Run facts from the argument dump."""

import re

from commtrace.parsers.dtypes import element_bytes, precision_of
from commtrace.parsers.formats.megatron.arguments import Arguments, Values
from commtrace.parsers.formats.megatron.model import chunk_layers, implied_model_values, model_values
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log
from commtrace.training.adapters.recompute import MODULES

_FSDP_STAGES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_FLASH_FLAGS = ("", "_v1", "_v2", "_triton", "_builder")
# Megatron Core's default bucket holds max(40 million, 1 million x the group's size) elements.
_BUCKET_ELEMENTS, _BUCKET_ELEMENTS_PER_RANK = 40_000_000, 1_000_000


def stated_facts(arguments: Arguments) -> Facts:
    """What the dump says outright. A size or a flag that it lacks stays unknown."""
    engine = _deepspeed_settings(arguments) if arguments.uses_deepspeed else _megatron_settings(arguments)
    values = model_values(arguments) | _routing(arguments) | _layout(arguments) | _execution(arguments) | engine
    return facts_from_log(Origin.MEASURED, **values)


def implied_facts(arguments: Arguments, facts: Facts) -> Facts:
    """What follows from a whole dump. A feature whose flag it lacks did not exist in that version."""
    gated = bool(facts.gated_mlp)
    values = {
        **dict.fromkeys(("pp", "vpp", "cp", "ep"), 1),
        **dict.fromkeys(("gated_mlp", "sequence_parallel", "overlap_tp"), False),
        **implied_model_values(arguments),
        "tied_embeddings": None if arguments.is_config else True,
        "kv_heads": facts.heads,
        "ffn": 4 * facts.hidden if facts.hidden and not gated else None,
        "vocab": padded_vocab(arguments, facts),
        "flash_attention": _fuses_attention(arguments) and facts.precision != "fp32",
        "scatter_gather": _scatters_between_stages(arguments) if (facts.pp or 1) > 1 else None,
    }
    if arguments.uses_deepspeed:
        # Megatron-DeepSpeed's flags are only meant to repeat DeepSpeed's config, which has the last word.
        values["zero"] = arguments.count("zero_stage")
        values["bucket_bytes"] = (arguments.count("zero_reduce_bucket_size") or 0) * gradient_bytes(facts)
    else:
        if not arguments.is_config:  # The frameworks that print one have defaults of their own.
            values |= {"zero": 0, "overlap_dp": arguments.text("DDP_impl") == "torch", "overlap_gather": False}
        if facts.overlap_dp:
            default = max(_BUCKET_ELEMENTS, _BUCKET_ELEMENTS_PER_RANK * _replicas(arguments))
            values["bucket_bytes"] = (arguments.count("ddp_bucket_size") or default) * gradient_bytes(facts)
    return facts_from_log(Origin.DERIVED, **values)


def gradient_bytes(facts: Facts) -> int:
    return 4 if facts.fp32_gradients or facts.precision == "fp32" else 2


def _routing(arguments: Arguments) -> Values:
    if (arguments.count("num_experts") or 1) == 1:
        return {}
    dispatcher = (arguments.text("moe_token_dispatcher_type") or "").removesuffix("_seq")
    if dispatcher == "flex":
        dispatcher = "hybridep" if arguments.text("moe_flex_dispatcher_backend") == "hybridep" else "deepep"
    capacity = (
        arguments.text("moe_expert_capacity_factor") if arguments.on("moe_pad_expert_input_to_capacity") else None
    )
    if arguments.uses_deepspeed and arguments.on("moe_token_dropping"):  # DeepSpeed's layer always pads.
        capacity = arguments.text("moe_train_capacity_factor")
    whole_experts = arguments.flag("enable_expert_tensor_parallelism") is False
    return {
        "etp": 1 if whole_experts else arguments.count("expert_tensor_parallel_size"),
        "token_dispatcher": dispatcher,
        "capacity_factor": capacity,
        "balanced_routing": arguments.flag("moe_router_force_load_balancing"),
        "overlap_ep": arguments.flag("overlap_moe_expert_parallel_comm"),
    }


def _layout(arguments: Arguments) -> Values:
    pp, swapped = arguments.count("pipeline_model_parallel_size"), arguments.flag("use_tp_pp_dp_mapping")
    return {
        "gpus": arguments.count("global_num_gpus") or arguments.count("world_size"),
        "tp": arguments.count("tensor_model_parallel_size"),
        "pp": 1 if pp == 0 else pp,  # GPT-NeoX: no pipeline engine.
        "vpp": arguments.count("virtual_pipeline_model_parallel_size"),
        "chunk_layers": chunk_layers(arguments),
        "pipeline_schedule": "zb-1p" if arguments.on("enable_zbh1_pipeline") else None,
        "cp": arguments.count("context_parallel_size"),
        "cp_comm": _cp_comm(arguments),
        "ep": arguments.count("expert_model_parallel_size"),
        "rank_order": None if swapped is None else "tp-cp-ep-pp-dp" if swapped else "tp-cp-ep-dp-pp",
        "sequence_parallel": arguments.flag("sequence_parallel"),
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


def _precision(arguments: Arguments) -> str | None:
    if arguments.text("fp4") not in (None, "False"):
        return "nvfp4"
    if arguments.on("fp8_e4m3", "fp8_hybrid") or arguments.text("fp8") not in (None, "False"):
        return "mxfp8" if (arguments.text("fp8_recipe") or "").endswith("mxfp8") else "fp8"
    return precision_of(arguments.text("params_dtype"))


def _execution(arguments: Arguments) -> Values:
    flags = [f"use_flash_attn{suffix}" for suffix in _FLASH_FLAGS]
    return (
        _recomputation(arguments)
        | _optimizer(arguments)
        | {
            "precision": _precision(arguments),
            "quantized_weights": arguments.on("fp8_param_gather", "fp4_param_gather", "fp4_param") or None,
            "offloaded_layers": arguments.count("cpu_offloading_num_layers") or None,
            "flash_attention": arguments.on(*flags) or "'flash'" in (arguments.text("attention_config") or "") or None,
            "overlap_tp": arguments.flag("tp_comm_overlap"),
            "cuda_graphs": _replays_graphs(arguments) or None,
            # PyTorch calls RCCL "nccl" too, so only gloo is certain.
            "backend": "gloo" if arguments.text("distributed_backend") == "gloo" else None,
        }
    )


def _replays_graphs(arguments: Arguments) -> bool:
    flagged = arguments.on("enable_cuda_graph", "external_cuda_graph")
    return flagged or arguments.text("cuda_graph_impl") not in (None, "none")


def optimizer_name(arguments: Arguments) -> str | None:
    """GPT-NeoX prints the optimizer's whole config."""
    name = None if arguments.is_neox else arguments.text("optimizer")
    return "muon" if name and "muon" in name else name and name.removesuffix("w")


def _optimizer(arguments: Arguments) -> Values:
    moments = [
        element_bytes(precision_of(arguments.text(name)) or "") for name in ("exp_avg_dtype", "exp_avg_sq_dtype")
    ]
    is_narrow = arguments.on("use_precision_aware_optimizer") and optimizer_name(arguments) in (None, "adam")
    return {
        "optimizer": optimizer_name(arguments),
        "moment_bytes": sum(size or 1 for size in moments) if is_narrow and arguments.text("exp_avg_dtype") else None,
    }


def recomputed_modules(arguments: Arguments) -> list[str]:
    modules = re.findall(r"\w+", arguments.text("recompute_modules") or "")
    return [*modules, "moe"] if arguments.on("moe_layer_recompute") and "moe" not in modules else modules


def _recomputation(arguments: Arguments) -> Values:
    if not (arguments.has("checkpoint_activations") or arguments.has("recompute_granularity")):
        return {}
    kind = "full" if arguments.on("checkpoint_activations") else arguments.text("recompute_granularity") or "none"
    if kind == "selective":
        known = [module for module in recomputed_modules(arguments) if module in MODULES]
        return {"recompute": kind, "recompute_modules": known or "core_attn"}
    if kind != "full" or arguments.text("recompute_method") != "block":
        return {"recompute": kind}
    chunks = arguments.count("virtual_pipeline_model_parallel_size") or 1
    return {"recompute": kind, "recompute_layers": (arguments.count("recompute_num_layers") or 0) * chunks}


def _megatron_settings(arguments: Arguments) -> Values:
    sharded = arguments.flag("use_distributed_optimizer")
    zero = None if sharded is None else int(sharded)
    if arguments.on("use_megatron_fsdp"):
        zero = _FSDP_STAGES.get(arguments.text("data_parallel_sharding_strategy") or "")
    values: Values = {
        "zero": zero,
        "fp32_gradients": arguments.flag("accumulate_allreduce_grads_in_fp32"),
        "overlap_dp": arguments.flag("overlap_grad_reduce"),
        "overlap_gather": arguments.flag("overlap_param_gather"),
        "buckets": arguments.count("ddp_num_buckets"),
    }
    if arguments.on("optimizer_cpu_offload"):
        values |= {"offload": "optimizer", "offload_fraction": arguments.text("optimizer_offload_fraction")}
    if (instances := arguments.count("num_distributed_optimizer_instances") or 1) > 1:
        values["shard_size"] = _replicas(arguments) // instances
    if arguments.on("use_megatron_fsdp") and (zero or 0) >= 2:  # It switches these on after the dump.
        values |= {"overlap_dp": True, "overlap_gather": zero == 3 or values["overlap_gather"]}
        dtypes = map(
            arguments.text, ("megatron_fsdp_grad_comm_dtype", "megatron_fsdp_main_grads_dtype", "params_dtype")
        )
        values["reduce_precision"] = precision_of(next(filter(None, dtypes), None))
    if arguments.on("use_torch_fsdp2"):  # PyTorch prefetches and reduces by itself, whatever Megatron's flags say.
        values |= {"zero": 3, "overlap_dp": True, "overlap_gather": True, "kept_gathered": "none"}
        values |= {"reshard": arguments.flag("torch_fsdp2_reshard_after_forward")}
        values |= {"reduce_precision": precision_of(arguments.text("params_dtype"))}
    return values


def _replicas(arguments: Arguments) -> int:
    tp, pp = (arguments.count(f"{axis}_model_parallel_size") or 1 for axis in ("tensor", "pipeline"))
    return (arguments.count("world_size") or 0) // (tp * pp)


def _deepspeed_settings(arguments: Arguments) -> Values:
    offload = "optimizer" if arguments.on("optimizer_cpu_offload") else None
    if not arguments.is_neox:
        device = arguments.text("remote_device")
        if device in ("cpu", "nvme") and arguments.count("zero_stage") == 3:
            return {"offload": "all", "offload_device": device}
        return {"offload": offload}
    config, stage = arguments.text("zero_optimization") or "", arguments.count("zero_stage")
    if re.search(r"'cpu_offload': True|'offload_optimizer': \{[^}]*'(cpu|nvme)'", config):
        offload = "optimizer"
    return {
        "zero": stage,
        "fp32_gradients": arguments.flag("accumulate_allreduce_grads_in_fp32"),
        # Up to stage 1, DeepSpeed reduces after the last backward pass.
        "overlap_dp": "'overlap_comm': True" in config if stage == 2 else None,
        "offload": "all" if stage == 3 and re.search(r"'offload_param': \{[^}]*'(cpu|nvme)'", config) else offload,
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


def padded_vocab(arguments: Arguments, facts: Facts) -> int | None:
    vocab, multiple = arguments.count("vocab_size"), (arguments.count("make_vocab_size_divisible_by") or 1)
    multiple *= facts.tp or 1
    return vocab and -(-vocab // multiple) * multiple
