"""The tables of `log_summary`. Each covers the run so far, and repeats the calls that have a line of their own."""

import dataclasses

import polars as pl

from commtrace.parsers.formats.deepspeed.records import TABLE_LINES, TABLE_ROW, Record, is_record, size_bytes_of
from commtrace.trace.operations import BOOKKEEPING_BYTES, Op

_KEY = ["label", "printed_bytes"]


@dataclasses.dataclass(frozen=True)
class Summary:
    rows: pl.DataFrame  # `label`, `printed_bytes`, `repeats`, `total_ms`, the two bandwidths, and its table's `at`.
    waiting_ms: float | None  # What the last straggler table puts down to waiting for other ranks, start-up aside.
    transfer_ms: float | None
    own_spans: pl.DataFrame  # From `start` to `end`, a straggler table made calls of its own.
    negative_totals: bool  # One call with a faulty time makes them so. The average is trimmed, and holds.


def summary_of(records: pl.DataFrame) -> Summary | None:
    lines = records.filter(is_record(*TABLE_LINES))
    if not (lines["record"] == Record.TABLE_ROW).any():
        return None
    rows = _rows(lines)
    main, stragglers = rows.filter(~pl.col("of_stragglers")), rows.filter("of_stragglers")
    if main.is_empty():  # A paste of the second table alone: rank 0's time is the sum of its two totals.
        main = stragglers.with_columns(first=pl.col("first") + pl.col("second"), third=None, fourth=None)
    if main.is_empty():
        return None
    latest = stragglers.filter(
        pl.col("table") == pl.col("table").max(), ~pl.col("label").str.contains("^(?:broadcast|[a-z_]*barrier)")
    )
    waiting_ms, transfer_ms = (None, None) if latest.is_empty() else latest.select("second", "first").sum().row(0)
    spans = stragglers.group_by(start="table").agg(end=pl.col("at").max()).sort("start")
    is_negative = pl.col("first") < 0
    mended = main.with_columns(
        first=pl.when(is_negative, ~pl.col("of_stragglers"))
        .then(pl.col("second") * pl.col("repeats"))
        .otherwise("first")
    )
    return Summary(_whole_run(mended), waiting_ms, transfer_ms, spans, main.select(is_negative.any()).item())


def _rows(lines: pl.DataFrame) -> pl.DataFrame:
    heading, fields = is_record(Record.SUMMARY, Record.STRAGGLERS), pl.col("fields")
    return (
        lines.with_columns(
            table=pl.when(heading).then("at").forward_fill().fill_null(pl.col("at").min()),
            of_stragglers=pl.when(heading).then(is_record(Record.STRAGGLERS)).forward_fill().fill_null(False),
            fields=pl.col("text").str.extract_groups(TABLE_ROW),
        )
        .with_columns(
            label=pl.when(is_record(Record.TABLE_LABEL))
            .then(pl.col("text").str.strip_chars())
            .forward_fill()
            .over("table")
        )
        .filter(is_record(Record.TABLE_ROW), pl.col("label").is_not_null())
        .select(
            "at",
            "table",
            "of_stragglers",
            "label",
            *(fields.struct[name].cast(pl.Float64) for name in ("first", "second", "third", "fourth")),
            printed_bytes=size_bytes_of(fields),
            repeats=fields.struct["calls"].cast(pl.Int64),
        )
        .filter(pl.col("repeats") > 0)
    )


def _whole_run(rows: pl.DataFrame) -> pl.DataFrame:
    """The latest figures of each row, so a table that was cut short loses nothing. Only a reset makes tables add up."""
    repeats, total = pl.col("repeats"), pl.col("total_ms")
    # Two sizes can print alike.
    tables = rows.group_by("table", *_KEY, maintain_order=True).agg(
        repeats.sum(),
        total_ms=pl.col("first").sum(),
        algbw_gbps=pl.col("third").cast(pl.Float64).last(),
        busbw_gbps=pl.col("fourth").cast(pl.Float64).last(),
    )
    more_calls, more_ms = repeats.diff().over(_KEY), total.diff().over(_KEY)
    went_back = (more_calls < 0) | ((more_calls == 0) & (more_ms.abs() > 0.011))
    return (
        tables.with_columns(went_back=went_back.fill_null(False))
        .with_columns(resets=(pl.col("went_back").any().over("table") & pl.col("table").is_first_distinct()).cum_sum())
        .group_by("resets", *_KEY, maintain_order=True)
        .last()
        .group_by(_KEY, maintain_order=True)
        .agg(repeats.sum(), total.sum(), pl.col("algbw_gbps", "busbw_gbps").last(), at=pl.col("table").last())
        .with_columns(pl.col("label").cast(pl.Categorical))
    )


def steps_counted(summary: Summary, shown: int, least: float) -> int | None:
    """How many steps the table covers by its own counts, if more than the `shown` ones of an excerpt.

    Every step reduces, and below ZeRO-3 gathers, so the rarest such call that is no one-off comes about once a step.
    Evaluation has rarer calls of a few bytes, which the `least` number of steps that the calls' time needs rules out.
    """
    op, rows = pl.col("op"), summary.rows
    gathers = [] if (rows["op"] == Op.REDUCE_SCATTER).any() else [Op.ALL_GATHER]
    recurring = op.is_in([Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER, *gathers]) & (2 * pl.col("repeats") > shown)
    is_possible = (pl.col("printed_bytes") > BOOKKEEPING_BYTES) | (pl.col("repeats") >= least)
    fewest = rows.filter(recurring, is_possible, pl.col("repeats") > 1)["repeats"].min()
    return fewest if isinstance(fewest, int) and fewest > shown > 0 else None


def calls_only_in(summary: Summary, calls: pl.DataFrame) -> pl.DataFrame:
    """The table's calls that have no line, with their mean `time_ms`: all of them, or those before an excerpt."""
    repeats = pl.col("repeats")
    seen = (
        calls.join(summary.rows.select(*_KEY, table_at="at"), on=_KEY)
        .filter(pl.col("at") < pl.col("table_at"))
        .group_by(_KEY)
        .agg(seen=repeats.sum(), seen_ms=(pl.col("time_ms") * repeats).sum())
    )
    return (
        summary.rows.join(seen, on=_KEY, how="left", maintain_order="left")
        .with_columns(repeats - pl.col("seen").fill_null(0), pl.col("total_ms") - pl.col("seen_ms").fill_null(0))
        .filter(repeats > 0)
        .select("at", *_KEY, "name", "caller", "op", repeats, time_ms=pl.col("total_ms") / repeats)
    )
