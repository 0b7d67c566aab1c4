"""The fitted constants of the step model. Each describes hardware or a grade of kernels, never a run."""

import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from commtrace.replay.compute.shapes import Shapes

PATH = Path(__file__).parent.with_name("data") / "step_model.toml"


class Spread(NamedTuple):
    """How much shorter and longer than predicted a step may be, in its logarithm. Each side is passed 1 time in 10."""

    shorter: float
    longer: float


class Constants(msgspec.Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    shapes: Shapes
    joules_per_byte: float  # Of a kernel that is bound by memory. A GPU at its power limit streams no faster than that.
    grouped_matmul: float  # Time of the experts' matmuls over that of plain ones.
    flash2_share: float  # FlashAttention 2's rate over cuDNN's, on GPUs newer than it was written for.
    gap_s: float  # Between two kernels that are not in a graph.
    overlap_slowdown: float  # Compute time lost per second of communication that runs beside it.
    tp_hidden: float  # Share of tensor-parallel traffic that `overlap_tp` hides.
    tp_backward_hidden: float  # The same without it: backward passes run theirs beside the weight gradient.
    pair_hidden: float  # Share of the experts' traffic that a pair of passes hides.
    jitter: float  # Standard deviation of a GPU's pace; a step waits for the slowest.
    sharded_jitter: float  # The same from ZeRO-2 on, where ranks meet at every layer and nothing averages out.
    sustained: dict[str, float]  # By family of GPUs: the matmuls' rate in training, over that in a benchmark.
    attention: dict[str, float]  # The same for fused attention.
    elementwise: dict[str, float]  # By grade of kernels: memory traffic over the count in training/blocks/.
    casts: dict[str, float]  # The same for quantising, with Transformer Engine (`tuned`) and without.
    host_s: dict[str, float]  # Of the CPU for each kernel, likewise. A pass is never shorter than its launches.
    carried: float  # Of a run's distance from the models, in its logarithm: what holds on another generation of GPU.
    spreads: dict[str, Spread]  # By kind of change, for one unit of it.


@cache
def fitted_constants() -> Constants:
    return msgspec.convert(tomllib.loads(PATH.read_text(encoding="utf-8")), Constants)
