"""Writes the synthetic Megatron logs in this folder: python sample_logs/megatron/write_samples.py

The lines have the shapes that each version prints. The times are made up: FLOPs at a typical achieved rate, bytes at
a typical bus bandwidth, and a little seeded noise. They are no measurement of any hardware.
"""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

LABEL = "SYNTHETIC LOG: written by write_samples.py; no GPU ran this job."
START = datetime(2025, 3, 3, 9, 0)

CORE = {
    "accumulate_allreduce_grads_in_fp32": True,
    "attention_backend": "AttnBackend.auto",
    "barrier_with_L1_time": True,
    "bf16": True,
    "context_parallel_size": 1,
    "cp_comm_type": ["p2p"],
    "ddp_bucket_size": None,
    "distributed_backend": "nccl",
    "expert_model_parallel_size": 1,
    "fp8": None,
    "group_query_attention": True,
    "kv_channels": 128,
    "log_interval": 5,
    "micro_batch_size": 1,
    "moe_router_topk": 2,
    "moe_token_dispatcher_type": "alltoall",
    "normalization": "RMSNorm",
    "num_experts": None,
    "num_layers_per_virtual_pipeline_stage": None,
    "num_query_groups": 8,
    "overlap_grad_reduce": False,
    "overlap_param_gather": False,
    "params_dtype": "torch.bfloat16",
    "position_embedding_type": "rope",
    "rampup_batch_size": None,
    "recompute_granularity": None,
    "scatter_gather_tensors_in_pipeline": True,
    "sequence_parallel": True,
    "swiglu": True,
    "timing_log_level": 2,
    "timing_log_option": "minmax",
    "tp_comm_overlap": False,
    "transformer_impl": "transformer_engine",
    "untie_embeddings_and_output_weights": True,
    "use_distributed_optimizer": True,
    "use_flash_attn": False,
    "use_tp_pp_dp_mapping": False,
    "virtual_pipeline_model_parallel_size": None,
}
LLAMA_70B = CORE | {
    "world_size": 256,
    "tensor_model_parallel_size": 8,
    "pipeline_model_parallel_size": 4,
    "virtual_pipeline_model_parallel_size": 5,
    "num_layers_per_virtual_pipeline_stage": 4,
    "num_layers": 80,
    "hidden_size": 8192,
    "ffn_hidden_size": 28672,
    "num_attention_heads": 64,
    "seq_length": 8192,
    "global_batch_size": 256,
    "vocab_size": 128256,
}
MIXTRAL = CORE | {
    "world_size": 64,
    "tensor_model_parallel_size": 2,
    "pipeline_model_parallel_size": 4,
    "expert_model_parallel_size": 8,
    "expert_tensor_parallel_size": 1,
    "num_experts": 8,
    "num_layers": 32,
    "hidden_size": 4096,
    "ffn_hidden_size": 14336,
    "num_attention_heads": 32,
    "seq_length": 4096,
    "global_batch_size": 256,
    "vocab_size": 32000,
    "overlap_grad_reduce": True,
    "overlap_param_gather": True,
    "timing_log_level": 0,
}
GPT_18B = {
    "DDP_impl": "local",
    "accumulate_allreduce_grads_in_fp32": False,
    "checkpoint_activations": True,
    "distributed_backend": "nccl",
    "ffn_hidden_size": 24576,
    "fp16": True,
    "global_batch_size": 512,
    "hidden_size": 6144,
    "kv_channels": 128,
    "log_interval": 5,
    "micro_batch_size": 4,
    "num_attention_heads": 48,
    "num_layers": 40,
    "params_dtype": "torch.float16",
    "pipeline_model_parallel_size": 2,
    "scatter_gather_tensors_in_pipeline": True,
    "seq_length": 2048,
    "tensor_model_parallel_size": 4,
    "virtual_pipeline_model_parallel_size": None,
    "vocab_size": 50257,
    "world_size": 64,
}


def stage_params(run: dict[str, Any], vocab: int) -> list[int]:
    hidden, tp, pp = run["hidden_size"], run["tensor_model_parallel_size"], run["pipeline_model_parallel_size"]
    kv_width = 2 * run.get("num_query_groups", run["num_attention_heads"]) * run["kv_channels"]
    mlp = (3 if run.get("swiglu") else 2) * hidden * run["ffn_hidden_size"]
    local_mlp = mlp * run["num_experts"] // run["expert_model_parallel_size"] if run.get("num_experts") else mlp // tp
    layer = hidden * (2 * hidden + kv_width) // tp + local_mlp + 2 * hidden
    return [run["num_layers"] // pp * layer + (stage in (0, pp - 1)) * vocab * hidden // tp for stage in range(pp)]


def start_up(run: dict[str, Any]) -> Iterator[str]:
    gpus, tp, pp = run["world_size"], run["tensor_model_parallel_size"], run["pipeline_model_parallel_size"]
    data = f"data-parallel size: {gpus // tp // pp}, context-parallel size: 1"
    if "DDP_impl" in run:
        data = f"data-parallel-size: {gpus // tp // pp}"
    yield f"+ torchrun --nproc_per_node 8 --nnodes {gpus // 8} pretrain_gpt.py"
    yield f"using world size: {gpus}, {data}, tensor-model-parallel size: {tp}, pipeline-model-parallel size: {pp} "
    yield "------------------------ arguments ------------------------"
    yield from (f"  {name} {'.' * (48 - len(name))} {run[name]}" for name in sorted(run, key=str.lower))
    yield "-------------------- end of arguments ---------------------"
    padding = -run["vocab_size"] % (128 * tp)
    vocab = run["vocab_size"] + padding
    yield f" > padded vocab (size: {run['vocab_size']}) with {padding} dummy tokens (new size: {vocab})"
    yield "time to initialize megatron (seconds): 61.250"
    yield f"[after megatron is initialized] datetime: {START} "
    yield "building GPT model ..."
    for stage, params in enumerate(stage_params(run, vocab)):
        for rank in range(tp):
            yield f" > number of parameters on (tensor, pipeline) model parallel rank ({rank}, {stage}): {params}"
    yield f"[after dataloaders are built] datetime: {START + timedelta(seconds=47)} "
    yield f"[before the start of training step] datetime: {START + timedelta(seconds=48)} "


def training(run: dict[str, Any], step_ms: float, peak_mb: float, timers_ms: dict[str, Any]) -> Iterator[str]:
    """`timers_ms` holds a (min, max) pair for each timer, or the last rank's one figure for the old layout."""
    noise, now, interval = random.Random(0), START + timedelta(seconds=48), run["log_interval"]
    old, batch = "DDP_impl" in run, run["global_batch_size"]
    for step in range(interval, 21 * interval, interval):
        slowdown = noise.gauss(1, 0.003) * (1.2 if step == interval else 1)
        now += timedelta(seconds=round(step_ms * slowdown * interval / 1e3))
        yield (
            f"{'' if old else f' [{now}]'} iteration {step:8d}/{100:8d} | consumed samples: {step * batch:12d} | "
            f"elapsed time per iteration (ms): {step_ms * slowdown:.1f} | learning rate: {step * 1.5e-7:.6E} | "
            f"global batch size: {batch:5d} | lm loss: {7 + 5 * 0.97**step:.6E} | loss scale: 1.0 | "
            "number of skipped iterations:   0 | number of nan iterations:   0 |"
        )
        if old:
            yield "time (ms)" + "".join(f" | {name}: {ms * slowdown:.2f}" for name, ms in timers_ms.items())
        elif timers_ms:
            yield "(min, max) time across ranks (ms):"
            for name, (least, most) in timers_ms.items():
                yield f"    {(name + ' ').ljust(48, '.')}: ({least * slowdown:.2f}, {most * slowdown:.2f})"
        if step == interval:
            yield (
                f"[Rank 0] (after {step} iterations) memory (MB) | allocated: {peak_mb * 0.4:.1f} | "
                f"max allocated: {peak_mb} | reserved: {peak_mb * 1.05:.1f} | max reserved: {peak_mb * 1.05:.1f}"
            )
    yield f"[after training is done] datetime: {now} "


def llama_70b() -> list[str]:
    """256 A100 80GB at 157 TFLOP/s each, with a 200 Gb/s NIC per GPU that delivers 22 GB/s."""
    timers_ms = {
        "forward-backward": (23_120, 23_135),
        "forward-compute": (7_030, 7_460),
        "backward-compute": (14_090, 14_790),
        "batch-generator": (31, 58),
        "forward-recv": (9, 142),
        "forward-send-forward-recv": (96, 410),
        "backward-send-backward-recv": (181, 690),
        "layernorm-grads-all-reduce": (0.6, 0.9),
        "embedding-grads-all-reduce": (0.02, 0.04),
        "all-grads-sync": (338, 362),
        "params-all-gather": (170, 183),
        "optimizer-inner-step": (6.1, 6.8),
        "optimizer": (204, 217),
    }
    return [*start_up(LLAMA_70B), *training(LLAMA_70B, 23_420, 47_210.5, timers_ms)]


def mixtral() -> list[str]:
    """64 H100 at 335 TFLOP/s each, under srun --label, with the default timing level."""
    lines = training(MIXTRAL, 3_920, 52_880.0, {})
    return [f" 0: {line}" for line in start_up(MIXTRAL)] + [f"{7 * ('| cons' in line):2d}: {line}" for line in lines]


def gpt_18b() -> list[str]:
    """Megatron-LM of 2021 on 64 A100 80GB at 135 TFLOP/s each, recomputation included."""
    timers_ms = {
        "forward-compute": 4_310,
        "forward-recv": 265,
        "backward-compute": 12_620,
        "backward-send": 1.1,
        "backward-send-forward-recv": 48,
        "backward-params-all-reduce": 405,
        "backward-embedding-all-reduce": 790,
        "optimizer-unscale-and-check-inf": 14,
        "optimizer": 104,
        "batch-generator": 19,
    }
    return [*start_up(GPT_18B), *training(GPT_18B, 18_580, 51_900.25, timers_ms)]


def write(folder: Path) -> None:
    logs = {"llama70b_256gpu": llama_70b(), "mixtral_64gpu": mixtral(), "gpt18b_2021_64gpu": gpt_18b()}
    for name, lines in logs.items():
        (folder / f"synthetic_{name}.log").write_text("\n".join([LABEL, *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    write(Path(__file__).parent)
