"""From lines to records of a `kind`, each with a `key` and a `value` as text."""

import re
from enum import StrEnum
from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.megatron.arguments import NAMES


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
    BRIDGE = "bridge"
    TIMER_LINE = "timer_line"
    TIMER_HEADER = "timer_header"
    TIMER = "timer"
    TIMER_NAME = "timer_name"
    TIMER_RANK = "timer_rank"


class _Shape(NamedTuple):
    kind: Record
    markers: tuple[str, ...]  # Plain text, of which such a line holds at least one: far quicker to seek than a pattern.
    pattern: str
    glued: bool = False  # Many ranks print it at once, so a line may hold several.


NUMBER = r"[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_LAUNCHERS = ("runner.py:", "WORLD INFO DICT", "Setting OMP_NUM_THREADS", "NeoXArgs.from_ymls", "NVIDIA-SMI")

_SHAPES = (
    # What DeepSpeed's launcher, torchrun, GPT-NeoX and nvidia-smi print first.
    _Shape(Record.LAUNCH, _LAUNCHERS, "|".join(map(re.escape, _LAUNCHERS))),
    # + torchrun --nproc_per_node 8 --nnodes 2 pretrain_gpt.py (a shell trace)
    _Shape(Record.PROCESSES, ("--nproc",), r"--nproc[_-]per[_-]node[ =]+(?<value>[0-9]+)\b"),
    # |   0  NVIDIA A100-SXM...  On   | 00000000:07:00.0 Off |                    0 | (nvidia-smi)
    _Shape(Record.GPU, ("  NVIDIA ", "  Tesla "), r"^\s*\| +(?<key>[0-9]+)  (?<value>\S.*?) +(?:On|Off) +\|"),
    # | N/A   30C    P0    60W / 400W |      0MiB / 81920MiB |      0%      Default |
    _Shape(Record.GPU_MEMORY, ("MiB / ",), r"W \| +[0-9]+MiB / +(?<value>[0-9]+)MiB \|"),
    # using world size: 16, data-parallel size: 2, context-parallel size: 1 tensor-model-parallel size: 4, ...
    _Shape(Record.BANNER, ("using world size",), r"using (?<value>world size: [0-9]+(?:,| and) .*)"),
    # ------------------------ arguments ------------------------
    _Shape(Record.DUMP, ("- arguments -",), r"--- arguments ---"),
    #   hidden_size ..................................... 4096
    #   num_layers ...................... 6...........................updated (GPT-NeoX)
    _Shape(
        Record.ARGUMENT,
        (" ..",),
        rf"(?:^|\s)(?<key>{'|'.join(sorted(NAMES))}) \.{{2,}} (?<value>.*?)(?:\.*(?:default|updated))?\s*$",
    ),
    # Any other, which is of use only inside a dump.
    _Shape(Record.OTHER_ARGUMENT, (" ..",), r"(?:^|\s)(?<key>[A-Za-z][A-Za-z0-9_]*) \.{2,} (?<value>.*?)\s*$"),
    _Shape(Record.DUMP_END, ("end of arguments",), r"-- end of arguments --"),
    # [NeMo I 2025-01-01 10:00:00 megatron_init:400] Rank 0 has tensor model parallel group: [0, 1] (NeMo 1 and 2)
    _Shape(
        Record.GROUP,
        ("Rank 0 has ",),
        r"Rank 0 has (?<key>tensor|pipeline|context|data)(?: model)? parallel group ?: \[(?<value>[0-9, ]+)\]",
    ),
    #  > padded vocab (size: 50257) with 47 dummy tokens (new size: 50304)
    _Shape(Record.VOCAB, ("padded vocab",), r"dummy tokens \(new size: (?<value>[0-9]+)\)"),
    #  > number of parameters on (tensor, pipeline) model parallel rank (0, 1): 850000000
    # Version 1 and GPT-NeoX print a bare rank, and core 0.19 a third coordinate in the middle.
    # A count that runs into the next line's address or task number has no clear end, and is passed over.
    _Shape(
        Record.PARAMS,
        ("number of parameters on",),
        r"parameters on (?:\([\w, ]+\) )?model parallel rank "
        r"(?:[0-9]+|\((?:[0-9]+, )+(?<key>[0-9]+)\)): (?<value>[0-9]+)(?:[^0-9.:]|$)",
        glued=True,
    ),
    # Number of buckets for gradient all-reduce / reduce-scatter: 17 (core 0.5 on)
    _Shape(Record.BUCKETS, ("Number of buckets",), r"Number of buckets for gradient [^:]*: (?<value>[0-9]+)"),
    # time to initialize megatron (seconds): 28.394 (version 2 on)
    _Shape(Record.INIT_TIME, ("initialize megatron",), rf"initialize megatron \(seconds\): (?<value>{NUMBER})"),
    # [before the start of training step] datetime: 2025-01-01 10:00:00 (version 2 on)
    _Shape(Record.MILESTONE, ("] datetime",), r"\[(?<key>[^\[\]]+)\] datetime: (?<value>[0-9-]{10} [0-9:]{8})"),
    # [Rank 0] (after 1 iterations) memory (MB) | allocated: 8044.1 | max allocated: 47022.5 | reserved: 55622.0
    _Shape(
        Record.MEMORY,
        ("memory (MB)",),
        rf"memory \(MB\) \| allocated: {NUMBER} \| max allocated: (?<value>{NUMBER}) \|",
        glued=True,
    ),
    #  iteration       20/    1000 | consumed samples:         5120 | elapsed time per iteration (ms): 1250.0 | ...
    #  iteration=      20/    1000 | elapsed_time_per_iteration_ms=1250.0 | (Argonne's fork)
    # The value keeps what tells versions apart: a timestamp, or GPT-NeoX's rate, in front.
    _Shape(
        Record.ITERATION,
        ("per iteration", "per_iteration"),
        r"(?<value>(?:samples/sec: [0-9.]+ \| |\[[0-9-]{10} [0-9:.]+\] )?iteration[ =] *(?<key>[0-9]+)/ *[0-9]+ \|.*)",
    ),
    # Training epoch 0, iteration 19/999 | global_batch_size: 256 | global_step: 19 | train_step_timing in s: 1.25
    # Epoch 0:  2%| | 20/1000 [00:30<24:30, global_step=19.00, train_step_timing in s=1.250] (NeMo 1)
    _Shape(Record.NEMO_STEP, ("train_step_timing",), rf"^(?<value>.*global_step(?:: |=)(?<key>{NUMBER}).*)"),
    # Step Time : 1.25s GPU utilization: 400.0MODEL_TFLOP/s/GPU (Megatron Bridge)
    _Shape(Record.BRIDGE, ("Step Time : ",), r"Step Time : [0-9.]+s GPU utilization"),
    # time (ms) | forward-compute: 300.00 | backward-compute: 600.00 | optimizer: 30.00 (until August 2022)
    _Shape(Record.TIMER_LINE, ("time (ms) |",), r"time \(ms\)(?<value>(?: \| [a-z /-]+: [0-9]+\.[0-9]{2})+)"),
    # (min, max) time across ranks (ms):
    _Shape(Record.TIMER_HEADER, ("across ranks",), r"times? across ranks \(ms\):"),
    #     all-grads-sync .................................: (18.00, 21.00)
    #     all-grads-sync .................................: 21.00
    _Shape(
        Record.TIMER,
        ("..: ",),
        r"(?<key>[a-z][a-z0-9/-]*) \.+: (?<value>\([0-9.]+, [0-9.]+\)|[0-9]+\.[0-9]{2})",
    ),
    #   all-grads-sync:
    #      rank  0: 18.00
    _Shape(Record.TIMER_NAME, (), r"^\s*(?<key>[a-z][a-z0-9/-]*):$"),
    _Shape(Record.TIMER_RANK, ("rank ",), r"^\s*rank +(?<key>[0-9]+): (?<value>[0-9]+\.[0-9]{2})$"),
)
_MARKERS = "|".join(re.escape(marker) for shape in _SHAPES for marker in shape.markers)
# DeepSpeed prints its own settings and timers in Megatron's layouts:
# [2025-01-01 10:00:00,000] [INFO] [config.py:1000:print]   world_size ................... 4
# rank=0 time (ms) | forward: 50.00 | backward: 120.00 | step: 8.00
_DEEPSPEED = r"config\.py:[0-9]+:|(?:\[Rank [0-9]+\]|rank=[0-9]+) time \(ms\)"
_SCHEMA = {"file": pl.UInt32, "line": pl.UInt32, "kind": pl.String, "key": pl.String, "value": pl.String}


def scan(block: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    lines = block.filter(text.str.contains(_MARKERS) | text.str.ends_with(":")).filter(~text.str.contains(_DEEPSPEED))
    found = [_records(lines, shape) for shape in _SHAPES] if not lines.is_empty() else []
    records = pl.concat([pl.DataFrame(schema=_SCHEMA), *filter(len, found)]).sort("line", maintain_order=True)
    is_other = pl.col("kind") == Record.OTHER_ARGUMENT.value
    near_dump = pl.col("kind").is_in([Record.DUMP.value, Record.ARGUMENT.value]).any()
    return records.filter(~is_other | (near_dump & ~pl.col("key").is_in(list(NAMES))))


def _records(lines: pl.DataFrame, shape: _Shape) -> pl.DataFrame:
    text = pl.col("text")
    if shape.markers:
        lines = lines.filter(text.str.contains_any(list(shape.markers)))
    if lines.is_empty():  # Compiling a pattern costs more than searching a short log.
        return lines
    lines = lines.filter(text.str.contains(shape.pattern))
    if shape.glued:
        lines = lines.with_columns(text.str.extract_all(shape.pattern)).explode("text")
    parts = {
        name: text.str.extract_groups(shape.pattern).struct[name] if f"(?<{name}>" in shape.pattern else pl.lit(None)
        for name in ("key", "value")
    }
    return lines.select("file", "line", kind=pl.lit(shape.kind.value), **parts).cast(pl.Schema(_SCHEMA))


def of_kind(records: pl.DataFrame, *kinds: Record) -> pl.DataFrame:
    return records.filter(pl.col("kind").is_in([kind.value for kind in kinds]))


def values_of(records: pl.DataFrame, kind: Record) -> pl.Series:
    return of_kind(records, kind)["value"]


def by_key(records: pl.DataFrame, kind: Record) -> dict[str, str]:
    """The first value that each key was given."""
    return dict(of_kind(records, kind).unique("key", keep="first", maintain_order=True).select("key", "value").rows())


def number(text: pl.Expr) -> pl.Expr:
    """Null where a torn line leaves no number, or an absurd one."""
    value = text.cast(pl.Float64, strict=False)
    return pl.when(value.is_between(0, 1e15)).then(value)


def numbers_of(records: pl.DataFrame, kind: Record) -> list[float]:
    return of_kind(records, kind).select(number(pl.col("value")).drop_nulls()).to_series().to_list()
