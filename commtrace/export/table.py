"""A run's events as CSV that a spreadsheet opens without running anything."""

import polars as pl

from commtrace.export.replayed import Run
from commtrace.runtime.output import Output, text_kind

CSV = text_kind("an exported CSV", "rank,stands_for,step,phase,")
ROWS_AT_ONCE = 100_000
# A cell that starts with one of these is a formula. In some locales a semicolon or a tab starts a cell too.
_FORMULA = r"(^|[;\t\r\n])(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"


def event_table(run: Run) -> pl.DataFrame:
    """The events with their groups spelled out. Times are in seconds from the first, which a spreadsheet can hold."""
    trace, zero_ns = run.trace, pl.min_horizontal(pl.col("start_ns").min(), pl.col("launch_ns").min())
    groups = trace.groups.select("group", group_name="name", group_size="size")
    folded = {proxy: len(ranks) for proxy, ranks in run.stands_for.items()}
    return trace.events.join(groups, on="group", how="left", maintain_order="left").select(
        "rank",
        pl.col("rank").replace_strict(folded, default=1, return_dtype=pl.Int32).alias("stands_for"),
        "step",
        "phase",
        pl.col("kind").cast(pl.String).fill_null("host"),
        "op",
        "name",
        pl.col("group_name").alias("group"),
        *("group_size", "peer", "call", "size_bytes", "calls", "calls_per_step", "stream"),
        ((pl.col("launch_ns") - zero_ns) / 1e9).alias("launch_s"),
        ((pl.col("start_ns") - zero_ns) / 1e9).alias("start_s"),
        (pl.col("duration_ns") / 1e9 / (pl.col("calls").clip(1) if run.replayed else 1)).alias("duration_s"),
        *("timing", "finished", "algorithm", "origin"),
    )


def write_csv(run: Run, output: Output) -> int:
    """Gives the number of rows."""
    return write_table(event_table(run), output)


def write_table(table: pl.DataFrame, output: Output) -> int:
    texts = pl.col(pl.String, pl.Categorical).cast(pl.String)
    table = table.with_columns(texts.str.replace_all(_FORMULA, "${1}'${2}"))
    with output.file() as file:
        for start in range(0, table.height or 1, ROWS_AT_ONCE):
            part = table.slice(start, ROWS_AT_ONCE)
            file.write(part.write_csv(include_header=not start, float_precision=9, float_scientific=False).encode())
    return table.height
