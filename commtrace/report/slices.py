"""One step of a recording or a replay as slices to draw: `rank`, `kind`, `name`, `start_s` and `length_s`."""

from collections.abc import Collection

import numpy as np
import polars as pl

from commtrace.replay.workload import NO_TRANSFER, Timeline, Work
from commtrace.runtime.units import format_bytes
from commtrace.trace.calls import may_hide_waiting, transfers
from commtrace.trace.model import Trace
from commtrace.trace.schema import Kind, Phase
from commtrace.trace.steps import steady_step_times

TRANSFER, WAITING, EITHER, BACKWARD = "transfer", "waiting", "either", "backward"
_COLUMNS = ["rank", "kind", "name", "start_s", "length_s"]


def recorded_step(trace: Trace) -> tuple[int | None, pl.DataFrame]:
    """The step's number, or None if all of the recording is taken, and its slices. Empty if events have no clock."""
    placed = (
        pl.col("start_ns").is_not_null()
        & pl.col("duration_ns").is_not_null()
        & (pl.col("phase") == Phase.TRAINING)
        & (pl.col("calls") == 1)
    )
    step = _step_to_show(trace, trace.events.lazy().filter(placed).select("step", "kind").unique().collect())
    events = trace.events.filter(placed)
    if step is not None:  # Quick ranks begin the next step before the last has ended this one.
        end_ns = (pl.col("start_ns") + pl.col("duration_ns")).filter(pl.col("step") == step).max()
        events = events.filter(
            (pl.col("step") == step) | ((pl.col("step") == step + 1) & (pl.col("start_ns") < end_ns))
        )
    comm = transfers(trace.replace(events=events)).collect()
    origin_ns = events.select(pl.min_horizontal("launch_ns", "start_ns").min()).item() or 0
    if (events["kind"] == Kind.COMM).all():  # A log's step begins well before its first call.
        origin_ns = min(origin_ns, trace.steps.filter(pl.col("step").eq_missing(step))["start_ns"].min() or origin_ns)
    rank, start_s = pl.col("rank").fill_null(0), ((pl.col("start_ns") - origin_ns) / 1e9).alias("start_s")
    sizes = {size: f", {format_bytes(size)}" for size in comm["size_bytes"].unique().drop_nulls()}
    size = pl.col("size_bytes").replace_strict(sizes, default="", return_dtype=pl.String).fill_null("")
    calls = comm.select(
        rank,
        start_s,
        name=pl.concat_str("group_name", "op", separator=" ", ignore_nulls=True) + size,
        length_s=pl.col("duration_ns") / 1e9,
        wait_s=pl.col("wait_ns").fill_null(0) / 1e9,
        rest=pl.when(may_hide_waiting()).then(pl.lit(EITHER)).otherwise(pl.lit(TRANSFER)),
    )
    work = events.filter(pl.col("kind") != Kind.COMM).select(
        rank,
        start_s,
        kind=pl.col("kind").cast(pl.String),
        name=pl.coalesce(pl.col("name", "kind").cast(pl.String)),
        length_s=pl.col("duration_ns") / 1e9,
    )
    return step, _slices(work, calls)


def _step_to_show(trace: Trace, held: pl.DataFrame) -> int | None:
    """A trace's first steady step, with which its replay begins too; of a log's, the one nearest the median."""
    steps = steady_step_times(trace).with_columns(off_s=(pl.col("duration_s") - pl.col("duration_s").median()).abs())
    steps = steps.join(held, on="step", how="semi")
    order = ["step"] if (held["kind"] == Kind.COMPUTE).any() else ["off_s", "step"]
    return None if steps.is_empty() else int(steps.sort(order)["step"][0])


def replayed_step(timeline: Timeline) -> pl.DataFrame:
    """Its first step. A rank that stands for others has the number of the first of them."""
    workload, graph = timeline.workload, timeline.workload.graph
    names = [f"{one.group} {one.op}" if one.group and one.op else one.name for one in graph.activities]
    activities = pl.DataFrame({"name": names, "kind": [one.work.value for one in graph.activities]})
    met_s = np.append(timeline.transfer_start_s, 0.0)[graph.transfer]
    end_s = timeline.makespan_s - max(0, round(workload.steps) - 1) * timeline.step_s
    operations = activities[graph.activity].with_columns(
        rank=pl.Series(graph.rank).replace({proxy: ranks[0] for proxy, ranks in workload.stands_for.items()}),
        start_s=timeline.start_s,
        length_s=np.minimum(timeline.end_s, end_s) - timeline.start_s,
        wait_s=np.where(graph.transfer == NO_TRANSFER, 0.0, np.minimum(met_s, end_s) - timeline.start_s),
    )
    if operations["kind"].eq(Work.HOST).sum() >= operations["kind"].eq(Work.COMPUTE).sum() and _launches(timeline):
        operations = operations.filter(pl.col("kind") != Work.HOST)
    is_comm = pl.col("kind") == Work.COMM
    return _slices(operations.filter(~is_comm), operations.filter(is_comm).with_columns(rest=pl.lit(TRANSFER)))


def _launches(timeline: Timeline) -> bool:
    """Whether the host has streams of its own, on which it launches kernels. A recording does not show those."""
    graph = timeline.workload.graph
    on_host = np.array([one.work == Work.HOST for one in graph.activities])[graph.activity]
    return not np.isin(graph.stream[on_host], graph.stream[~on_host]).any()


def _slices(work: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Each call is its wait for the last member, and then its `rest`."""
    start_s, wait_s = pl.col("start_s"), pl.col("wait_s").clip(0)
    backward = (pl.col("kind") == Kind.COMPUTE) & pl.col("name").str.contains("^backward(-compute)?$")
    parts = (
        work.with_columns(kind=pl.when(backward).then(pl.lit(BACKWARD)).otherwise("kind")),
        calls.with_columns(kind=pl.lit(WAITING), length_s=wait_s),
        calls.with_columns(kind="rest", start_s=start_s + wait_s, length_s=pl.col("length_s") - wait_s),
    )
    slices = pl.concat([part.select(_COLUMNS) for part in parts], how="vertical_relaxed")
    return slices.filter(pl.col("length_s") > 0)


def thinned(slices: pl.DataFrame, ranks: Collection[int], most: int) -> pl.DataFrame:
    """About `most` slices of these ranks, each with the `count` that it stands for.

    Those of one kind that are too short to see become one per stretch of time. It is as long as all of them
    together, up to that stretch, so that a busy rank looks busy and an idle one idle.
    """
    slices = slices.filter(pl.col("rank").is_in(list(ranks))).with_columns(count=pl.lit(1, pl.UInt32))
    start_s, length_s = pl.col("start_s"), pl.col("length_s")
    drawn, stretch_s = slices, (slices.select((start_s + length_s).max()).item() or 0) / most
    while drawn.height > most and stretch_s:
        short = length_s < stretch_s
        merged = (
            slices.filter(short)
            .group_by("rank", "kind", stretch=start_s // stretch_s)
            .agg(
                pl.col("name").sort_by(length_s, "name").last(),
                start_s.min(),
                pl.min_horizontal(length_s.sum(), (start_s + length_s).max() - start_s.min()),
                pl.col("count").sum(),
            )
        )
        drawn, stretch_s = pl.concat([slices.filter(~short), merged.select(slices.columns)]), stretch_s * 1.5
        if stretch_s > most * slices.select((start_s + length_s).max()).item():
            break
    return drawn.sort("rank", "start_s", "kind")
