"""From lines to records of a `kind`, each with a `key` and a `value` as text."""

from enum import StrEnum

import polars as pl

from commtrace.parsers.formats.megatron.arguments import NAMES
from commtrace.parsers.io.shapes import NUMBER, Body, Shape, any_of, markers_of, records_in


class Record(StrEnum):
    LAUNCH = "launch"
    PROCESSES = "processes"
    GPU = "gpu"
    GPU_MEMORY = "gpu_memory"
    BANNER = "banner"
    DUMP = "dump"
    ARGUMENT = "argument"
    OTHER_ARGUMENT = "other_argument"
    DUMP_END = "dump_end"
    GROUP = "group"
    VOCAB = "vocab"
    PARAMS = "params"
    BUCKETS = "buckets"
    INIT_TIME = "init_time"
    MILESTONE = "milestone"
    MEMORY = "memory"
    ITERATION = "iteration"
    NEMO_STEP = "nemo_step"
    NEMO_RECORD = "nemo_record"
    NEMO_CONFIG = "nemo_config"
    NEMO_PARAMETERS = "nemo_parameters"
    BRIDGE_CONFIG = "bridge_config"
    BRIDGE_BLOCK = "bridge_block"
    MEMORY_GB = "memory_gb"
    GLOO_PEERS = "gloo_peers"
    BRIDGE = "bridge"
    TIMER_LINE = "timer_line"
    TIMER_HEADER = "timer_header"
    TIMER = "timer"
    TIMER_NAME = "timer_name"
    TIMER_RANK = "timer_rank"


_LAUNCHERS = ("runner.py:", "WORLD INFO DICT", "Setting OMP_NUM_THREADS", "NeoXArgs.from_ymls", "NVIDIA-SMI")

_PLAIN_BLOCKS = ("train", "dataset", "tokenizer", "logger", "comm_overlap", "mixed_precision")

_SHAPES = (
    # What DeepSpeed's launcher, torchrun, GPT-NeoX and nvidia-smi print first.
    Shape(Record.LAUNCH, _LAUNCHERS, any_of(_LAUNCHERS)),
    # + torchrun --nproc_per_node 8 --nnodes 2 pretrain_gpt.py (a shell trace)
    Shape(Record.PROCESSES, ("--nproc",), r"--nproc[_-]per[_-]node[ =]+(?<value>[0-9]+)\b"),
    # |   0  NVIDIA A100-SXM...  On   | 00000000:07:00.0 Off |                    0 | (nvidia-smi)
    Shape(Record.GPU, ("  NVIDIA ", "  Tesla "), r"^\s*\| +(?<key>[0-9]+)  (?<value>\S.*?) +(?:On|Off) +\|"),
    # GPU 0: NVIDIA B200 (UUID: GPU-0000) (nvidia-smi -L)
    Shape(Record.GPU, ("(UUID: GPU-",), r"GPU (?<key>[0-9]+): (?<value>.+?) \(UUID: GPU-"),
    # | N/A   30C    P0    60W / 400W |      0MiB / 81920MiB |      0%      Default |
    Shape(Record.GPU_MEMORY, ("MiB / ",), r"W \| +[0-9]+MiB / +(?<value>[0-9]+)MiB \|"),
    # using world size: 16, data-parallel size: 2, context-parallel size: 1 tensor-model-parallel size: 4, ...
    Shape(Record.BANNER, ("using world size",), r"using (?<value>world size: [0-9]+(?:,| and) .*)"),
    # ------------------------ arguments ------------------------
    Shape(Record.DUMP, ("- arguments -",), r"--- arguments ---"),
    #   hidden_size ..................................... 4096
    #   num_layers ...................... 6...........................updated (GPT-NeoX)
    Shape(
        Record.ARGUMENT,
        (" ..",),
        rf"(?:^|\s)(?<key>{'|'.join(sorted(NAMES))}) \.{{2,}} (?<value>.*?)(?:\.*(?:default|updated))?\s*$",
    ),
    # Any other, which is of use only inside a dump.
    Shape(Record.OTHER_ARGUMENT, (" ..",), r"(?:^|\s)(?<key>[A-Za-z][A-Za-z0-9_]*) \.{2,} (?<value>.*?)\s*$"),
    Shape(Record.DUMP_END, ("end of arguments",), r"-- end of arguments --"),
    # [NeMo I 2025-01-01 10:00:00 megatron_init:400] Rank 0 has tensor model parallel group: [0, 1] (NeMo 1 and 2)
    Shape(
        Record.GROUP,
        ("Rank 0 has ",),
        r"Rank 0 has (?<key>tensor|pipeline|context|data)(?: model)? parallel group ?: \[(?<value>[0-9, ]+)\]",
    ),
    # All expert model parallel group ranks: [[0, 1, 2, 3], [4, 5, 6, 7]] (NeMo 2)
    Shape(Record.GROUP, ("All expert",), r"All (?<key>expert) model parallel group ranks: \[\[(?<value>[0-9, ]+)\]"),
    # ************** Experiment configuration ***********, and then YAML that is indented by four (NeMo 1)
    Shape(
        Record.NEMO_CONFIG,
        ("Experiment configuration",),
        r"\*\* Experiment configuration \*\*",
        body=Body(r"^    +[\w-]", r"^\[NeMo [^\]]*\] +\S"),
    ),
    # DLL 2025-01-01 10:00:00.000000 - PARAMETER cfg/num_layers : 48  cfg/..., or the same in dllogger.json
    Shape(Record.NEMO_PARAMETERS, ("PARAMETER",), r"DLL.*PARAMETER.*?(?<value>cfg/.*)"),
    # _target_: megatron.bridge.training.config.ConfigContainer, and then YAML
    Shape(
        Record.BRIDGE_CONFIG,
        ("ConfigContainer",),
        r"^_target_: megatron\S+ConfigContainer",
        body=Body(r"^ *(?:- |\w+:(?: |$))", r"^[>\[]"),
    ),
    # [model] Non-default values (vs Mcore TransformerConfig):, or [train]:, and then a setting a line (Bridge)
    Shape(
        Record.BRIDGE_BLOCK,
        ("] Non-default values", *(f"[{name}]:" for name in _PLAIN_BLOCKS)),
        r"\[(?<key>\w+)\](?: Non-default values.*)?:$",
        body=Body(r"^ +\w+: ", r"^\S"),
    ),
    # [Gloo] Rank 0 is connected to 7 peer ranks. Expected number of connected peer ranks is : 7
    Shape(
        Record.GLOO_PEERS,
        ("[Gloo] Rank 0 ",),
        r"^\[Gloo\] Rank 0 is connected to (?<key>[0-9]+) peer ranks\. [A-Za-z ]+: (?<value>[0-9]+)$",
    ),
    #  > padded vocab (size: 50257) with 47 dummy tokens (new size: 50304)
    Shape(Record.VOCAB, ("padded vocab",), r"dummy tokens \(new size: (?<value>[0-9]+)\)"),
    # Padded vocab_size: 50304, original vocab_size: 50257, dummy tokens: 47. (NeMo)
    Shape(Record.VOCAB, ("Padded vocab_size",), r"Padded vocab_size: (?<value>[0-9]+),"),
    #  > number of parameters on (tensor, pipeline) model parallel rank (0, 1): 850000000
    # Version 1 and GPT-NeoX print a bare rank, and core 0.19 a third coordinate in the middle.
    # A count that runs into the next line's address or task number has no clear end, and is passed over.
    Shape(
        Record.PARAMS,
        ("number of parameters on",),
        r"parameters on (?:\([\w, ]+\) )?model parallel rank "
        r"(?:[0-9]+|\((?:[0-9]+, )+(?<key>[0-9]+)\)): (?<value>[0-9]+)(?:[^0-9.:]|$)",
        glued=True,
    ),
    # Number of buckets for gradient all-reduce / reduce-scatter: 17 (core 0.5 on)
    Shape(Record.BUCKETS, ("Number of buckets",), r"Number of buckets for gradient [^:]*: (?<value>[0-9]+)"),
    # time to initialize megatron (seconds): 28.394 (version 2 on)
    Shape(Record.INIT_TIME, ("initialize megatron",), rf"initialize megatron \(seconds\): (?<value>{NUMBER})"),
    # [before the start of training step] datetime: 2025-01-01 10:00:00 (version 2 on)
    Shape(Record.MILESTONE, ("] datetime",), r"\[(?<key>[^\[\]]+)\] datetime: (?<value>[0-9-]{10} [0-9:]{8})"),
    # [Rank 0] (after 1 iterations) memory (MB) | allocated: 8044.1 | max allocated: 47022.5 | reserved: 55622.0
    Shape(
        Record.MEMORY,
        ("memory (MB)",),
        rf"memory \(MB\) \| allocated: {NUMBER} \| max allocated: (?<value>{NUMBER}) \|",
        glued=True,
    ),
    # [Rank 0] (after 10 iterations) memory (GB) | mem-allocated-gigabytes: 50.1 | mem-max-allocated-gigabytes: 70.2 |
    Shape(Record.MEMORY_GB, ("memory (GB)",), rf"mem-max-allocated-gigabytes: (?<value>{NUMBER}) \|"),
    #  iteration       20/    1000 | consumed samples:         5120 | elapsed time per iteration (ms): 1250.0 | ...
    #  iteration=      20/    1000 | elapsed_time_per_iteration_ms=1250.0 | (Argonne's fork)
    # The value keeps what tells versions apart: a timestamp, or GPT-NeoX's rate, in front.
    Shape(
        Record.ITERATION,
        ("per iteration", "per_iteration"),
        r"(?<value>(?:samples/sec: [0-9.]+ \| |\[[0-9-]{10} [0-9:.]+\] )?iteration[ =] *(?<key>[0-9]+)/ *[0-9]+ \|.*)",
    ),
    # Training epoch 0, iteration 19/999 | global_batch_size: 256 | global_step: 19 | train_step_timing in s: 1.25
    # Epoch 0:  2%| | 20/1000 [00:30<24:30, global_step=19.00, train_step_timing in s=1.250] (NeMo 1)
    Shape(Record.NEMO_STEP, ("train_step_timing",), rf"^(?<value>.*global_step(?:: |=)(?<key>{NUMBER})[^\]]*)"),
    # DLL 2025-01-01 10:00:00.000000 - 19 global_step : 19.0  train_step_timing in s : 1.25, perhaps after the bar
    # DLLL {"datetime": "2025-01-01 10:00:00.000000", "step": 19, "data": {"train_step_timing in s": 1.25}}
    Shape(
        Record.NEMO_RECORD,
        ("train_step_timing",),
        r'DLLL? (?<value>.*?(?: - |"step": )(?<key>[0-9]+)[ ,].*train_step_timing.*)',
    ),
    # Step Time : 1.25s GPU utilization: 400.0MODEL_TFLOP/s/GPU (Megatron Bridge)
    Shape(Record.BRIDGE, ("Step Time : ",), r"Step Time : [0-9.]+s GPU utilization"),
    # time (ms) | forward-compute: 300.00 | backward-compute: 600.00 | optimizer: 30.00 (until August 2022)
    Shape(Record.TIMER_LINE, ("time (ms) |",), r"time \(ms\)(?<value>(?: \| [a-z /-]+: [0-9]+\.[0-9]{2})+)"),
    # (min, max) time across ranks (ms):
    Shape(Record.TIMER_HEADER, ("across ranks",), r"times? across ranks \(ms\):"),
    #     all-grads-sync .................................: (18.00, 21.00)
    #     all-grads-sync .................................: 21.00
    Shape(
        Record.TIMER,
        ("..: ",),
        r"(?<key>[a-z][a-z0-9/-]*) \.+: (?<value>\([0-9.]+, [0-9.]+\)|[0-9]+\.[0-9]{2})",
    ),
    #   all-grads-sync:
    #      rank  0: 18.00
    Shape(Record.TIMER_NAME, (), r"^\s*(?<key>[a-z][a-z0-9/-]*):$"),
    Shape(Record.TIMER_RANK, ("rank ",), r"^\s*rank +(?<key>[0-9]+): (?<value>[0-9]+\.[0-9]{2})$"),
)
_MARKERS = any_of(markers_of(_SHAPES))
# DeepSpeed prints its own settings and timers in Megatron's layouts:
# [2025-01-01 10:00:00,000] [INFO] [config.py:1000:print]   world_size ................... 4
# rank=0 time (ms) | forward: 50.00 | backward: 120.00 | step: 8.00
_DEEPSPEED = r"config\.py:[0-9]+:|(?:\[Rank [0-9]+\]|rank=[0-9]+) time \(ms\)|\| (?:backward_inner|train_batch): "


def scan(block: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    lines = block.filter(text.str.contains(_MARKERS) | text.str.ends_with(":")).filter(~text.str.contains(_DEEPSPEED))
    records = records_in(block, _SHAPES, lines)
    is_other = pl.col("kind") == Record.OTHER_ARGUMENT.value
    near_dump = pl.col("kind").is_in([Record.DUMP.value, Record.ARGUMENT.value]).any()
    return records.filter(~is_other | (near_dump & ~pl.col("key").is_in(list(NAMES))))
