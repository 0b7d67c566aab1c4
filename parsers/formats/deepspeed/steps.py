"""Steps: wall time from one step's end to the next, by the finest marker that the log has."""

from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, Record, is_record
from commtrace.parsers.formats.deepspeed.runs import Startup
from commtrace.trace.operations import Op

NS_PER_MS = 10**6
SCALAR_BYTES = 8
_PER_MICRO_BATCH = (Record.MICRO_TIMERS, Record.MICRO_STEP)
_UNSTAMPED = (Record.PIPELINE_STEP, Record.STEP_TIMERS, Record.MICRO_TIMERS)
_ENDS = {"at": pl.UInt32, "step": pl.Int64, "steps": pl.Int64, "stamp_ms": pl.Int64, "own_ms": pl.Float64}


class Steps(NamedTuple):
    ends: pl.DataFrame  # `at`, `step`, `steps`, `stamp_ms`, and `own_ms` if the marker states the time of a step.
    marker: Record | None  # CALL where the traffic itself shows the steps.

    @property
    def on_the_clock(self) -> bool:
        """Whether the ends have times of their own, and do not merely share the last one printed."""
        ticks = (self.ends["stamp_ms"].diff() > 0).sum()
        return ticks > 0.75 * (self.ends.height - 1) > 0

    def table(self, startup: Startup) -> pl.DataFrame:
        """As `schema.STEPS`. The first row is the warm-up."""
        stamp, own = pl.col("stamp_ms"), pl.col("own_ms")
        first = pl.int_range(pl.len()) == 0
        start_ms = stamp.shift().fill_null(pl.when(first).then(pl.lit(startup.end_ms, pl.Int64)))
        wall_ms = pl.when(stamp > start_ms).then((stamp - start_ms) / pl.col("steps"))
        # Between start-up's last line and the first step a job also loads its data.
        time_ms = pl.when(first).then(pl.coalesce(own, wall_ms)).otherwise(wall_ms if self.on_the_clock else own)
        return self.ends.select(
            "step",
            "steps",
            start_ns=pl.when(self.on_the_clock).then(stamp * NS_PER_MS - to_ns(time_ms * pl.col("steps"))),
            duration_ns=to_ns(time_ms),
            warmup=first,
        )


def to_ns(time_ms: pl.Expr) -> pl.Expr:
    """Null for the negative times that some devices give."""
    return pl.when(time_ms.is_between(0, 1e12)).then((time_ms * NS_PER_MS).round().cast(pl.Int64, strict=False))


def with_step_stamps(others: pl.DataFrame, calls: pl.DataFrame, position: str) -> pl.DataFrame:
    """Since 0.18 timer lines bear no time, so they take that of the call or `step=` line before them."""
    stamp = pl.col("stamp_ms")
    lacks_one = is_record(*_UNSTAMPED) & stamp.is_null()
    if not others.select(lacks_one.any()).item():
        return others
    before = calls[position].search_sorted(others[position], "right").cast(pl.Int64)
    of_call = pl.concat([pl.Series([None], dtype=pl.Int64), calls["stamp_ms"]]).gather(before)
    of_line = pl.when(is_record(Record.STEP, *_UNSTAMPED)).then(stamp).forward_fill()
    return others.with_columns(stamp_ms=pl.when(lacks_one).then(pl.max_horizontal(of_call, of_line)).otherwise(stamp))


def steps_of(others: pl.DataFrame, calls: pl.DataFrame, micro_batches: int | None, batch: int | None) -> Steps:
    """`calls` are those after start-up. Times on the clock come first, then the most ends, then the order of STEP_ENDS."""
    markers = others.filter(is_record(*STEP_ENDS)).partition_by("record", as_dict=True)
    candidates = [
        Steps(_ends(markers[marker,], marker, micro_batches, batch), marker)
        for marker in STEP_ENDS
        if (marker,) in markers
    ]
    if (Record.PIPELINE_STEP,) in markers:  # The pipeline engine prints its timers only with that line.
        candidates = [steps for steps in candidates if steps.marker != Record.STEP_TIMERS]
    if any(steps.marker not in _PER_MICRO_BATCH for steps in candidates):
        candidates = [steps for steps in candidates if steps.marker not in _PER_MICRO_BATCH]
    candidates = [steps for steps in candidates if not steps.ends.is_empty()]
    if not any(steps.on_the_clock for steps in candidates) and (in_traffic := _ends_in_traffic(calls)).height > 2:
        candidates.append(Steps(in_traffic, Record.CALL))
    if not candidates:
        return Steps(pl.DataFrame(schema=_ENDS), None)
    return max(
        candidates,
        key=lambda steps: (
            steps.on_the_clock,
            steps.ends["own_ms"].count() > 0 and not steps.on_the_clock,
            steps.ends.height,
        ),
    )


def _ends(markers: pl.DataFrame, marker: Record, micro_batches: int | None, batch: int | None) -> pl.DataFrame:
    step, own_ms = pl.col("step"), pl.col("printed_ms")
    if marker in _PER_MICRO_BATCH and micro_batches:
        markers = markers.with_columns(own_ms.rolling_sum(micro_batches)).gather_every(micro_batches, micro_batches - 1)
    if marker == Record.THROUGHPUT:
        rate = pl.col("text").str.extract(r"CurrSamplesPerSec=([0-9.]+),").cast(pl.Float64, strict=False)
        own_ms = pl.when(rate > 0).then(1000 * pl.lit(batch, pl.Float64) / rate)
    if markers["step"].count() == 0:
        markers = markers.with_columns(step=pl.int_range(1, pl.len() + 1))
    # A second engine in the job repeats the numbers, and a resumed run does not begin at 1.
    markers = markers.filter(step > step.cum_max().shift(fill_value=0))
    steps = step.diff().fill_null(pl.min_horizontal(step, step.diff().min()))
    return markers.select("at", "step", steps.alias("steps"), "stamp_ms", own_ms.alias("own_ms")).cast(_ENDS)  # type: ignore[arg-type]


def _ends_in_traffic(calls: pl.DataFrame) -> pl.DataFrame:
    """With no markers: a step ends with the scalar all-reduces of the optimizer, which follow its gradients' reductions."""
    op, small = pl.col("op"), pl.col("printed_bytes") <= SCALAR_BYTES
    if calls["rolled_ms"].count():
        return pl.DataFrame(schema=_ENDS)
    scalar = (op == Op.ALL_REDUCE) & small
    reductions = calls.filter(op.is_in([Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER]))
    last_scalars = reductions.filter(scalar & ~scalar.shift(-1, fill_value=False) & ((~scalar).cum_sum() > 0))["at"]
    ends = pl.col("at").is_in(last_scalars.implode())
    if not (calls["op"] == Op.REDUCE_SCATTER).any():  # Below ZeRO-3 the new weights are gathered before the step ends.
        closing = pl.when(op != Op.ALL_GATHER).then(ends).forward_fill().fill_null(False)
        ends = closing & (op.shift(-1) != Op.ALL_GATHER).fill_null(True)
    found = calls.with_row_index("index").filter(ends)
    lengths = found["index"].diff().drop_nulls()
    if lengths.is_empty() or lengths.value_counts()["count"].max() < 0.5 * lengths.len():  # type: ignore[operator]
        return pl.DataFrame(schema=_ENDS)
    return found.select("at", step=pl.int_range(1, pl.len() + 1), steps=1, stamp_ms="stamp_ms", own_ms=None).cast(_ENDS)  # type: ignore[arg-type]
