"""What the host was doing while its GPU had nothing to run."""

import re

import polars as pl

from commtrace.parsers.formats.kineto.document import Document
from commtrace.parsers.formats.kineto.records import host_operations
from commtrace.runtime.units import format_percent
from commtrace.runtime.words import listed, shortened
from commtrace.trace.notes import Code, Level, Note

# It takes a second pass over the file, which a busy GPU or a large file does not repay.
_IDLE_FROM, _MOST_EVENTS = 0.25, 200_000
_MOST_NAMED = 4
# enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__, Optimizer.step#AdamW.step
_TELLING_RANGE = re.compile(r"enumerate\(DataLoader|Optimizer\.|FSDP::")


def gaps_note(device: pl.DataFrame, document: Document) -> Note | None:
    """`device` has the file's kernels and copies in order, and `document` has been read."""
    start_ns, idle_ns = pl.col("start_ns"), pl.col("idle_ns")
    reached_ns = pl.col("end_ns").cum_max().shift()
    gaps = device.select(at_ns=reached_ns, idle_ns=start_ns - reached_ns).filter(idle_ns > 0)
    total_ns, span_ns = gaps["idle_ns"].sum(), device.select(pl.col("end_ns").max() - start_ns.min()).item()
    if gaps.is_empty() or total_ns < _IDLE_FROM * span_ns or document.decoded > _MOST_EVENTS:
        return None
    gaps = gaps.with_columns(before_ns=idle_ns.cum_sum() - idle_ns)

    def idle_until(times_ns: pl.Series) -> pl.Series:
        gap = gaps[(gaps["at_ns"].search_sorted(times_ns).cast(pl.Int64) - 1).clip(0)]
        return gap["before_ns"] + (times_ns - gap["at_ns"]).clip(0, gap["idle_ns"])

    operations = host_operations(Document(document.source), _TELLING_RANGE).sort("start_ns", -pl.col("end_ns"))
    outermost = operations.filter(start_ns >= reached_ns.fill_null(0))
    name = pl.col("name").cast(pl.String).str.replace(r"^autograd::engine::evaluate_function: |#_.*| \(.*", "")
    shares = outermost.select(
        name, share=(idle_until(outermost["end_ns"]) - idle_until(outermost["start_ns"])) / total_ns
    )
    if shares.is_empty():
        return None
    top = shares.group_by("name").sum().sort(-pl.col("share"), "name").head(_MOST_NAMED)
    named = listed([f"{shortened(name, 40)} ({format_percent(share)})" for name, share in top.rows()])
    rest = format_percent(max(0.0, 1 - float(shares["share"].sum())))
    text = f"While the GPU idles, the host is in {named}. For {rest} of that time it is in Python, between operators."
    return Note(text, Level.HINT, Code.HOST_GAPS)
