"""torchtitan's messages. Forks change the logger's prefix, so only the message is matched."""

from enum import StrEnum

import polars as pl

from commtrace.parsers.io.shapes import JSON_BODY, Shape, markers_of, records_in


class Record(StrEnum):
    LAUNCH = "launch"
    CONFIG = "config"
    MESH = "mesh"
    GPU = "gpu"
    MODEL = "model"
    PARAMS = "params"
    BATCH = "batch"
    SCHEDULE = "schedule"
    CHUNK = "chunk"
    APPLIED = "applied"
    STEP = "step"


_APPLIED = (
    "activation checkpointing to",
    "with torch.compile",
    "Applied ",
    "Swapped to ",
    "Converted Linear layers",
    "LoRA training active",
)
_SHAPES = (
    # + torchrun --nproc_per_node=8 -m torchtitan.train --training.dtype=bfloat16 (a shell trace)
    Shape(Record.LAUNCH, ("torchtitan.train",), r"torchrun (?<value>.*torchtitan\.train.*)"),
    # With --job.print_config
    Shape(Record.CONFIG, ("Running with configs",), r"Running with configs: \{$", body=JSON_BODY),
    # Building 2-D device mesh with ['dp_shard', 'tp'], [4, 2] (until 0.2)
    # Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=4, cp=1, tp=2, ep=1
    Shape(
        Record.MESH, ("device mesh with",), r"Building (?:[0-9]-D )?device mesh with (?<value>\[.*\]|parallelism: .*)"
    ),
    Shape(Record.GPU, (" capacity: ",), r"(?:CUDA|XPU) capacity: (?<value>.+?) with [0-9.]+GiB memory"),
    # Building llama3 8B with TransformerModelArgs(dim=4096, n_layers=32, ...) (until 0.2)
    Shape(Record.MODEL, ("ModelArgs(",), r"Building \S+ \S+ with \w*ModelArgs\((?<value>.*)\)"),
    # Building llama3 8Bwith {     and on, as JSON
    Shape(Record.MODEL, ("with {",), r"Building \S+ \S+ ?with \{$", body=JSON_BODY),
    # Model llama3 8B size: 8,030,261,248 total parameters
    Shape(Record.PARAMS, ("total parameters",), r"Model (?<key>\S+)(?: \S+)? size: (?<value>[0-9,]+) total parameters"),
    # Trainer is initialized with local batch size 4, global batch size 16, gradient accumulation steps 2, ...
    # Trainer is initialized with 8192 tokens per DP rank, 65536 tokens per train step, ... (0.4)
    # Training starts at step 1, with local batch size 4, global batch size 16, sequence length 512, ... (2024)
    Shape(
        Record.BATCH,
        ("is initialized with", "Training starts at"),
        r"(?:Trainer is initialized|Training starts at step [0-9]+,) with (?<value>.*total steps.*)",
    ),
    Shape(
        Record.SCHEDULE,
        ("Using pipeline schedule",),
        r"Using pipeline schedule (?<key>\w+) with (?<value>[0-9]+ microbatches.*)",
    ),
    # PP rank 1 is building stage_idx 1 with modules ['layers.1', 'layers.2']
    Shape(
        Record.CHUNK,
        ("is building stage_idx",),
        r"is building stage_idx (?<key>[0-9]{1,4}) with modules (?<value>\[.*\])",
    ),
    Shape(
        Record.APPLIED,
        _APPLIED,
        r"(?:^|[-\]:] +)(?<value>(?:Applied|Compil(?:ing|ed) each|Swapped to|Converted|LoRA training) .*)",
    ),
    # step: 10  loss:  5.4304  grad_norm:  1.2  memory: 51.20GiB(64.70%)  tps: 6,973  tflops: 331.05  mfu: 33.47%
    # Its speed was `wps` in 2024, and a line of validation has `validate` in front.
    Shape(
        Record.STEP, ("GiB(",), r"^(?<value>(?:.*[-\]:] +| *)step: +(?<key>[0-9]{1,12}) +loss: .*memory: .*[tw]ps: .*)"
    ),
)
MARKERS = markers_of(_SHAPES)


def scan(block: pl.DataFrame) -> pl.DataFrame:
    return records_in(block, _SHAPES)
