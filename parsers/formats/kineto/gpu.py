"""A rank's GPU work: each kernel with its launch, and each collective with what the host said about it."""

import polars as pl

from commtrace.parsers.formats.kineto.notes import NOTES, Place
from commtrace.parsers.formats.kineto.records import Records
from commtrace.parsers.kernel_names import op_of_kernel
from commtrace.trace.operations import POINT_TO_POINT, Op
from commtrace.trace.schema import Kind

DESCRIBED = [name for name in NOTES if name not in ("place", "kernel_stream")]
_STREAMS_PER_DEVICE, _DEVICES_PER_FILE = 2**20, 2**10
STREAMS_PER_FILE = _STREAMS_PER_DEVICE * _DEVICES_PER_FILE


def stream_id(stream: str = "stream") -> pl.Expr:
    """Unique among all files. ROCm numbers each device's streams from 0, so the id holds the device too."""
    own = pl.col(stream).fill_null(0) % _STREAMS_PER_DEVICE + pl.col("device_index") * _STREAMS_PER_DEVICE
    return own + pl.col("file") * STREAMS_PER_FILE


def device_events(records: Records) -> pl.DataFrame:
    """`event` is the row's number. `issued_ns` is the launch, or a stand-in that keeps the stream's order."""
    launches = (
        records.calls.lazy()
        .drop_nulls("correlation")
        .unique(["file", "correlation"], keep="first")
        .select("file", "correlation", "thread", launch_ns="start_ns", returned_ns="end_ns")
    )
    device_index = pl.col("device").fill_null(0).rank("dense").over("file").cast(pl.Int64) - 1
    return (
        records.device.lazy()
        .drop("thread")
        .join(launches, on=["file", "correlation"], how="left", maintain_order="left")
        .with_columns(device_index=device_index % _DEVICES_PER_FILE)
        .with_columns(
            event=pl.int_range(pl.len()),
            recorded_stream="stream",
            stream=stream_id(),
            # The two clocks agree only to some microseconds.
            launch_ns=pl.col("launch_ns").clip(upper_bound=pl.col("start_ns")),
        )
        .with_columns(issued_ns=pl.col("launch_ns").fill_null(0).cum_max().over("stream"))
        .collect(engine="in-memory")
    )


def described_kernels(events: pl.DataFrame, notes: pl.DataFrame) -> pl.DataFrame:
    """`event` and the `DESCRIBED` columns of each communication kernel, from the best note that has each."""
    kernels = events.filter(pl.col("kind") == Kind.COMM)
    launched = kernels.drop_nulls("launch_ns").select("event", "thread", "launch_ns").sort("launch_ns")
    own = notes.filter(pl.col("place") == Place.KERNEL).join(
        kernels, left_on=["file", "start_ns", "kernel_stream"], right_on=["file", "start_ns", "recorded_stream"]
    )
    record, annotation, operator = (
        enclosing(launched, notes.filter(pl.col("place") == place), "launch_ns")
        for place in (Place.RECORD, Place.ANNOTATION, Place.OPERATOR)
    )
    told = pl.concat([own["event"].filter(own["op"].is_not_null()), record["event"].filter(record["op"].is_not_null())])
    batches = _batches(launched, notes, told)
    found = [table.select("event", *DESCRIBED) for table in (own, record, batches, annotation, operator)]
    return (
        pl.concat([*found, _from_names(kernels)], how="diagonal")
        .with_columns(op=pl.when(pl.col("op") != Op.OTHER).then("op"))
        .group_by("event", maintain_order=True)
        .agg(pl.all().drop_nulls().first())
        .with_columns(pl.col("op").fill_null(Op.OTHER.value))
    )


def enclosing(points: pl.DataFrame, ranges: pl.DataFrame, time: str) -> pl.DataFrame:
    """The `points`, sorted by `time`, that lie in one of their thread's `ranges`, with its columns."""
    joined = points.join_asof(ranges, left_on=time, right_on="start_ns", by="thread", check_sortedness=False)
    return joined.filter(pl.col(time) <= pl.col("end_ns"))


def _batches(launched: pl.DataFrame, notes: pl.DataFrame, told: pl.Series) -> pl.DataFrame:
    """Coalesced calls share a kernel that is launched when the batch closes, after all of their records."""
    calls = notes.filter(pl.col("place") == Place.RECORD, pl.col("op") != Op.OTHER, pl.col("group_size") != 1)
    waiting = calls.join_asof(
        launched, left_on="start_ns", right_on="launch_ns", by="thread", strategy="forward", check_sortedness=False
    ).filter(pl.col("launch_ns") > pl.col("end_ns"), ~pl.col("event").is_in(told.implode()))
    op = pl.col("op")
    size = pl.max_horizontal("elements_in", "elements_out") * pl.col("element_bytes")
    alike = op.n_unique() == 1
    summed = waiting.group_by("event").agg(
        pl.col("label", "group_size", "group_name", "description", "members", "sequence").first(),
        *(pl.when(pl.col(peer).n_unique() == 1).then(pl.col(peer).first()) for peer in ("peer", "peer_in_group")),
        op=pl.when(alike).then(op.first()).when(op.is_in(POINT_TO_POINT).all()).then(pl.lit(Op.SEND_RECV.value)),
        # A link carries both directions at once, so an exchange is as large as its larger side.
        elements_in=pl.max_horizontal(size.filter(op == Op.RECV).sum(), size.filter(op != Op.RECV).sum()),
    )
    return summed.with_columns(elements_out="elements_in", element_bytes=pl.lit(1, pl.Int64))


def _from_names(kernels: pl.DataFrame) -> pl.DataFrame:
    """The last resort."""
    names = kernels["name"].cast(pl.String)
    ops = {name: op_of_kernel(name).value for name in names.unique()}
    return kernels.select("event", op=names.replace_strict(ops, return_dtype=pl.String) if ops else names)
