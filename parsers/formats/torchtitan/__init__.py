"""torchtitan's log. It names no collectives, but gives the facts from which `parsers.derive` works them out."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.formats.torchtitan.facts import facts_of
from commtrace.parsers.formats.torchtitan.scan import MARKERS, Record, scan
from commtrace.parsers.io.shapes import number, of_kind, starts_after
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, marked_job
from commtrace.parsers.step_marks import seconds_of, steps_between, steps_table
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace

NAME = "torchtitan log"
_OPENING = (Record.LAUNCH, Record.CONFIG, Record.GPU, Record.BATCH)
_TELLING = (Record.MESH, Record.BATCH, Record.STEP)
_NO_START = "torchtitan prints its mesh, model and batch as it starts; give the log from its first line."


def _marks(records: pl.DataFrame) -> pl.DataFrame:
    """The `end_s` and `tps` of each logged `step`. Every rank may print it, and it ends with the last of them."""
    line = pl.col("value")
    # Primus prints [20250101 10:00:00], in whole seconds.
    stamp = line.str.extract(r"20[0-9]{2}-?[0-9]{2}-?[0-9]{2} [0-9:]{8}(?:[,.][0-9]{3})?", 0).str.replace_all("-", "")
    tps = number(line.str.extract(r"[tw]ps: +([0-9,]+) ").str.replace_all(",", ""))
    marks = of_kind(records, Record.STEP).select(
        step=pl.col("key").cast(pl.Int64), end_s=seconds_of(stamp, "%Y%m%d %T%.f"), tps=pl.when(tps > 0).then(tps)
    )
    return marks.group_by("step").agg(pl.col("end_s").max(), pl.col("tps").median()).sort("step")


def _steps(marks: pl.DataFrame, facts: Facts) -> pl.DataFrame:
    """No time is printed. It follows from the clock if that is fine, else from each GPU's tokens a second."""
    tokens = facts.global_batch * facts.seq / facts.gpus if facts.global_batch and facts.seq and facts.gpus else None
    gaps = pl.col("step").diff()
    by_rate = marks.select(
        "step",
        "end_s",
        steps=gaps.fill_null(pl.min_horizontal("step", gaps.shift(-1).fill_null(1))),
        duration_s=pl.lit(tokens, pl.Float64) / pl.col("tps"),
    )
    is_fine = (marks["end_s"] % 1 > 0).any()
    if marks["end_s"].has_nulls() or (tokens and not is_fine):
        return by_rate
    by_clock = steps_between(marks, 1e-3 if is_fine else 1.0)
    return pl.concat([by_rate.head(1), by_clock.slice(1)])


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    if of_kind(records, *_TELLING).is_empty():
        return None
    facts = facts_of(records)
    steps = steps_table(_steps(_marks(records), facts.overlay(options.assumed)), begins=bool(facts.seq))
    return Trace.of(facts, steps=steps, hints=[] if facts.gpus and facts.seq else [_NO_START])


def _clues(records: pl.DataFrame) -> Clues | None:
    if of_kind(records, *_TELLING).is_empty():
        return None
    return marked_job(NAME, facts_of(records), _marks(records), begins=False)


def _run_starts(records: pl.DataFrame) -> list[int]:
    """One GPU builds its mesh only after its first step has begun, but before that step's line."""
    return starts_after(records, (*_OPENING, Record.MESH), Record.STEP)


FORMAT = LogFormat(NAME, scan, _build, _clues, _run_starts, markers=MARKERS, states_layout=True)
