"""Steps: wall time from one step's end to the next, by the finest marker that the log has."""

from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, Record, is_record
from commtrace.parsers.formats.deepspeed.runs import Startup
from commtrace.parsers.step_marks import SKIPPED_SHARE
from commtrace.trace.operations import Op

NS_PER_MS = 10**6
SCALAR_BYTES = 8
# Between optimizer steps, `step_microstep` times only a few lines of Python.
_IDLE_STEP_MS = 0.5
_PER_MICRO_BATCH = (Record.MICRO_TIMERS, Record.MICRO_STEP)
_UNSTAMPED = (Record.PIPELINE_STEP, Record.STEP_TIMERS, Record.MICRO_TIMERS)
_ENDS = pl.Schema({"at": pl.UInt32, "step": pl.Int64, "steps": pl.Int64, "stamp_ms": pl.Int64, "own_ms": pl.Float64})


class Steps(NamedTuple):
    ends: pl.DataFrame  # `at`, `step`, `steps`, `stamp_ms`, and `own_ms` if the marker states the time of a step.
    marker: Record | None  # CALL where the traffic itself shows the steps.

    @property
    def on_the_clock(self) -> bool:
        """Whether the ends have times of their own, and do not merely share the last one printed."""
        stamps = self.ends["stamp_ms"].drop_nulls()
        return (stamps.diff() > 0).sum() > 0.75 * (stamps.len() - 1) > 0

    def table(self, startup: Startup, others: pl.DataFrame) -> pl.DataFrame:
        """As `schema.STEPS`. The first row is the warm-up, and steps that overflowed count as such too."""
        stamp, own = pl.col("stamp_ms"), pl.col("own_ms")
        first = pl.int_range(pl.len()) == 0
        start_ms = stamp.shift().fill_null(pl.when(first).then(pl.lit(startup.end_ms, pl.Int64)))
        wall_ms = pl.when(stamp > start_ms).then((stamp - start_ms) / pl.col("steps"))
        better, worse = (wall_ms, own) if self.on_the_clock else (own, wall_ms)
        time_ms = pl.when(first).then(pl.coalesce(better, worse)).otherwise(better)
        return self.ends.select(
            "step",
            "steps",
            start_ns=pl.when(self.on_the_clock).then(stamp * NS_PER_MS - to_ns(time_ms * pl.col("steps"))),
            duration_ns=to_ns(time_ms),
            warmup=first | (self._overflows(others) >= SKIPPED_SHARE * pl.col("steps")),
        )

    def _overflows(self, others: pl.DataFrame) -> pl.Expr:
        """Of each row, by the lines that say so, or else by the running count on the lines of `step=`."""
        said = others.filter(is_record(Record.OVERFLOW)).select("at", count=pl.col("repeats").cast(pl.Int64))
        if said.is_empty():
            rise = pl.col("skipped").diff().fill_null(pl.when(pl.col("step") == pl.col("skipped")).then("skipped"))
            said = others.filter(is_record(Record.STEP)).select("at", count=rise.fill_null(0))
        so_far = pl.concat([pl.Series([0]), said["count"].cum_sum()]).gather(
            said["at"].search_sorted(self.ends["at"], "right")
        )
        return pl.lit(so_far.diff().fill_null(0))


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
    """`calls` are those after start-up. Of equally good markers, the first in STEP_ENDS is taken."""
    markers = {marker: rows for marker in STEP_ENDS if not (rows := others.filter(is_record(marker))).is_empty()}
    if Record.PIPELINE_STEP in markers:  # The pipeline engine prints its timers only with that line.
        markers.pop(Record.STEP_TIMERS, None)
    if Record.MICRO_TIMERS in markers:
        stepped = optimizer_steps(markers[Record.MICRO_TIMERS])
        if stepped.any():
            micro_batches = micro_batches or max(
                stepped.arg_true().diff().drop_nulls().mode(), default=stepped.arg_true()[0] + 1
            )
        elif not micro_batches:
            del markers[Record.MICRO_TIMERS]
    markers = {marker: rows for marker, rows in markers.items() if marker not in _PER_MICRO_BATCH} or markers
    candidates = [Steps(_ends(rows, marker, micro_batches, batch), marker) for marker, rows in markers.items()]
    if not any(steps.on_the_clock for steps in candidates):
        candidates.append(Steps(_ends_in_traffic(calls), Record.CALL))
    found = [steps for steps in candidates if not steps.ends.is_empty()]
    return max(found, key=_merit, default=Steps(pl.DataFrame(schema=_ENDS), None))


def optimizer_steps(micro_timers: pl.DataFrame) -> pl.Series:
    """Which of these lines end a step. One that does not say is taken to."""
    step_ms = micro_timers["text"].str.extract(r"\| step_microstep: ([0-9]+\.[0-9]+)").cast(pl.Float64)
    return (step_ms > _IDLE_STEP_MS).fill_null(value=True)


def _merit(steps: Steps) -> tuple[bool, bool, int]:
    return steps.on_the_clock, steps.on_the_clock or steps.ends["own_ms"].count() > 0, steps.ends.height


def _ends(markers: pl.DataFrame, marker: Record, micro_batches: int | None, batch: int | None) -> pl.DataFrame:
    step, own_ms, lines = pl.col("step"), pl.col("printed_ms"), pl.col("repeats").cast(pl.Int64)
    if marker == Record.THROUGHPUT:
        own_ms = own_ms * pl.lit(batch, pl.Float64)
    if markers["step"].count() == 0:
        per_step = (micro_batches or 1) if marker in _PER_MICRO_BATCH else 1
        of_step = (
            pl.when(lines > 1).then(own_ms * per_step).otherwise(own_ms.rolling_sum(min(per_step, markers.height)))
        )
        markers = markers.with_columns(step=lines.cum_sum() // per_step, printed_ms=of_step)
    # A second engine in the job repeats the numbers, and a resumed run does not begin at 1.
    markers = markers.filter(step > step.cum_max().shift(fill_value=0))
    steps = step.diff().fill_null(pl.min_horizontal(step, step.diff().min()))
    return markers.select("at", "step", steps.alias("steps"), "stamp_ms", own_ms.alias("own_ms")).cast(_ENDS)


def _ends_in_traffic(calls: pl.DataFrame) -> pl.DataFrame:
    """With no markers, a step ends at the optimizer's scalar all-reduces, if they come round regularly."""
    rolled = pl.col("rolled_ms").is_not_null()
    ordered = calls.with_columns(
        index=pl.col("repeats").cast(pl.Int64).cum_sum(),
        gaps=rolled.cum_sum(),
        is_cut=rolled.shift(-1, fill_value=False),
    ).filter(~rolled)
    found = ordered.filter(_ends_a_step(ordered), ~pl.col("is_cut"))
    length, is_unbroken = pl.col("index").diff(), pl.col("gaps").diff() == 0
    lengths = found.select(length.filter(is_unbroken))["index"].value_counts().sort("count", "index")
    if lengths["count"].sum() < 2 or 2 * lengths["count"][-1] < lengths["count"].sum():
        return pl.DataFrame(schema=_ENDS)
    # Calls that were rolled up still tell how many steps there were.
    steps = pl.when(~is_unbroken).then((length / lengths["index"][-1]).round().clip(1)).otherwise(1)
    ends = found.select("at", "stamp_ms", steps=steps.cast(pl.Int64))
    return ends.with_columns(step=pl.col("steps").cum_sum(), own_ms=None).select(*_ENDS).cast(_ENDS)


def _ends_a_step(calls: pl.DataFrame) -> pl.Expr:
    op = pl.col("op")
    scalar = (op == Op.ALL_REDUCE) & (pl.col("printed_bytes") <= SCALAR_BYTES)
    reductions = calls.filter(op.is_in([Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER]))
    last_scalars = reductions.filter(scalar & ~scalar.shift(-1, fill_value=False) & ((~scalar).cum_sum() > 0))
    ends = pl.col("at").is_in(last_scalars["at"].implode())
    if (calls["op"] == Op.REDUCE_SCATTER).any():
        return ends
    # Below ZeRO-3 the new weights are gathered before the step ends.
    closing = pl.when(op != Op.ALL_GATHER).then(ends).forward_fill().fill_null(False)
    return closing & (op.shift(-1) != Op.ALL_GATHER).fill_null(True)
