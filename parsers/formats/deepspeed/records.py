"""DeepSpeed's lines as records. Every pattern finds its line anywhere in the text, since bars get glued in front."""

from collections.abc import Callable
from enum import StrEnum

import polars as pl

from commtrace.parsers.dtypes import UNIT_BYTES
from commtrace.parsers.formats.deepspeed.settings import SETTING_LINE


class Record(StrEnum):
    CALL = "call"
    # Lines that end a step.
    PIPELINE_STEP = "pipeline_step"
    STEP_TIMERS = "step_timers"
    STEP = "step"
    THROUGHPUT = "throughput"
    EPOCH = "epoch"
    MICRO_TIMERS = "micro_timers"
    MICRO_STEP = "micro_step"
    BATCH_TIMERS = "batch_timers"
    OVERFLOW = "overflow"
    OTHER_TIMERS = "other_timers"
    # Lines of the summary tables.
    SUMMARY = "summary"
    STRAGGLERS = "stragglers"
    TABLE_LABEL = "table_label"
    TABLE_ROW = "table_row"
    # Lines of start-up.
    LAUNCH = "launch"
    OPENING = "opening"
    READY = "ready"
    SETTING = "setting"


STEP_ENDS = (
    Record.PIPELINE_STEP,
    Record.STEP_TIMERS,
    Record.STEP,
    Record.THROUGHPUT,
    Record.EPOCH,
    Record.BATCH_TIMERS,
    Record.MICRO_TIMERS,
    Record.MICRO_STEP,
)
TIMERS = (Record.STEP_TIMERS, Record.BATCH_TIMERS, Record.MICRO_TIMERS, Record.OTHER_TIMERS)
TABLE_LINES = (Record.SUMMARY, Record.STRAGGLERS, Record.TABLE_LABEL, Record.TABLE_ROW)

RECORDS: dict[str, pl.DataType] = {
    "file": pl.UInt32(),
    "line": pl.UInt32(),
    "record": pl.Enum([record.value for record in Record]),
    "stamp_ms": pl.Int64(),  # The logger's local time, as if it were UTC.
    "label": pl.Categorical(),  # A call's name, with its caller if that is printed.
    "members": pl.Categorical(),  # The text between the brackets of a `group` field.
    "printed_bytes": pl.Int64(),
    "printed_ms": pl.Float64(),  # A call's time, which may be a running total; a step's, where its line gives one.
    "algbw_gbps": pl.Float64(),
    "busbw_gbps": pl.Float64(),
    "repeats": pl.UInt32(),  # The lines that the record stands for.
    "rolled_ms": pl.Float64(),  # The mean time of calls that were rolled up into this record, and null on any other.
    "last_line": pl.UInt32(),  # Of those calls.
    "step": pl.Int64(),
    "skipped": pl.Int64(),  # Steps so far that overflowed.
    "text": pl.String(),  # Of a line that is read further once its neighbours are known.
}

# DeepSpeed prints two decimals, so a number that was cut short, or that has the next line glued on, cannot mislead.
DECIMAL = r"-?[0-9]{1,12}\.[0-9]{2}"
SIZE = r"(?P<amount>[0-9]{1,4}(?:\.[0-9]{1,2})?) ?(?P<unit>[KMGT]?B)"
LABEL = r"[A-Za-z_][A-Za-z0-9_.-]*(?: \| \[Caller Func: [A-Za-z0-9_.<>]+\])?"

# [2024-03-01 10:00:00,123] [INFO] [logging.py:96:log_dist] [Rank 0]
_STAMP = r"\[(20[0-9]{2}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2},[0-9]{3})\]"
_RECORD_START = rf"{_STAMP} \[[A-Z]+\] \[[^\]]*\] (?:\[Rank \d+\] )?|\[Rank \d+\] "
_GLUED = r".\[20[0-9]{2}-[0-9]{2}-[0-9]{2} |(?:[^ ]|[^\]] )\[Rank "
# comm op: all_reduce | [Caller Func: f] | time (ms): 4.00 | msg size: 16.0 MB | algbw (Gbps): 67.11 | busbw (Gbps): ..
# Since 0.7.0. AICB's patch adds "| group: [0, 4, 8, 12]", and its reader takes the fields in any order.
_CALL_FIELDS = {
    "label": rf"comm op: ({LABEL})(?: +\||\s*$)",
    "printed_ms": r"[|\]] time \(ms\): (-?[0-9]{1,12}(?:\.[0-9]+)? *\||-?[0-9]{1,12}\.[0-9]{2})",
    "size": r"[|\]] msg size: ([0-9]{1,4}(?:\.[0-9]{1,2})? ?[KMGT]?B)",
    "algbw_gbps": rf"\| algbw \(Gbps\): ({DECIMAL})",
    "busbw_gbps": rf"\| busbw \(Gbps\): ({DECIMAL})",
    "members": r"[|\]] group: [\[(]([0-9][0-9, ]*)[\])]",
}
#                     16.0 MB             20                  95.00               4.00                67.11    58.72
TABLE_ROW = (
    rf"(?:^\s*|\s\s){SIZE}\s+(?P<calls>[0-9]{{1,12}})\s+(?P<first>{DECIMAL})\s+(?P<second>{DECIMAL})"
    rf"\s+(?P<third>{DECIMAL})\s+(?P<fourth>{DECIMAL})"
)
_TIMER_LINE = r"(?:\[Rank 0\] |rank=0 |^\s*)time \(ms\) \|"
_OP_WORD = "reduce|gather|scatter|broadcast|barrier|all_to_all|send|recv"

# The first pattern that matches decides.
_PATTERNS = {
    Record.CALL: "comm op: ",
    # [Rank 0] time (ms) | fwd_microstep: 25.00 | bwd_microstep: 60.00 | ...; "rank=0" and "forward" before 0.10.1
    Record.MICRO_TIMERS: rf"{_TIMER_LINE}.* (?:fwd|forward)_microstep: ",
    # rank=0 time (ms) | train_batch: 4030.00 | batch_input: 4.00 | forward: 151.00 | ... (GPT-NeoX's pipeline engine)
    Record.BATCH_TIMERS: rf"{_TIMER_LINE} train_batch: {DECIMAL} \|",
    # Megatron 1 has `forward` and `backward` too, but no `backward_inner`.
    Record.STEP_TIMERS: (
        rf"{_TIMER_LINE}.* (?:fwd|forward): [0-9.]+ \| (?:bwd|backward): [0-9.]+(?: \| (?:bwd|backward_|step)|\s*$)"
    ),
    # [deepspeed] OVERFLOW! Rank 0 Skipping step. (ZeRO)     Overflow detected. Skipping step. (fp16 without it)
    Record.OVERFLOW: r"OVERFLOW! Rank 0 Skipping step|Overflow detected\. Skipping step|scale overflow! Skipping step",
    Record.OTHER_TIMERS: rf"{_TIMER_LINE} (?:optimizer|pipe)_",
    # step=0, skipped=0, lr=[0.0001], mom=[(0.9, 0.999)] closes the optimizer's set-up; the others close start-up.
    Record.READY: (
        r"\] step=0, skipped=|After initializing ZeRO optimizer|\] DeepSpeedEngine configuration:|RANK=0 STAGE=0 LAYERS"
    ),
    Record.STEP: r"\[Rank 0\] step=[0-9]+, skipped=",
    # epoch=0/micro_step=20/global_step=10, RunningAvgSamplesPerSec=41.5, ...; "0/10, SamplesPerSec=" in 0.5
    Record.THROUGHPUT: r"[0-9], (?:RunningAvg)?SamplesPerSec=",
    # steps: 10 loss: 7.1234 iter time (s): 0.600 samples/sec: 853.333
    Record.PIPELINE_STEP: r"steps: [0-9]+ loss: \S+ iter time \(s\): [0-9.]+ ",
    # [Rank 0] --------epoch 1 | micro_step time 3000.00 ---------, or any other line of a job patched for AICB
    Record.EPOCH: r"\[(?i:rank) 0\] -*epoch [0-9]+ \| micro_step time ",
    Record.MICRO_STEP: r"\[(?i:rank) 0\] .*(?:micro_?step(?:[ :=]|$))|\[(?i:rank) 0\] -*epoch[ :=]+[0-9]+[ -]*$",
    Record.SUMMARY: r"Comm\. Op\s+Message Size\s+Count\s+Total Latency",
    Record.STRAGGLERS: r"Breakdown with straggler effect|Comm\. Op\s+Message Size\s+Count\s+Total comm lat",
    Record.TABLE_ROW: TABLE_ROW,
    Record.TABLE_LABEL: rf"^\s*{LABEL}\s*$",
    # [runner.py:618:main] cmd = python -u -m deepspeed.launcher.launch --world_info=...
    Record.LAUNCH: r"runner\.py:[0-9]+:main\] cmd = ",
    Record.OPENING: (
        r"DeepSpeed info: version=|WORLD INFO DICT: |Initializing (?:TorchBackend in DeepSpeed|torch distributed) with "
        r"|Discovered MPI settings of world_rank=0,|\* distributed groups summary \*|\] Creating expert and data "
        r"|Using topology: \{|\] Initializing mesh device "
    ),
    Record.SETTING: SETTING_LINE,
}
_ANY_PATTERN = "|".join(f"(?:{pattern})" for pattern in _PATTERNS.values())
_OTHER_SPEAKER = r"\[(?i:rank) [1-9][0-9]*\] |comm group: "
_STEP_NUMBER = r"(?:\] step=|steps: |global_step=|\] [0-9]+/)([0-9]{1,15})[, ]"
_MAX_TEXT = 2**12


def scan(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text")
    rest = lines.filter(text.str.contains(_ANY_PATTERN))
    if not rest["text"].str.contains("config.py:", literal=True).any():  # Rows of JSON count only within a dump.
        rest = rest.filter(~text.str.contains('^ +"'))
    if rest.is_empty():
        return pl.DataFrame(schema=RECORDS)
    rest = _unglued(rest).filter(~text.str.contains(_OTHER_SPEAKER)).with_row_index("order")
    parts = []
    for record, pattern in _PATTERNS.items():
        if not rest.is_empty() and (matches := rest["text"].str.contains(pattern)).any():
            read = _READERS.get(record, _with_text)(
                rest.filter(matches).with_columns(_stamp_ms(), record=pl.lit(record.value))
            )
            parts.append(with_all_columns(read, "order", "prefix"))
            rest = rest.filter(~matches)
    if not parts:
        return pl.DataFrame(schema=RECORDS)
    return _without_stray_words(pl.concat(parts).sort("order")).drop("order", "prefix")


def with_all_columns(records: pl.DataFrame, *further: str) -> pl.DataFrame:
    def column(name: str) -> pl.Expr:
        return pl.col(name) if name in records.columns else pl.lit(1 if name == "repeats" else None)

    return records.with_columns(column(name).cast(dtype).alias(name) for name, dtype in RECORDS.items()).select(
        *RECORDS, *further
    )


def is_record(*records: Record) -> pl.Expr:
    return pl.any_horizontal(pl.col("record") == record for record in records)


def size_bytes_of(fields: pl.Expr) -> pl.Expr:
    """From the groups of `SIZE`."""
    unit_bytes = fields.struct["unit"].replace_strict(UNIT_BYTES, default=None, return_dtype=pl.Int64)
    hundredths = (fields.struct["amount"].cast(pl.Float64) * 100).round().cast(pl.Int64)
    return (hundredths * unit_bytes + 50) // 100


def _unglued(lines: pl.DataFrame) -> pl.DataFrame:
    """One row for each record of a line in which a process wrote before another had ended its own."""
    text = pl.col("text")
    if not (glued := lines["text"].str.contains(_GLUED)).any():
        return lines
    pieces = pl.when(glued).then(text).str.replace_all(_RECORD_START, "\n${0}").fill_null(text).str.split("\n")
    return lines.with_columns(text=pieces).explode("text")


def _stamp_ms() -> pl.Expr:
    stamp = pl.col("text").str.extract(_STAMP, 0)
    return (
        stamp.str.to_datetime("[%Y-%m-%d %H:%M:%S,%3f]", time_unit="ms", strict=False).to_physical().alias("stamp_ms")
    )


def _number(pattern: str) -> pl.Expr:
    return pl.col("text").str.extract(pattern).cast(pl.Float64, strict=False)


def _calls(lines: pl.DataFrame) -> pl.DataFrame:
    fields = (pl.col("text").str.extract(pattern).alias(name) for name, pattern in _CALL_FIELDS.items())
    return (
        lines.with_columns(fields)
        .drop("text")
        .drop_nulls(["label", "printed_ms", "size"])
        .with_columns(
            pl.col("printed_ms").str.strip_chars_end("| "),
            printed_bytes=size_bytes_of(pl.col("size").str.extract_groups(SIZE)),
        )
    )


def _timers(lines: pl.DataFrame) -> pl.DataFrame:
    """The sum is null on a line that was cut short, and on the lines of zeros that 0.9 prints."""
    forward, backward, step = (
        _number(rf"\| (?:{name})(?:_microstep)?: ({DECIMAL})") for name in ("fwd|forward", "bwd|backward", "step")
    )
    return lines.with_columns(printed_ms=(forward + backward + step).replace(0, None))


def _numbered(lines: pl.DataFrame, **figures: pl.Expr) -> pl.DataFrame:
    return lines.with_columns(step=pl.col("text").str.extract(_STEP_NUMBER), **figures).drop("text")


def _throughput(lines: pl.DataFrame) -> pl.DataFrame:
    """Its time is that of one sample, and its size the peak memory."""
    return _numbered(
        lines,
        printed_ms=1000 / _number(r"CurrSamplesPerSec=([0-9.]+),").replace(0, None),
        printed_bytes=(_number(r"MaxMemAllocated=([0-9]{1,6}\.[0-9]+)GB") * 2**30).round(),
    )


def _with_text(lines: pl.DataFrame) -> pl.DataFrame:
    """The end of a topology tells its sizes, and its length grows with the job."""
    text, half = pl.col("text"), _MAX_TEXT // 2
    shortened = pl.when(text.str.len_bytes() > _MAX_TEXT).then(text.str.head(half) + " " + text.str.tail(half))
    return lines.with_columns(shortened.otherwise(text))


_READERS: dict[Record, Callable[[pl.DataFrame], pl.DataFrame]] = {
    Record.CALL: _calls,
    Record.MICRO_TIMERS: _timers,
    Record.STEP_TIMERS: _timers,
    Record.BATCH_TIMERS: lambda lines: lines.with_columns(printed_ms=_number(rf"train_batch: ({DECIMAL})")),
    Record.OVERFLOW: lambda lines: lines.drop("text"),
    Record.STEP: lambda lines: _numbered(lines, skipped=_number("skipped=([0-9]{1,15}),")),
    Record.THROUGHPUT: _throughput,
    Record.PIPELINE_STEP: lambda lines: _numbered(lines, printed_ms=1000 * _number(r"iter time \(s\): ([0-9.]+) ")),
    Record.EPOCH: lambda lines: lines.with_columns(printed_ms=_number(rf"micro_step time ({DECIMAL})")),
}


def _without_stray_words(records: pl.DataFrame) -> pl.DataFrame:
    """Callers may name their calls, so any word alone on a line is a table's label if rows follow it."""
    is_label = is_record(Record.TABLE_LABEL)
    if not records.select(is_label.any()).item():
        return records
    after = pl.struct("record", "line").shift(-1).over("prefix").struct
    above_row = (after["record"] == Record.TABLE_ROW) & (after["line"] - pl.col("line") <= 2)
    above_row &= ~is_label.shift(fill_value=False).over("prefix")
    return records.filter(~is_label | pl.col("text").str.contains(_OP_WORD) | above_row.fill_null(False))
