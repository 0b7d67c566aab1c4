"""A rank that trains on the CPU with gloo: operators are its compute, and gloo's worker threads its other streams."""

import polars as pl

from commtrace.parsers.formats.kineto.gpu import DESCRIBED, enclosing
from commtrace.parsers.formats.kineto.notes import Place
from commtrace.parsers.formats.kineto.waits import forward_only
from commtrace.trace.facts import Origin
from commtrace.trace.operations import Op
from commtrace.trace.schema import Kind

# Python takes some tens of microseconds between two operators; a thread that is idle for longer may be waiting.
_IDLE_NS = 200_000

_NAME = pl.col("name").cast(pl.String)
_IS_CALL = _NAME.str.starts_with("c10d::")
_IS_WAIT = _NAME.str.contains(r"c10d\w*::wait")
_IS_COMM = pl.col("kind") == Kind.COMM


def gloo_transfers(notes: pl.DataFrame) -> pl.DataFrame:
    """Each `gloo:*` range with the `c10d::` call that asked for it: its `caller_thread`, `launch_ns` and operation."""
    # Gloo has no reduce-scatter, and all-reduces the whole input instead.
    family = pl.col("op").replace(Op.REDUCE_SCATTER.value, Op.ALL_REDUCE.value).alias("family")
    ranges = notes.filter(pl.col("place") == Place.ANNOTATION, _NAME.str.starts_with("gloo:"))
    calls = notes.filter(pl.col("place") == Place.OPERATOR, _IS_CALL)
    elements = pl.when(pl.col("op") == Op.BARRIER).then(0).otherwise("elements_in")
    # Two workers may start their calls in either order, so sizes tell them apart where all are known.
    sized = not any(table.select(elements.is_null().any()).item() for table in (ranges, calls))
    key = ["family", "elements"]
    ranges, calls = (table.with_columns(family, elements=elements * sized) for table in (ranges, calls))
    ranges, calls = (table.with_columns(pl.col("elements").fill_null(0)) for table in (ranges, calls))
    calls = calls.with_columns(nth=pl.int_range(pl.len()).over(key))
    made = ranges.join_asof(
        calls.select(*key, "start_ns", made=pl.col("nth") + 1), on="start_ns", by=key, check_sortedness=False
    )
    # First come, first served; a range that outruns the calls was asked for before the recording began.
    position = pl.int_range(pl.len())
    orphans = (position + 1 - pl.col("made").fill_null(0)).clip(0).cum_max()
    paired = made.with_columns(
        nth=pl.when(orphans == orphans.shift(fill_value=0)).then(position - orphans).over(key)
    ).join(
        calls.select(
            *key, "nth", "peer_in_group", "elements_out", asked="op", caller_thread="thread", launch_ns="start_ns"
        ),
        on=[*key, "nth"],
        how="left",
        suffix="_asked",
        maintain_order="left",
    )
    return paired.with_columns(
        op=pl.coalesce("asked", "op"), peer_in_group="peer_in_group_asked", elements_out="elements_out_asked"
    ).select(
        "name", "thread", "caller_thread", "launch_ns", "start_ns", "end_ns", *DESCRIBED, kind=pl.lit(Kind.COMM.value)
    )


def thread_events(operators: pl.DataFrame, transfers: pl.DataFrame) -> pl.DataFrame:
    """Compute and transfers, numbered by start. Transfers never share a stream with compute."""
    callers = transfers["caller_thread"].drop_nulls()
    workers = transfers["thread"].filter(~transfers["thread"].is_in(callers.implode()))
    compute = _outermost(operators.filter(~pl.col("thread").is_in(workers.implode())))
    # A call's part of the work ends where its transfer begins.
    begun = transfers.group_by(thread="caller_thread", start_ns="launch_ns").agg(begun_ns=pl.col("start_ns").min())
    compute = compute.join(begun, on=["thread", "start_ns"], how="left").with_columns(
        end_ns=pl.min_horizontal("end_ns", "begun_ns"), launch_ns="start_ns", kind=pl.lit(Kind.COMPUTE.value)
    )
    return (
        pl.concat([compute.drop("begun_ns"), transfers], how="diagonal")
        .sort("start_ns", _IS_COMM, "end_ns", "thread")
        .with_columns(event=pl.int_range(pl.len()), stream=pl.struct(comm=_IS_COMM, thread="thread").rank("dense") - 1)
    )


def _outermost(operators: pl.DataFrame) -> pl.DataFrame:
    """An operator that contains a call or a wait may have blocked in it, so its parts stand in for it."""
    blocking = operators.filter(_IS_CALL | _IS_WAIT).select("thread", blocks_ns="start_ns", blocked_until_ns="end_ns")
    parts = operators.join_asof(
        blocking, left_on="start_ns", right_on="blocks_ns", by="thread", strategy="forward", check_sortedness=False
    ).filter(_IS_CALL | _IS_WAIT | (pl.col("blocked_until_ns") > pl.col("end_ns")).fill_null(True))
    covered_ns = pl.col("end_ns").cum_max().shift(fill_value=0).over("thread")
    return (
        parts.sort("start_ns", "end_ns", descending=[False, True])
        .filter(pl.col("start_ns") >= covered_ns)
        .filter(~_IS_WAIT)
        .select(operators.columns)
    )


def thread_dependencies(events: pl.DataFrame, marks: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The dependencies, and `event` and `asynchronous` of each transfer.

    A transfer follows its call. The caller waits for it at the first operator after its end that either directly
    follows the call or ends a pause in which a transfer ended; at the latest, at the optimizer or the next step.
    """
    compute = events.filter(~_IS_COMM).select(
        "thread",
        "event",
        "start_ns",
        "end_ns",
        previous=pl.col("event").shift().over("thread"),
        idle_since_ns=pl.col("end_ns").shift().over("thread"),
    )
    comm = events.filter(_IS_COMM).select("launch_ns", done_ns="end_ns", transfer="event", thread="caller_thread")
    calls = enclosing(comm.drop_nulls().sort("launch_ns"), compute, "launch_ns").select(
        "transfer", "thread", "done_ns", call="event"
    )
    resumed = _next(calls, "done_ns", compute)
    direct = pl.col("previous") == pl.col("call")
    paused = (pl.col("idle_since_ns") <= pl.col("done_ns")) & (pl.col("start_ns") - pl.col("idle_since_ns") >= _IDLE_NS)
    resumed = resumed.with_columns(direct=direct.fill_null(False), waited=(direct | paused).fill_null(False))
    waited = resumed.filter("waited")
    marked = _next(marks.select("thread", marked_ns="start_ns"), "marked_ns", compute)
    points = compute.filter(pl.col("event").is_in(pl.concat([waited["event"], marked["event"]]).implode()))
    later = _next(resumed.filter(~pl.col("waited")).select("transfer", "thread", "done_ns"), "done_ns", points)
    found = [
        (calls.select(event="transfer", after="call"), Origin.MEASURED),
        (waited.select("event", after="transfer"), Origin.DERIVED),
        (later.select("event", after="transfer"), Origin.ASSUMED),
    ]
    return forward_only(events, found), resumed.select(event="transfer", asynchronous=~pl.col("direct"))


def _next(points: pl.DataFrame, time: str, compute: pl.DataFrame) -> pl.DataFrame:
    return points.sort(time).join_asof(
        compute, left_on=time, right_on="start_ns", by="thread", strategy="forward", check_sortedness=False
    )
