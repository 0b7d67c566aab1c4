"""Which GPU work waited for which, across streams.

By default a trace shows that the host asked a stream to wait, but neither which stream nor for what, so most of this is
inferred. Every table here has the columns `event` and `after`; `events` is that of `gpu.device_events`.
It holds several files, so a join that is by neither thread nor stream must be by file.
"""

import polars as pl

from commtrace.parsers.formats.kineto.gpu import stream_id
from commtrace.parsers.formats.kineto.notes import Place
from commtrace.parsers.formats.kineto.records import Records
from commtrace.trace.facts import Origin
from commtrace.trace.schema import Kind

# In traces of V100 to B200, queued kernels follow each other within 1 to 3 us, one starts within 10 us of its launch's
# return, and one that waited for another stream starts some tens of microseconds after it at most.
_QUEUED_GAP_NS = 5_000
_LAUNCH_LATENCY_NS = 10_000
_WAKE_UP_NS = 100_000

_COLUMNS = {"event": pl.Int64, "after": pl.Int64}
_NAME = pl.col("name").cast(pl.String)
_IS_COMM = pl.col("kind") == Kind.COMM


def dependencies_of(events: pl.DataFrame, records: Records) -> pl.DataFrame:
    def of_files(table: pl.DataFrame, files: pl.Series) -> pl.DataFrame:
        return table.filter(events["file"].gather(table["after"]).is_in(files.implode()))

    streams = events.select("file", "stream").unique().with_columns(nth=pl.int_range(pl.len()).over("file"))
    several = streams.filter(nth=1)["file"]
    found = [(_host_blocks(events, records, streams.drop("nth")), Origin.DERIVED)]
    if not several.is_empty():
        recorded = _recorded_waits(events, records.syncs)
        found.insert(0, (of_files(recorded, several), Origin.MEASURED))
        # CUDA graphs replay their waits without any call, so stalls are read even beside recorded waits.
        stalls = _stalls(events, streams)
        found.append((stalls, Origin.DERIVED))
        unrecorded = several.filter(~several.is_in(recorded["file"].implode()))
        if not unrecorded.is_empty():
            inferred = [(_inputs(events), Origin.DERIVED), *_unseen_waits(events, records, stalls)]
            found += [(of_files(table, unrecorded), origin) for table, origin in inferred]
    return forward_only(events, found)


def forward_only(events: pl.DataFrame, found: list[tuple[pl.DataFrame, Origin]]) -> pl.DataFrame:
    """The dependencies that the recorded times bear out, each with its first origin. They can form no circle."""
    table = pl.concat(
        part.select("event", "after", origin=pl.lit(origin.value))
        .drop_nulls()
        .filter(pl.col("after") < pl.col("event"))
        for part, origin in found
    )
    ended = events["end_ns"].gather(table["after"]) <= events["start_ns"].gather(table["event"])
    return table.filter(ended).unique(["event", "after"], keep="first").sort("event", "after")


def _last(probes: pl.DataFrame, time: str, events: pl.DataFrame, column: str, name: str) -> pl.DataFrame:
    """`probes` with, as `name`, the last event of their `stream` whose `column` is at most `time`."""
    keyed = (
        events.select("stream", pl.col("event").alias(name), _key=column).drop_nulls().sort("_key", maintain_order=True)
    )
    joined = probes.sort(time).join_asof(keyed, left_on=time, right_on="_key", by="stream", check_sortedness=False)
    return joined.drop("_key")


def _first(probes: pl.DataFrame, time: str, events: pl.DataFrame, column: str) -> pl.DataFrame:
    """`probes` with the first `event` of their `stream` whose `column` is at least `time`."""
    keyed = events.select("stream", "event", _key=column).drop_nulls().sort("_key", maintain_order=True)
    return (
        probes.sort(time)
        .join_asof(keyed, left_on=time, right_on="_key", by="stream", strategy="forward", check_sortedness=False)
        .drop("_key")
    )


def _last_done(probes: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """`probes` with `after`, the last event of their `stream` that was issued by `asked_ns` and ended by `done_ns`."""
    both = _last(_last(probes, "asked_ns", events, "issued_ns", "issued"), "done_ns", events, "end_ns", "ended")
    return both.drop_nulls(["issued", "ended"]).with_columns(after=pl.min_horizontal("issued", "ended"))


def _current_stream(probes: pl.DataFrame, events: pl.DataFrame, strategy: str = "backward") -> pl.DataFrame:
    """`probes` with the `stream` of their thread's last (or next) launch at `asked_ns`, collectives aside."""
    launches = events.select("thread", "stream", "launch_ns").filter(events["kind"] != Kind.COMM)
    launches = launches.drop_nulls("launch_ns").sort("launch_ns")
    return probes.sort("asked_ns").join_asof(
        launches,
        left_on="asked_ns",
        right_on="launch_ns",
        by="thread",
        strategy="forward" if strategy == "forward" else "backward",
        check_sortedness=False,
    )


def _with_streams(syncs: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    return syncs.join(events.select("file", "device", "device_index").unique(), on=["file", "device"], nulls_equal=True)


def _recorded_waits(events: pl.DataFrame, syncs: pl.DataFrame) -> pl.DataFrame:
    """From `enable_cuda_sync_events`. Correlation ids rise with every call, so they order launches and records."""
    if syncs.is_empty():
        return pl.DataFrame(schema=_COLUMNS | {"file": pl.Int64})
    waits = _with_streams(syncs, events).filter(_NAME == "Stream Wait Event", pl.col("wait_on_stream") >= 0)
    waits = waits.select(
        "file",
        "correlation",
        waiter=stream_id(),
        stream=stream_id("wait_on_stream"),
        at="wait_on_cuda_event_record_corr_id",
    ).drop_nulls()
    waits = _last(waits, "at", events, "correlation", "after").with_columns(stream="waiter")
    return _first(waits, "correlation", events, "correlation")


def _inputs(events: pl.DataFrame) -> pl.DataFrame:
    """A collective waits for what its thread had put on the stream that it was computing on."""
    comm = events.filter(_IS_COMM).select(
        "file", "event", "thread", own="stream", asked_ns="issued_ns", done_ns="start_ns"
    )
    busiest = events.group_by("file").agg(busiest=pl.col("stream").filter(~_IS_COMM).mode().min())
    probes = _current_stream(comm, events).join(busiest, on="file").with_columns(pl.coalesce("stream", "busiest"))
    return _last_done(probes.filter(pl.col("stream") != pl.col("own")), events)


def _stalls(events: pl.DataFrame, streams: pl.DataFrame) -> pl.DataFrame:
    """An event that was ready, yet started only just after one on another stream ended, waited for that one."""
    previous_ns = pl.col("end_ns").shift(fill_value=0).over("stream")
    stalled = (
        events.select(
            "file",
            "event",
            "start_ns",
            "issued_ns",
            "stream",
            gap_ns=pl.col("start_ns") - previous_ns,
            ready_ns=pl.max_horizontal(previous_ns, pl.col("returned_ns") + _LAUNCH_LATENCY_NS),
        )
        .filter(pl.col("gap_ns") > _QUEUED_GAP_NS, pl.col("start_ns") > pl.col("ready_ns"))
        .rename({"stream": "own"})
    )
    others = events.select("file", "stream", "end_ns", after="event", other_issued_ns="issued_ns")
    candidates = [
        stalled.join_asof(
            others.filter(pl.col("stream").is_in(one_per_file["stream"].implode())).sort("end_ns"),
            left_on="start_ns",
            right_on="end_ns",
            by="file",
            tolerance=_WAKE_UP_NS,
            check_sortedness=False,
        ).filter(
            pl.col("own") != pl.col("stream"),
            pl.col("end_ns") > pl.col("ready_ns"),
            pl.col("other_issued_ns") <= pl.col("issued_ns"),
        )
        for one_per_file in streams.partition_by("nth")
    ]
    return pl.concat(candidates).sort("end_ns", "after").unique("event", keep="last")


def _unseen_waits(events: pl.DataFrame, records: Records, stalls: pl.DataFrame) -> list[tuple[pl.DataFrame, Origin]]:
    """A collective that ended in time stalled nothing, but on a slower network it would.

    Its result is taken to be needed at the first point after its end at which the host asked compute to wait for
    something, and at the latest by the optimizer or the next step.
    """
    seen = stalls.filter(events["kind"].gather(stalls["event"]) != Kind.COMM)["after"]
    pending = events.filter(_IS_COMM, ~pl.col("event").is_in(seen.implode())).select(
        "file", "end_ns", "issued_ns", after="event"
    )
    waits = pl.concat(
        table.select("thread", asked_ns="start_ns")
        for table in (
            _waits_for_work(records.notes),
            _free_stream_waits(events, records),
        )
    )
    work = events.select("kind", "stream", "event", "issued_ns").filter(~_IS_COMM)
    asked = _first(_current_stream(waits, events, "forward"), "asked_ns", work, "issued_ns")
    marks = records.marks.select("thread", asked_ns="start_ns")
    needed = _first(_current_stream(marks, events, "forward"), "asked_ns", work, "issued_ns")
    points = pl.concat([asked.with_columns(sure=True), needed.with_columns(sure=False)]).drop_nulls("event")
    points = points.hstack(events.select("file", "start_ns")[points["event"]]).sort("start_ns", ~pl.col("sure"))
    found = pending.sort("end_ns").join_asof(
        points, left_on="end_ns", right_on="start_ns", by="file", strategy="forward", check_sortedness=False
    )
    found = found.filter(pl.col("asked_ns") >= pl.col("issued_ns"))
    return [(found.filter("sure"), Origin.DERIVED), (found.filter(~pl.col("sure")), Origin.ASSUMED)]


def _waits_for_work(notes: pl.DataFrame) -> pl.DataFrame:
    """The records of `Work.wait`. Before 2024 they have no name, but unlike a call's they hold no `nccl:` range."""
    calls = notes.filter(pl.col("place") == Place.ANNOTATION).select("thread", call_ns="start_ns")
    records = notes.filter(pl.col("place") == Place.RECORD).join_asof(
        calls, left_on="start_ns", right_on="call_ns", by="thread", strategy="forward", check_sortedness=False
    )
    empty = (pl.col("call_ns") > pl.col("end_ns")).fill_null(True)
    return records.filter((pl.col("label") == "wait").fill_null(empty))


def _free_stream_waits(events: pl.DataFrame, records: Records) -> pl.DataFrame:
    """The `cudaStreamWaitEvent` calls that make compute wait, and not a collective or its callback."""
    waits = records.calls.filter(_NAME.str.ends_with("StreamWaitEvent")).select("thread", "start_ns")
    launches = events.select("thread", "launch_ns", comm=_IS_COMM).drop_nulls("launch_ns").sort("launch_ns")
    for strategy in ("backward", "forward"):
        waits = (
            waits.join_asof(
                launches,
                left_on="start_ns",
                right_on="launch_ns",
                by="thread",
                strategy=strategy,
                check_sortedness=False,
            )
            .filter(~pl.col("comm").fill_null(False))
            .select("thread", "start_ns")
        )
    return waits


def _host_blocks(events: pl.DataFrame, records: Records, streams: pl.DataFrame) -> pl.DataFrame:
    """Where the host waited for the GPU, what it launched next on any stream comes after what it waited for."""
    copies = events.filter(_name_has("DtoH.*Pageable", events)).select("file", "correlation", pageable=True).unique()
    blocking = (
        records.calls.join(copies, on=["file", "correlation"], how="left", maintain_order="left")
        .filter(
            _name_has("Synchronize|Memcpy(2D|WithStream|[HD]to[HD])?(_v2)?$", records.calls) | pl.col("pageable"),
            pl.col("thread").is_in(events["thread"].filter(events["kind"] != Kind.COPY).unique().implode()),
        )
        .select("file", "thread", "name", asked_ns="start_ns", done_ns="end_ns")
    )
    if blocking.is_empty():
        return pl.DataFrame(schema=_COLUMNS)
    probes = _current_stream(blocking, events).rename({"stream": "current"}).join(streams, on="file")
    done = _last_done(probes, events)
    end_ns = pl.col("end_ns")
    awaited = done.with_columns(end_ns=events["end_ns"].gather(done["after"])).filter(
        _NAME.str.contains("Device|Ctx")
        | (~_NAME.str.contains("Event") & (pl.col("stream") == pl.col("current")))
        | ((end_ns == end_ns.max().over("thread", "asked_ns")) & (end_ns > pl.col("asked_ns")))
    )
    resumed = awaited.select("file", "after", "done_ns").join(streams, on="file")
    following = _first(resumed, "done_ns", events, "issued_ns")
    following = following.with_columns(awaited_stream=events["stream"].gather(following["after"]))
    return following.group_by("event", "awaited_stream").agg(pl.col("after").max())


def _name_has(pattern: str, table: pl.DataFrame) -> pl.Expr:
    """Searches each name once; a kernel's can be a thousand characters long."""
    names = table["name"].unique()
    return pl.col("name").is_in(names.filter(names.cast(pl.String).str.contains(pattern)).implode())


def asynchronous(events: pl.DataFrame, dependencies: pl.DataFrame) -> pl.DataFrame:
    """`event` and `asynchronous` of each collective: whether the work launched next was free to run beside it."""
    compute_streams = events["stream"].filter(events["kind"] == Kind.COMPUTE).unique()
    following = (
        events.select("file", "issued_ns", next="event", next_start_ns="start_ns")
        .filter(events["kind"] != Kind.COMM)
        .sort("issued_ns", maintain_order=True)
    )
    waiters = dependencies.filter(events["kind"].gather(dependencies["event"]) != Kind.COMM)
    comm = (
        events.filter(_IS_COMM)
        .sort("issued_ns")
        .join_asof(following, on="issued_ns", by="file", strategy="forward", check_sortedness=False)
        .join(
            waiters.group_by("after").agg(waiter=pl.col("event").min()), left_on="event", right_on="after", how="left"
        )
    )
    overlapped = (pl.col("next_start_ns") < pl.col("end_ns")).fill_null(False)
    free = overlapped | (pl.col("waiter") > pl.col("next")).fill_null(False)
    own_stream = ~pl.col("stream").is_in(compute_streams.implode())
    # The last gradient bucket has nothing left to overlap with, yet it is as asynchronous as the others.
    return comm.select("event", asynchronous=own_stream & (free | (free.mean().over("stream", "op") > 0.5)))
