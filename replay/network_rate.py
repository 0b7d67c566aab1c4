"""A stand-in for a network that the input does not name: the rate at which its fastest large transfers ran."""

import math

import msgspec
import polars as pl

from commtrace.hardware.cluster import Cluster
from commtrace.replay.collectives import Placement, collective_cost, placement_of
from commtrace.trace.calls import transfers
from commtrace.trace.model import Trace
from commtrace.trace.operations import RING_PASSES, Op
from commtrace.trace.schema import Phase, Timing

_BOUND_BY_BANDWIDTH_FROM_BYTES = 2**24
# The quickest tenth of a collective's calls hides the least waiting, and is not one lucky reading.
_QUICK = 0.1
_KINDS = 16
_GBPS_RANGE = (0.01, 25_600.0)
# Within this factor either way, the times agree with the GPU's usual network.
_AGREEMENT = 1.5


def evident_node_gbps(trace: Trace, usual: Cluster) -> float | None:
    """None where no transfer between nodes was timed, or the times agree with the `usual` cluster."""
    if trace.events["duration_ns"].is_null().all():
        return None
    timed = (pl.col("transfer_ns") > 0) & (pl.col("timing") != Timing.ENQUEUE) & (pl.col("phase") == Phase.TRAINING)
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
    rates = [
        _matching_gbps(usual, Op(op), size_bytes, placement, time_s)
        for op, size_bytes, time_s, size, ranks in kinds.select("op", "size_bytes", "time_s", "size", "ranks").rows()
        if (placement := placement_of(ranks or range(size), usual)).nodes > 1
    ]
    if not rates or math.isinf(gbps := max(rates)) or 1 / _AGREEMENT < gbps / usual.node_gbps < _AGREEMENT:
        return None
    return float(f"{gbps:.2g}")


def _matching_gbps(cluster: Cluster, op: Op, size_bytes: int, placement: Placement, time_s: float) -> float:
    """Infinite for a time that no network would explain."""
    from scipy.optimize import brentq

    def lateness_s(log_gbps: float) -> float:
        network = msgspec.structs.replace(cluster, node_gbps=math.exp(log_gbps))
        return collective_cost(network, op, size_bytes, placement).time_s - time_s

    low, high = map(math.log, _GBPS_RANGE)
    return math.exp(brentq(lateness_s, low, high, xtol=1e-3)) if lateness_s(high) < 0 < lateness_s(low) else math.inf
