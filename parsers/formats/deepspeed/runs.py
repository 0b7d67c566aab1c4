"""Where a run begins, where its start-up ends, and which of several files belong together."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, Record, is_record
from commtrace.parsers.run_choice import chosen_among_files
from commtrace.parsers.sources import Source

_PROGRESS = (*STEP_ENDS, Record.SUMMARY)


def run_starts(records: pl.DataFrame) -> list[int]:
    """A run begins where start-up lines follow training, or a second launch.

    Those of another node alone begin none, as its log may simply have been appended.
    """
    shown = is_record(*_PROGRESS, Record.LAUNCH, Record.OPENING, Record.READY)
    marks = records.filter(shown).select("line", "record", progress=is_record(*_PROGRESS))
    marks = marks.filter(~pl.col("progress") | ~pl.col("progress").shift(fill_value=False))
    starts: list[int] = []
    candidate: int | None = None
    trained = launched = False
    for line, record, progress in marks.iter_rows():
        if candidate is None and not progress and (trained or (launched and record == Record.LAUNCH)):
            candidate = line
        if candidate is not None and (progress or record in (Record.LAUNCH, Record.READY)):
            # A stray start-up line amid training is followed by more training, with no engine made in between.
            if not progress or _restarts(records, candidate):
                starts.append(candidate)
                trained = launched = False
            candidate = None
        trained |= progress
        launched |= record == Record.LAUNCH
    return starts


def _restarts(records: pl.DataFrame, line: int) -> bool:
    """At the default log level no line shows that an engine was made, but the launcher's do that a job began."""
    return bool(records.filter(pl.col("line") == line)["text"].str.contains("WORLD INFO|DeepSpeed info").any())


class Startup(NamedTuple):
    end_at: int  # The position of its last record, or -1.
    end_ms: int | None
    seen: bool  # Whether the log shows the engine being made, and so is no excerpt.


def startup_of(records: pl.DataFrame) -> Startup:
    """Up to the last line of an engine's set-up, or else to the end of the first broadcasts of the weights."""
    first_step = records.filter(is_record(*STEP_ENDS))["at"].first()
    before = records if first_step is None else records.filter(pl.col("at") < first_step)
    ready = before.filter(is_record(Record.READY))
    seen = not ready.is_empty()
    if not seen:
        calls = before.filter(is_record(Record.CALL))
        sets_up = pl.col("label").cast(pl.String).str.contains("^(?:broadcast|barrier)")
        # Broadcasts with nothing after them are no start-up, but a benchmark or an excerpt.
        if first_step is not None or not calls.select(sets_up.all()).item():
            ready = calls.filter((~sets_up).cum_sum() == 0)
    if ready.is_empty():
        return Startup(-1, None, seen=False)
    return Startup(ready["at"][-1], ready["stamp_ms"][-1], seen)


def one_run(records: pl.DataFrame, sources: Sequence[Source], run: int | None) -> tuple[pl.DataFrame, list[str]]:
    """The records of one run in order, each with its position `at`.

    Other nodes' logs only add settings, and the parts of a rotated log follow each other. But a file in which rank 0
    starts again, or which covers the same time as the one before, is another run or a copy.
    """
    if records["file"].n_unique() == 1:
        return records.with_row_index("at"), []
    from_rank_0 = is_record(Record.CALL, *_PROGRESS)
    files = (
        records.group_by("file")
        .agg(
            first_ms=pl.col("stamp_ms").filter(from_rank_0).min(),
            last_ms=pl.col("stamp_ms").filter(from_rank_0).max(),
            starts=is_record(Record.READY).any(),
            trains=from_rank_0.any(),
        )
        .sort("first_ms", "file")
    )
    follows = (~pl.col("starts") & (pl.col("first_ms") >= pl.col("last_ms").shift())).fill_null(False)
    runs = files.filter("trains").group_by((~follows).cum_sum().alias("run"), maintain_order=True).agg("file")["file"]
    chosen, warnings = chosen_among_files("DeepSpeed", runs.to_list(), sources, run)
    # With several runs there is no telling to which one another node's log belongs.
    others = files.filter(~pl.col("trains"))["file"].to_list() if runs.len() <= 1 else []
    parts = [records.filter(pl.col("file") == file) for file in (*others, *chosen)]
    return pl.concat(parts).with_row_index("at"), warnings
