"""The fitted constants of the step model. Each describes hardware or a grade of kernels, never a run."""

import tomllib
from functools import cache
from pathlib import Path

import msgspec

PATH = Path(__file__).parent.with_name("data") / "step_model.toml"


class Spread(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Half-widths, in log step time, that held 8 measured what-ifs in 10."""

    gpu: float
    layout: float
    scale: float  # Per square root of the doublings in GPU count.


class Constants(msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    memory_efficiency: float  # Share of the HBM's sheet bandwidth that a streaming kernel reaches.
    matmul_traffic: float  # Share of a matmul's memory traffic that its arithmetic does not hide.
    launch_s: float  # Lost per kernel to its launch, ramp and last wave.
    host_s: float  # Of the CPU per kernel; a pass is never shorter than its launches.
    fp8_efficiency: float  # Of fp8 matmuls beside 16-bit ones, each against its own peak, casts included.
    attention_half_seq: float  # Sequence length at which fused attention reaches half its efficiency.
    overlap_slowdown: float  # Compute time lost per second of communication that runs beside it.
    tp_hidden: float  # Share of tensor-parallel traffic that `overlap_tp` hides.
    tp_backward_hidden: float  # The same without it: backward passes run theirs beside the weight gradient.
    jitter: float  # Standard deviation of a GPU's pace; a step waits for the slowest.
    sharded_jitter: float  # The same from ZeRO-2 on, where ranks meet at every layer and nothing averages out.
    matmul: dict[str, float]  # By GPU generation: share of the peak that a large matmul sustains in training.
    portable_attention: dict[str, float]  # By generation: share of the peak on long sequences.
    tuned_attention: dict[str, float]
    elementwise: dict[str, float]  # By grade of kernels: memory traffic over the count in training/blocks/.
    spread: Spread


@cache
def fitted_constants() -> Constants:
    return msgspec.convert(tomllib.loads(PATH.read_text(encoding="utf-8")), Constants)
