"""A run in the Trace Event Format, which Perfetto and chrome://tracing open: a process per rank, a track per stream."""

import heapq
from collections.abc import Iterator

import polars as pl

from commtrace.export.replayed import Run
from commtrace.export.table import ROWS_AT_ONCE, event_table
from commtrace.runtime.errors import InputError
from commtrace.runtime.output import Output, text_kind

_OPENING = '{"displayTimeUnit":"ms","traceEvents":[\n'
PERFETTO = text_kind("a Perfetto export", _OPENING + '{"ph":"M","name":"process_name",')
_ARGUMENTS = ("op", "group", "group_size", "size_bytes", "calls", "peer", "call", "step", "algorithm", "finished")
_END_TO_END = "The input has no start times, so each rank's calls are drawn end to end; --replayed gives a timeline."


def write_perfetto(run: Run, output: Output) -> tuple[int, list[str]]:
    """Gives the number of slices, and what to know about them."""
    slices, remarks = _slices(run)
    slices = _on_tracks(slices)
    with output.file() as file:
        file.write(_OPENING.encode())
        for number, part in enumerate(_parts(slices)):
            file.write((b",\n" if number else b"") + part.write_ndjson().rstrip().replace("\n", ",\n").encode())
        file.write(b"\n]}\n")
    return slices.height, remarks


def _slices(run: Run) -> tuple[pl.DataFrame, list[str]]:
    length_s = pl.col("duration_s") * pl.col("calls").clip(1)
    events = event_table(run).with_columns(
        pl.col("rank").fill_null(0), start_s=pl.coalesce("start_s", "launch_s"), length_s=length_s
    )
    remarks = []
    if events["start_s"].null_count() == events.height:
        events = events.with_columns(start_s=(length_s.cum_sum() - length_s).over("rank", "stream"))
        remarks.append(_END_TO_END)
    slices = events.drop_nulls("start_s")
    if slices.is_empty():
        raise InputError("the input times no event, so there is nothing to draw; add --replayed, or export --to csv")
    if slices.height < events.height:
        remarks.append(f"{events.height - slices.height:,} events with no time are not drawn.")
    if run.replayed:
        slices = slices.filter(pl.col("length_s") > 0)
    whole_ns = (pl.col(name).fill_null(0).mul(1e9).round().cast(pl.Int64) for name in ("start_s", "length_s"))
    slices = slices.with_columns(whole_ns).rename({"start_s": "start_ns", "length_s": "length_ns"})
    return slices.sort("rank", "stream", "start_ns", maintain_order=True), remarks


def _on_tracks(slices: pl.DataFrame) -> pl.DataFrame:
    """Viewers drop a slice that half overlaps another on its track, so such a stream gets further ones."""
    stream, end_ns = ("rank", "stream"), pl.col("start_ns") + pl.col("length_ns")
    overlaps = pl.col("start_ns") < end_ns.cum_max().shift()
    crowded = overlaps.any().over(stream)
    parts = [slices.filter(~crowded).with_columns(lane=pl.lit(0, pl.Int64))]
    parts += [part.with_columns(lane=_lanes(part)) for part in slices.filter(crowded).partition_by(stream)]
    return pl.concat(parts).with_columns(track=pl.struct(*stream, "lane").rank("dense"))


def _lanes(slices: pl.DataFrame) -> pl.Series:
    busy: list[tuple[int, int]] = []
    lanes = []
    for start_ns, length_ns in slices.select("start_ns", "length_ns").iter_rows():
        lanes.append(heapq.heappop(busy)[1] if busy and busy[0][0] <= start_ns else len(busy))
        heapq.heappush(busy, (start_ns + length_ns, lanes[-1]))
    return pl.Series(lanes, dtype=pl.Int64)


def _parts(slices: pl.DataFrame) -> Iterator[pl.DataFrame]:
    def described(table: pl.DataFrame, what: str, value: pl.Expr) -> pl.DataFrame:
        return table.select(ph=pl.lit("M"), name=pl.lit(what), pid="pid", tid="track", args=pl.struct(value))

    # Perfetto keeps process and thread 0 for the kernel.
    slices = slices.with_columns(
        pid=pl.col("rank") + 1, label=pl.coalesce(pl.col("name", "op", "kind").cast(pl.String))
    )
    ranks = slices.unique("rank", keep="first").sort("rank")
    others = pl.when(pl.col("stands_for") > 1).then(pl.format(" (and {} like it)", pl.col("stands_for") - 1))
    yield described(ranks, "process_name", pl.format("rank {}{}", "rank", others.otherwise(pl.lit(""))).alias("name"))
    yield described(ranks, "process_sort_index", pl.col("rank").alias("sort_index"))
    tracks = slices.group_by("pid", "track", "stream").agg(pl.col("kind").unique().sort().str.join(", ")).sort("track")
    yield described(
        tracks, "thread_name", pl.coalesce(pl.format("stream {}: {}", "stream", "kind"), "kind").alias("name")
    )
    for kind in slices.partition_by("kind"):
        held = [name for name in _ARGUMENTS if kind[name].null_count() < kind.height]
        for part in kind.iter_slices(ROWS_AT_ONCE):
            yield part.select(
                ph=pl.lit("X"),
                name="label",
                cat="kind",
                pid="pid",
                tid="track",
                ts=(pl.col("start_ns") / 1e3).round(3),
                dur=(pl.col("length_ns") / 1e3).round(3),
                args=pl.struct(held),
            )
