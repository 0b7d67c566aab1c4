"""The transfers of a Trace whose times hold nothing but the transfer, ready to fit a cluster to."""

from typing import Any, NamedTuple

import polars as pl

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives.fitting import Sample
from commtrace.replay.collectives.placement import Placement, placement_alone, placement_of
from commtrace.runtime.errors import InputError
from commtrace.trace.calls import may_hide_waiting, transfers
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import POINT_TO_POINT, Op
from commtrace.trace.schema import Phase, Timing

_BINS_PER_DOUBLING = 4
_ADVICE = "give the output of nccl-tests, or profiler traces of every rank"


class NoSamples(InputError):
    """No transfer of the input can be fitted to."""


class Samples(NamedTuple):
    samples: list[Sample]
    notes: list[str]  # What was left out, and why.


def samples_of(trace: Trace, cluster: Cluster, name: str) -> Samples:
    """One sample for each operation, size and kind of group: the median of its calls. `name` is for messages."""
    timed = _timed(trace)
    if timed.is_empty():
        raise NoSamples(f"{name}: no collective has both a size and a time; {_ADVICE}")
    clean = timed.filter(~may_hide_waiting())
    if clean.is_empty():
        raise NoSamples(f"{name}: only some ranks of each call were recorded, so its time may hide waiting; {_ADVICE}")
    groups = {row["group"]: row for row in trace.groups.iter_rows(named=True)}
    kinds = clean.select("group", "pair_low", "pair_high", "benchmark").unique(maintain_order=True)
    placements = [_placement(kind, groups.get(kind["group"]), trace, cluster) for kind in kinds.iter_rows(named=True)]
    known = list(dict.fromkeys(filter(None, placements)))
    numbers = pl.Series("placement", [one and known.index(one) for one in placements], pl.Int32)
    placed = clean.join(kinds.with_columns(numbers), on=kinds.columns, nulls_equal=True).drop_nulls("placement")
    if placed.is_empty():
        raise NoSamples(
            f"{name}: no timed group is known to span two or more GPUs; give the whole output, or --assume gpus=N"
        )
    left_out = {
        "whose times may hide waiting for ranks that were not recorded": timed.height - clean.height,
        "of groups whose ranks are unknown": clean.height - placed.height,
    }
    return Samples(
        [Sample(Op(op), known[number], round(size), time_ns / 1e9) for op, number, size, time_ns in _medians(placed)],
        [f"Left out {count:,} records {why}." for why, count in left_out.items() if count],
    )


def _timed(trace: Trace) -> pl.DataFrame:
    """Start-up calls are left out, because the first use of a link also sets it up."""
    benchmark = pl.col("timing") == Timing.BENCHMARK
    paired = pl.col("op").is_in(POINT_TO_POINT) & pl.col("peer").is_not_null()
    return (
        without_sharing(transfers(trace).filter(pl.col("transfer_ns") > 0, pl.col("timing") != Timing.ENQUEUE))
        .filter(
            pl.col("size_bytes") > 0,
            pl.col("origin") == Origin.MEASURED,
            pl.col("finished").fill_null(True),
            pl.col("group_size").fill_null(2) > 1,
            ~pl.col("op").is_in([Op.BARRIER, Op.OTHER]),
            benchmark | (pl.col("phase") == Phase.TRAINING),
        )
        .with_columns(
            op=pl.when(pl.col("op").is_in(POINT_TO_POINT)).then(pl.lit(Op.SEND_RECV.value)).otherwise("op"),
            benchmark=benchmark,
            pair_low=pl.when(paired).then(pl.min_horizontal("rank", "peer")),
            pair_high=pl.when(paired).then(pl.max_horizontal("rank", "peer")),
        )
        .collect()
    )


def without_sharing(calls: pl.LazyFrame) -> pl.LazyFrame:
    """Gloo runs a group's calls side by side on the same sockets. Each gets an equal part of their common time."""
    calls = calls.with_row_index("row")
    end_ns, lane = pl.col("start_ns") + pl.col("duration_ns"), ("rank", "group")
    on_clock = calls.drop_nulls("start_ns").filter(~pl.col("op").is_in(POINT_TO_POINT))
    edges = pl.concat(
        on_clock.select("row", *lane, at_ns=at_ns, change=pl.lit(change))
        for at_ns, change in ((end_ns - pl.col("transfer_ns"), 1), (end_ns, -1))
    ).sort(*lane, "at_ns", "change")
    running = (pl.col("change").cum_sum() - pl.col("change")).clip(1)
    served_ns = (pl.col("at_ns").diff().fill_null(0) / running).cum_sum().over(lane)
    alone = (
        edges.with_columns(served_ns=served_ns)
        .group_by("row")
        .agg(alone_ns=pl.col("served_ns").max() - pl.col("served_ns").min())
    )
    return calls.join(alone, on="row", how="left").with_columns(pl.col("alone_ns").fill_null(pl.col("transfer_ns")))


def _placement(kind: dict[str, Any], group: dict[str, Any] | None, trace: Trace, cluster: Cluster) -> Placement | None:
    if kind["pair_low"] != kind["pair_high"]:
        return placement_of((kind["pair_low"], kind["pair_high"]), cluster)
    if group is None or not group["size"]:
        return None
    gpus = trace.facts.gpus
    in_order = kind["benchmark"] or (gpus and (group["size"] == gpus or gpus <= cluster.domain_gpus))
    if not group["ranks"] and not in_order:
        return None
    place = placement_alone if kind["benchmark"] else placement_of
    return place(group["ranks"] or range(group["size"]), cluster)


def _medians(calls: pl.DataFrame) -> list[tuple[Any, ...]]:
    size_bin = (pl.col("size_bytes").log(2) * _BINS_PER_DOUBLING).round().alias("bin")
    medians = calls.group_by("op", "placement", size_bin).agg(pl.col("size_bytes", "alone_ns").median())
    return medians.sort("placement", "op", "bin").drop("bin").rows()
