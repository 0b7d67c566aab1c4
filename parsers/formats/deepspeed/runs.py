"""Where a run begins, where its start-up ends, and in which order its files come."""

from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.deepspeed.records import STEP_ENDS, Record, is_record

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


def in_order(records: pl.DataFrame) -> pl.DataFrame:
    """One job's records: other nodes' logs, and then the parts of rank 0's by time.

    Each has its position `at`, and `last_at`, that of the last record before the last of the calls that it stands for.
    """
    if records["file"].n_unique() > 1:
        files = records.group_by("file").agg(
            trains=from_rank_0().any(), first_ms=pl.col("stamp_ms").filter(from_rank_0()).min()
        )
        by_file = records.partition_by("file", as_dict=True)
        records = pl.concat(by_file[file,] for file in files.sort("trains", "first_ms", "file")["file"])
    records = records.with_row_index("at")
    if not records["last_line"].count():
        return records.with_columns(last_at="at")
    start = pl.col("file").rle_id().cast(pl.Int64) * 2**32
    end = start + pl.coalesce("last_line", "line")
    return records.with_columns(last_at=(start + pl.col("line")).search_sorted(end, "right") - 1)


def from_rank_0() -> pl.Expr:
    return is_record(Record.CALL, *_PROGRESS)
