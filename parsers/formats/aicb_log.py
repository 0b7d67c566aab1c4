"""What AICB prints as it runs: a line for each collective of rank 0, one for each epoch, and a closing table."""

import math
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.dtypes import UNIT_BYTES
from commtrace.parsers.formats.aicb_items import EPOCH_END, trace_of
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, Standing, whole_job
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.operations import RING_PASSES, op_from_name
from commtrace.trace.schema import Timing

_MARKERS = r"comm group: |micro_step time|±"
# Whether the names carry their class depends on the Python version.
_TYPE, _GROUP = r"(?:CommType\.)?(?<comm_type>[a-z_]+)", r"(?:CommGroup\.)?(?<comm_group>\w+)"
_SIZE = r"(?<size>[0-9.]+) ?(?<unit>[KMGT]?B)?"
_PATTERNS = {
    # [RANK 0] comm op: CommType.all_gather | comm group: CommGroup.tp_group | time (ms): 0.25 | msg size: 16.0 MB |
    # algbw (GB): 62.50  | busbw (GB): 54.69 (one line; AICB of December 2025)
    "call": rf"comm op: {_TYPE} \| comm group: {_GROUP} \| time \(ms\): (?<time_ms>[0-9.]+) \| msg size: {_SIZE} *\|"
    r"(?: algbw \(GB\): (?<algbw>[0-9.]+) +\| busbw \(GB\): (?<busbw>[0-9]+\.[0-9]{2}))?",
    # [RANK 0] --------epoch 1 | micro_step time 3000.00 ---------
    "epoch": r"--epoch (?<epoch>[0-9]+) \| micro_step time (?<time_ms>[0-9.]+) -",
    # all_gather      tp_group     16.0 MB      240      0.25±0.01      54.69±1.20
    "table": rf"{_TYPE}[ |]+{_GROUP}[ |]+{_SIZE}[ |]+(?<calls>[0-9]+)[ |]+(?<time_ms>[0-9.]+) ?± ?(?:[0-9.]+|nan)[ |]",
}
_TEXTS = ("kind", "comm_type", "comm_group", "unit")
_NUMBERS = ("size", "time_ms", "algbw", "busbw", "epoch", "calls")
_SCHEMA = (
    dict.fromkeys(("file", "line"), pl.UInt32) | dict.fromkeys(_TEXTS, pl.String) | dict.fromkeys(_NUMBERS, pl.Float64)
)
_ROUNDING = 0.005  # Of the printed bandwidths.


def _scan(block: pl.DataFrame) -> pl.DataFrame:
    text, records = pl.col("text"), [pl.DataFrame(schema=_SCHEMA)]
    lines = block.filter(text.str.contains(_MARKERS))
    for kind, pattern in _PATTERNS.items() if len(lines) else ():
        found = lines.filter(text.str.contains(pattern))
        found = found.select("file", "line", text.str.extract_groups(pattern), kind=pl.lit(kind)).unnest("text")
        records.append(found.cast({name: _SCHEMA[name] for name in found.columns}, strict=False))
    return pl.concat(records, how="diagonal").sort("line", maintain_order=True)


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    kind, unit = pl.col("kind"), pl.col("unit")
    has_lines = (records["kind"] == "call").any()
    if has_lines:  # The table only repeats them.
        records = records.filter(kind != "table")
    rows = records.select(
        "comm_group",
        "time_ms",
        comm_type=pl.col("comm_type").fill_null(EPOCH_END),
        rank=0,
        stage=pl.lit(None, pl.String),
        group_size=pl.lit(None, pl.Int64),
        # An overlapped call prints a bare 0 for its size, and its time is only that of starting it.
        size_bytes=pl.col("size") * unit.replace_strict(UNIT_BYTES, default=None, return_dtype=pl.Float64),
        calls=pl.col("calls").fill_null(1),
        timing=pl.when(kind == "table")
        .then(pl.lit(Timing.MEAN.value))
        .when(unit.is_null())
        .then(pl.lit(Timing.ENQUEUE.value))
        .otherwise(pl.lit(Timing.CALL.value)),
    )
    # The first epoch is the set-up, unless the log is an excerpt from later on.
    epochs = records["epoch"].drop_nulls().to_list()
    has_set_up = bool(epochs) and (epochs[0] == 0 or (epochs[0] == 1 and len(epochs) > 1))
    trace = trace_of(rows, options.assumed, has_set_up, _group_sizes(records))
    return None if trace.events.is_empty() else trace


def _group_sizes(records: pl.DataFrame) -> dict[str, int]:
    """busbw over algbw is passes x (n-1)/n. Each group's fastest call has the digits that can single n out."""
    passes = {name: RING_PASSES.get(op_from_name(name)) for name in records["comm_type"].drop_nulls().unique()}
    rings = [name for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all") if name in passes]
    fastest = (
        records.filter(pl.col("comm_type").is_in(rings), pl.col("algbw") > 2 * _ROUNDING, pl.col("busbw") > 0)
        .sort("algbw", "line")
        .unique("comm_group", keep="last")
    )
    sizes = {}
    for group, name, algbw, busbw in fastest.select("comm_group", "comm_type", "algbw", "busbw").rows():
        low, high = ((busbw + error) / (algbw - error) / (passes[name] or 1) for error in (-_ROUNDING, _ROUNDING))
        if high < 1 and (size := math.ceil(1 / (1 - low))) == math.floor(1 / (1 - high)):
            sizes[group] = size
    return sizes


def _run_starts(records: pl.DataFrame) -> list[int]:
    """After the last epoch of a run, whose successor counts from the start again."""
    epochs = records.drop_nulls("epoch")
    return (epochs.filter(pl.col("epoch").shift(-1) < pl.col("epoch"))["line"] + 1).to_list()


def _clues(records: pl.DataFrame) -> Clues:
    return whole_job(FORMAT.name, Facts(), Standing.BENCHMARK)


FORMAT: LogFormat = LogFormat("AICB log", _scan, _build, _clues, _run_starts)
