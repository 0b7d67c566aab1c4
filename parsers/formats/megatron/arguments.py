"""The argument dump, under one name for each setting whatever the fork or version calls it."""

import re
from collections.abc import Mapping
from typing import Any

Values = dict[str, Any]  # Of facts, by their names.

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
    "position_embedding_type": ("pos_emb",),
    "add_bias_linear": ("use_bias_in_attn_linear",),
    "moe_router_group_topk": ("moe_router_topk_limited_devices",),
    "hybrid_layer_pattern": ("hybrid_override_pattern",),
}
_OTHERS = """
    account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split activation add_position_embedding
    add_qkv_bias attention_backend attention_config attention_output_gate barrier_with_L1_time checkpoint_activations
    checkpoint_in_cpu cp_comm_type cpu_offloading_num_layers data_parallel_sharding_strategy ddp_bucket_size DDP_impl
    ddp_num_buckets decoder_first_pipeline_num_layers decoder_last_pipeline_num_layers decoder_num_layers deepspeed
    cuda_graph_impl distribute_checkpointed_activations distribute_saved_activations distributed_backend
    enable_cuda_graph external_cuda_graph
    enable_expert_tensor_parallelism enable_zbh1_pipeline exp_avg_dtype exp_avg_sq_dtype experimental_attention_variant
    expert_tensor_parallel_size ffn_hidden_size fp4 fp4_param fp4_param_gather fp8 fp8_e4m3 fp8_hybrid fp8_param_gather
    fp8_recipe gated_linear_unit glu_activation group_query_attention heterogeneous_layers_config_encoded_json
    hidden_size intermediate_size is_hybrid_model kv_channels kv_lora_rank linear_attention_freq linear_key_head_dim
    linear_num_key_heads linear_num_value_heads linear_value_head_dim log_interval make_vocab_size_divisible_by
    mamba_head_dim mamba_num_groups mamba_num_heads mamba_state_dim max_position_embeddings
    megatron_fsdp_grad_comm_dtype megatron_fsdp_main_grads_dtype mlp_type moe_expert_capacity_factor moe_ffn_hidden_size
    moe_flex_dispatcher_backend moe_latent_size moe_layer_recompute moe_pad_expert_input_to_capacity
    moe_router_force_load_balancing moe_shared_expert_intermediate_size moe_token_dispatcher_type moe_token_dropping
    moe_train_capacity_factor mtp_num_layers multi_latent_attention num_attention_heads
    num_distributed_optimizer_instances num_query_groups optimizer optimizer_offload_fraction overlap_grad_reduce
    overlap_moe_expert_parallel_comm overlap_param_gather padded_vocab_size partition_activations
    pipeline_model_parallel_layout q_lora_rank qk_head_dim qk_pos_emb_head_dim quick_geglu recompute_granularity
    recompute_method recompute_modules recompute_num_layers remote_device scatter_gather_tensors_in_pipeline seq_length
    sequence_parallel standalone_embedding_stage swiglu torch_fsdp2_reshard_after_forward tp_comm_overlap
    transformer_impl use_distributed_optimizer use_flash_attn use_flash_attn_builder use_flash_attn_triton
    use_flash_attn_v1 use_flash_attn_v2 use_precision_aware_optimizer use_rotary_position_embeddings use_torch_fsdp2
    use_tp_pp_dp_mapping v_head_dim virtual_pipeline_model_parallel_size vocab_size window_attn_skip_freq window_size
    zero_optimization zero_reduce_bucket_size zero_stage
"""
NAMES = frozenset((*_SPELLINGS, *(old for olds in _SPELLINGS.values() for old in olds), *_OTHERS.split()))

# 4096, 1.0, or [8] where Megatron-DeepSpeed allows a value for each layer
_WHOLE = re.compile(r"\[?([0-9]{1,15})(?:\.0)?[\],]?(?: .*)?")


class Arguments:
    """Values are what Python's `str` made of them. They stay text until asked for, and are never evaluated."""

    def __init__(self, printed: Mapping[str, str], is_config: bool = False) -> None:
        self._printed = printed
        self.is_config = is_config  # A framework's, which leaves out what is off or at its default.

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

    def counts(self, name: str) -> list[int]:
        """One number, or a list or tuple of them."""
        return list(map(int, re.findall(r"-?[0-9]{1,15}", self.text(name) or "")))

    def flag(self, *names: str) -> bool | None:
        return self.on(*names) if any(self.text(name) in ("True", "False") for name in names) else None

    def on(self, *names: str) -> bool:
        return any(self.text(name) == "True" for name in names)

    @property
    def is_neox(self) -> bool:
        return self.has("global_num_gpus") or self.has("pipe_parallel_size")

    @property
    def uses_deepspeed(self) -> bool:
        """If so, DeepSpeed reduces the gradients by its own config, whatever Megatron's flags say."""
        return self.is_neox or self.on("deepspeed")
