"""The argument dump, under one name for each setting whatever the fork or version calls it."""

import re
from collections.abc import Mapping

# Today's name, and then those of Megatron 1, Megatron-DeepSpeed and GPT-NeoX.
_SPELLINGS = {
    "world_size": ("global_num_gpus",),
    "tensor_model_parallel_size": ("model_parallel_size",),
    "pipeline_model_parallel_size": ("pipe_parallel_size",),
    "context_parallel_size": ("ds_sequence_parallel_size",),
    "expert_model_parallel_size": ("moe_expert_parallel_size",),
    "num_layers": ("encoder_num_layers",),
    "num_experts": ("moe_num_experts", "num_experts_switch"),
    "moe_router_topk": ("topk", "moe_top_k"),
    "moe_layer_freq": ("expert_interval",),
    "num_key_value_heads": ("num_kv_heads",),
    "micro_batch_size": ("train_micro_batch_size_per_gpu", "batch_size"),
    "global_batch_size": ("train_batch_size",),
    "untie_embeddings_and_output_weights": ("no_weight_tying",),
    "params_dtype": ("precision",),
    "accumulate_allreduce_grads_in_fp32": ("fp32_allreduce",),
    "use_megatron_fsdp": ("use_custom_fsdp",),
    "optimizer_cpu_offload": ("cpu_optimizer",),
    "hybrid_layer_pattern": ("hybrid_override_pattern",),
}
_OTHERS = """
    DDP_impl activation attention_backend attention_config barrier_with_L1_time checkpoint_activations cp_comm_type
    checkpoint_in_cpu distribute_checkpointed_activations distribute_saved_activations partition_activations
    data_parallel_sharding_strategy ddp_bucket_size decoder_first_pipeline_num_layers decoder_last_pipeline_num_layers
    decoder_num_layers deepspeed distributed_backend enable_expert_tensor_parallelism
    expert_tensor_parallel_size ffn_hidden_size fp8 fp8_e4m3 fp8_hybrid group_query_attention gtp_weight_remat_size
    hidden_size intermediate_size kv_channels log_interval make_vocab_size_divisible_by mlp_type moe_ffn_hidden_size
    moe_shared_expert_intermediate_size moe_token_dispatcher_type mtp_num_layers multi_latent_attention
    num_attention_heads num_distributed_optimizer_instances num_query_groups overlap_grad_reduce
    overlap_param_gather padded_vocab_size pipeline_model_parallel_layout quick_geglu recompute_granularity
    recompute_method recompute_num_layers remote_device scatter_gather_tensors_in_pipeline seq_length sequence_parallel
    swiglu tp_comm_overlap transformer_impl use_distributed_optimizer use_flash_attn use_flash_attn_builder
    use_flash_attn_triton use_flash_attn_v1 use_flash_attn_v2 use_torch_fsdp2 use_tp_pp_dp_mapping
    virtual_pipeline_model_parallel_size vocab_size zero_optimization zero_reduce_bucket_size zero_stage
"""
NAMES = frozenset((*_SPELLINGS, *(old for olds in _SPELLINGS.values() for old in olds), *_OTHERS.split()))

# 4096, 1.0, or [8] where Megatron-DeepSpeed allows a value for each layer
_WHOLE = re.compile(r"\[?([0-9]{1,15})(?:\.0)?[\],]?(?: .*)?")


class Arguments:
    """Values are what Python's `str` made of them. They stay text until asked for, and are never evaluated."""

    def __init__(self, printed: Mapping[str, str]) -> None:
        self._printed = printed

    def __bool__(self) -> bool:
        return bool(self._printed)

    def has(self, name: str) -> bool:
        """Whether the dump lists this very spelling, even as None."""
        return name in self._printed

    def text(self, name: str) -> str | None:
        assert name in NAMES, name
        values = (self._printed.get(spelling) for spelling in (name, *_SPELLINGS.get(name, ())))
        return next((value for value in values if value not in (None, "", "None")), None)

    def count(self, name: str) -> int | None:
        match = _WHOLE.fullmatch(self.text(name) or "")
        return int(match[1]) if match else None

    def on(self, *names: str) -> bool:
        return any(self.text(name) == "True" for name in names)

    @property
    def is_neox(self) -> bool:
        return self.has("global_num_gpus") or self.has("pipe_parallel_size")

    @property
    def uses_deepspeed(self) -> bool:
        """If so, DeepSpeed reduces the gradients by its own config, whatever Megatron's flags say."""
        return self.is_neox or self.on("deepspeed")
