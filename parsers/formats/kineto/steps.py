"""The profiler's steps, and which events belong to each. Every table here has `file`, and is in order of it."""

import polars as pl

from commtrace.trace.schema import Kind

# The range that the profiler opens as it stops is far shorter than this share of a step.
_STUB_SHARE = 0.1
# A host that is held back by a full launch queue keeps the GPU's pace to within this factor.
_OUTRUN = 1.05


def steps_of(marks: pl.DataFrame) -> pl.DataFrame:
    duration_ns = pl.col("duration_ns")
    steps = (
        marks.select(
            "file",
            "start_ns",
            step=pl.col("name").cast(pl.String).str.extract(r"^ProfilerStep#([0-9]+)$").cast(pl.Int64),
            duration_ns=pl.col("end_ns") - pl.col("start_ns"),
        )
        .drop_nulls()
        .unique(["file", "step"], keep="first", maintain_order=True)
        .with_columns(last=pl.col("file").is_last_distinct())
    )
    usual_ns = duration_ns.filter(~pl.col("last")).median().over("file")
    stub = pl.col("last") & (duration_ns < _STUB_SHARE * usual_ns).fill_null(False)
    return steps.filter(~stub).drop("last")


def in_steps(events: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """The GPU lags the host, so an event belongs to the step in which it was launched."""
    end_ns = pl.col("start_ns") + pl.col("duration_ns")
    spans = steps.select("file", "step", at_ns="start_ns", last_end_ns=end_ns.last().over("file"))
    launched = pl.coalesce(name for name in ("launch_ns", "issued_ns", "start_ns") if name in events.columns)
    placed = (
        events.select("file", "event", at_ns=launched)
        .sort("at_ns")
        .join_asof(spans, on="at_ns", by="file", check_sortedness=False)
        .select(pl.when(pl.col("at_ns") <= pl.col("last_end_ns")).then("step").sort_by("event"))
    )
    return events.hstack(placed)


def at_gpu_pace(steps: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """A host that runs ahead ends a step sooner than its kernels can; such a step lasts from their end to their end.

    The kernels of a CUDA graph are reported on many streams, so no one stream shows how long they took.
    """
    start, end = pl.col("start_ns"), pl.col("end_ns")
    work = pl.col("kind") != Kind.COMM
    reach = end.filter(work).cum_max()
    busy_ns = (reach - pl.max_horizontal(start.filter(work), reach.shift())).sum()
    spans = (
        events.drop_nulls("step").group_by("file", "step").agg(busy_ns=busy_ns, first_ns=start.min(), last_ns=end.max())
    )
    own_ns = pl.col("last_ns") - pl.max_horizontal("first_ns", pl.col("last_ns").shift().over("file"))
    outran = pl.col("busy_ns") > _OUTRUN * pl.col("duration_ns")
    return steps.join(spans, on=["file", "step"], how="left", maintain_order="left").select(
        "file",
        "step",
        "start_ns",
        duration_ns=pl.when(outran).then(pl.max_horizontal(own_ns, "busy_ns")).otherwise("duration_ns"),
    )
