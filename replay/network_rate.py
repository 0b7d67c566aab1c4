"""What the input's own times say of a network that it does not name."""

import math
from typing import NamedTuple

import msgspec
import polars as pl

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives import Placement, collective_cost, fastest_s, placement_of
from commtrace.trace.calls import transfers
from commtrace.trace.model import Trace
from commtrace.trace.operations import RING_PASSES, Op, Role
from commtrace.trace.schema import Phase, TimerKind, Timing
from commtrace.trace.steps import steady_timers, steps_with_events

_BOUND_BY_BANDWIDTH_FROM_BYTES = 2**24
# The quickest tenth of a collective's calls hides the least waiting, and is not one lucky reading.
_QUICK = 0.1
_KINDS = 16
_NOT_OF_REPLICAS = "embed|layernorm|tensor-parallel|tied"
_GBPS_RANGE = (0.01, 25_600.0)
# Within this factor either way, the times agree with the GPU's usual network. Beyond it, `analyze` calls them degraded.
AGREEMENT = 1.7


class _Timed(NamedTuple):
    """Calls, each with how often it ran, and the time of them all."""

    calls: list[tuple[Op, int, Placement, float]]
    time_s: float


def evident_node_gbps(trace: Trace, usual: Cluster) -> float | None:
    """None where no transfer between nodes was timed, or the times agree with the `usual` cluster."""
    if quickest := _quickest(trace, usual):
        gbps = max(_matching_gbps(usual, timed) for timed in quickest)
    else:  # A timer may cover only the part that was not hidden, so it can show no more than a slow network.
        gbps = min(usual.node_gbps, _matching_gbps(usual, _by_timers(trace, usual)))
    return None if math.isinf(gbps) or 1 / AGREEMENT < gbps / usual.node_gbps < AGREEMENT else float(f"{gbps:.2g}")


def outruns(trace: Trace, cluster: Cluster) -> bool:
    """Whether most kinds of large transfer were quicker than this cluster's wires."""
    verdicts = [
        timed.time_s < fastest_s(cluster, *timed.calls[0][:3]) / AGREEMENT for timed in _quickest(trace, cluster)
    ]
    return 2 * sum(verdicts) > len(verdicts)


def _quickest(trace: Trace, cluster: Cluster) -> list[_Timed]:
    """Of the last phase: a network that has slowed for good is a slow network."""
    if trace.events["duration_ns"].is_null().all():
        return []
    timed = (pl.col("transfer_ns") > 0) & (pl.col("timing") != Timing.ENQUEUE) & (pl.col("phase") == Phase.TRAINING)
    if (steps := steps_with_events(trace)) is not None:
        timed &= pl.col("step").is_in(steps["step"].implode())
    large = pl.col("op").is_in(list(RING_PASSES)) & (pl.col("size_bytes") >= _BOUND_BY_BANDWIDTH_FROM_BYTES)
    kinds = (
        transfers(trace)
        .filter(timed, large)
        .group_by("group", "op", "size_bytes")
        .agg(time_s=pl.col("transfer_ns").quantile(_QUICK, "lower") / 1e9)
        .join(trace.groups.lazy().drop_nulls("size"), on="group")
        .sort("size", "size_bytes", "group", "op", descending=True)
        .head(_KINDS)
        .collect()
    )
    return [
        _Timed([(Op(op), size_bytes, placement, 1)], time_s)
        for op, size_bytes, time_s, size, ranks in kinds.select("op", "size_bytes", "time_s", "size", "ranks").rows()
        if (placement := placement_of(ranks or range(size), cluster)).nodes > 1
    ]


def _by_timers(trace: Trace, cluster: Cluster) -> _Timed:
    """The replicas' derived calls, against the framework's timers of them on its quickest rank."""
    timers = steady_timers(trace).filter(
        pl.col("kind") == TimerKind.COMM, ~pl.col("name").str.contains(_NOT_OF_REPLICAS)
    )
    if timers.is_empty():
        return _Timed([], 0.0)
    rows = trace.events.drop_nulls("calls_per_step").join(trace.groups.filter(name=Role.DP), on="group")
    rows = rows.filter(pl.col("rank").eq_missing(pl.col("rank").min())).drop_nulls(["size", "size_bytes"])
    calls = [
        (Op(op), size_bytes, placement_of(ranks or range(size), cluster), count)
        for op, size_bytes, size, ranks, count in rows["op", "size_bytes", "size", "ranks", "calls_per_step"].rows()
    ]
    return _Timed(calls, float(timers["min_s"].sum()))


def _matching_gbps(cluster: Cluster, timed: _Timed) -> float:
    """Infinite for a time that no network would explain."""

    def lateness_s(log_gbps: float) -> float:
        network = msgspec.structs.replace(cluster, node_gbps=math.exp(log_gbps))
        return (
            sum(count * collective_cost(network, op, size, on).time_s for op, size, on, count in timed.calls)
            - timed.time_s
        )

    low, high = map(math.log, _GBPS_RANGE)
    if not lateness_s(high) < 0 < lateness_s(low):
        return math.inf
    from scipy.optimize import brentq

    return math.exp(brentq(lateness_s, low, high, xtol=1e-3))
