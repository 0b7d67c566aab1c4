"""Writes the synthetic logs in this folder. Their shapes are the frameworks'; all of their times are made up."""

import statistics
import textwrap
from datetime import datetime, timedelta
from pathlib import Path

_START = datetime(2026, 1, 5, 10)
_NEMO_CONFIG = """\
trainer:
  devices: 8
  num_nodes: 2
  precision: bf16
exp_manager:
  step_timing_kwargs:
    buffer_size: 5
model:
  micro_batch_size: 1
  global_batch_size: 128
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 1
  virtual_pipeline_model_parallel_size: null
  encoder_seq_length: 8192
  num_layers: 32
  hidden_size: 4096
  ffn_hidden_size: 14336
  num_attention_heads: 32
  num_query_groups: 8
  override_vocab_size: 128256
  activation: fast-swiglu
  bias: false
  position_embedding_type: rope
  share_embeddings_and_output_weights: false
  sequence_parallel: true
  transformer_engine: true
  fp8: true
  fp8_hybrid: true
  optim:
    name: mcore_distributed_optim
    overlap_grad_sync: true
    overlap_param_sync: true
    grad_sync_dtype: bf16
"""
_BRIDGE_CONFIG = """\
_target_: megatron.bridge.training.config.ConfigContainer
ddp:
  grad_reduce_in_fp32: true
  overlap_grad_reduce: true
  overlap_param_gather: true
  use_distributed_optimizer: true
mixed_precision: bf16_mixed
model:
  add_bias_linear: false
  context_parallel_size: 2
  ffn_hidden_size: 14336
  gated_linear_unit: true
  hidden_size: 4096
  num_attention_heads: 32
  num_layers: 32
  num_query_groups: 8
  params_dtype:
    _target_: torch.float32
  position_embedding_type: rope
  seq_length: {seq}
  share_embeddings_and_output_weights: false
  tensor_model_parallel_size: 1
tokenizer:
  vocab_size: 128256
train:
  global_batch_size: {batch}
  micro_batch_size: 1
"""
_NANOTRON_CONFIG = """\
Config(general=GeneralArgs(project='synthetic',
                           seed=42),
       parallelism=ParallelismArgs(dp=8,
                                   pp=1,
                                   tp=2,
                                   tp_mode=<TensorParallelLinearMode.REDUCE_SCATTER: 2>,
                                   recompute_layer=False),
       model=ModelArgs(model_config=LlamaConfig(hidden_act='silu',
                                                hidden_size=3072,
                                                intermediate_size=8192,
                                                num_attention_heads=24,
                                                num_hidden_layers=28,
                                                num_key_value_heads=8,
                                                tie_word_embeddings=True,
                                                vocab_size=128256),
                       dtype=torch.bfloat16),
       optimizer=OptimizerArgs(zero_stage=1,
                               accumulate_grad_in_fp32=True))
Building model..
[Start training] datetime: 2026-01-05 10:00:00 | mbs: 2 | grad_accum: 8 | global_batch_size: 128 | sequence_length: 4096 | train_steps: 90
"""  # noqa: E501


def nemo() -> str:
    """A first step of 45 s and then steps of 5 s, as a mean over the last five."""
    times_s = [45.0, *[5.0] * 19]
    lines = [f"GPU {index}: NVIDIA H100 80GB HBM3 (UUID: GPU-0000000{index})\n" for index in range(8)]
    lines += ["    ************** Experiment configuration ***********\n", textwrap.indent(_NEMO_CONFIG, "    ")]
    lines.append("[NeMo I 2026-01-05 10:00:00 exp_manager:400] ExpManager schema\n")
    for step in range(len(times_s)):
        mean_s, elapsed = statistics.mean(times_s[max(0, step - 4) : step + 1]), divmod(sum(times_s[: step + 1]), 60)
        bar = f"{step + 1:3d}%|#| {step + 1}/100 [{elapsed[0]:02.0f}:{elapsed[1]:02.0f}<07:00"
        lines.append(f"Epoch 0: :{bar}, global_step={step}.000, train_step_timing in s={mean_s:.3g}]\n")
    return "".join(lines)


def bridge() -> str:
    """The script prints its settings before and after its overrides."""
    lines = [_BRIDGE_CONFIG.format(seq=4096, batch=16), _BRIDGE_CONFIG.format(seq=8192, batch=512)]
    lines.append("[Gloo] Rank 0 is connected to 7 peer ranks. Expected number of connected peer ranks is : 7\n")
    for step in range(1, 7):
        time_ms = 9000 if step == 1 else 1000
        stamp = _START + timedelta(seconds=8 + step)
        fields = f"elapsed time per iteration (ms): {time_ms:.1f} | global batch size:    16 |"
        lines.append(f" [{stamp}] iteration {step:8d}/      20 | consumed samples: {16 * step:12d} | {fields}\n")
    lines.append("[Rank 0] (after 6 iterations) memory (GB) | mem-max-allocated-gigabytes: 61.5 | mem-retires: 0\n")
    return "".join(lines)


def nanotron() -> str:
    def logged(seconds: int, text: str) -> str:
        return f"{_START + timedelta(seconds=seconds):%m/%d/%Y %H:%M:%S} [INFO|DP=0|PP=0|TP=0]: {text}\n"

    rates = "tokens_per_sec: 210K | tokens_per_sec_per_gpu: 13.1K | global_batch_size: 128 | lm_loss: 9.1"
    steps = (f"iteration: {step} / 90 | elapsed_time_per_iteration_ms: 2.5K | {rates}" for step in range(1, 7))
    start = (logged(0, line) for line in _NANOTRON_CONFIG.splitlines())
    return "".join([*start, *(logged(5 * (n + 1) // 2, line) for n, line in enumerate(steps))])


if __name__ == "__main__":
    for writer in (nemo, bridge, nanotron):
        Path(__file__).with_name(f"synthetic_{writer.__name__}.log").write_text(writer())
