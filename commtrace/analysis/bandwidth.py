"""Is this bandwidth good? Each operation, group and size against the collective model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from commtrace.analysis.results import Bandwidth, BandwidthRow, Curve, Health, Reference
from commtrace.analysis.run import Run
from commtrace.hardware.cluster import Link
from commtrace.replay.collectives import Placement, collective_cost, fastest_s, placement_alone, placement_of
from commtrace.replay.collectives.caveats import caveats_of
from commtrace.replay.network_rate import AGREEMENT
from commtrace.runtime.units import format_bandwidth, format_percent
from commtrace.trace.calls import clean_if_most_are
from commtrace.trace.facts import Origin
from commtrace.trace.operations import POINT_TO_POINT, ROUTED_FROM_BYTES, ROUTED_SIZES, Op, Role, bus_factor
from commtrace.trace.schema import Timing

# A median this many times the expected time is degraded. A link at half its rate, a common fault, must be over it.
_DEGRADED_FROM: dict[Reference, float] = {"calibrated": 1.4, "stated": AGREEMENT, "default": AGREEMENT}
# Calls this close to the expected time prove the link, however slow the others are.
_SOUND_WITHIN = 1.25
# Launching a call takes up to this long, by NCCL's version and the host's load, which says nothing of the link.
_LAUNCH_S = 2e-4
_TOO_FAST = 0.9
_CALLS_FOR_TAIL = 10
_MOST_ROWS = 400
_CURVE_POINTS = 33
_KEY = ["group_name", "group_size", "op", "placement", "bin"]


class Judged(NamedTuple):
    """A row, with what the findings need besides."""

    row: BandwidthRow
    total_s: float  # On the mean rank that took part.
    expected_s: float | None


class Site(NamedTuple):
    placement: Placement
    reference: Reference
    guessed: bool  # The members are not known, and were taken to be neighbours.


def timed_transfers(run: Run) -> pl.DataFrame:
    """The steady calls that give a bandwidth, with `time_s`."""
    calls = run.comm.lazy().filter(
        run.steady | (pl.col("timing") == Timing.BENCHMARK),
        pl.col("transfer_ns") > 0,
        pl.col("calls") > 0,
        pl.col("timing") != Timing.ENQUEUE,
        pl.col("finished").fill_null(True),
    )
    if run.cluster.backend == "gloo" and run.has_timeline:
        from commtrace.replay.collectives.samples import without_sharing

        calls = without_sharing(calls).with_columns(transfer_ns=pl.col("alone_ns").clip(1))
    paired = pl.col("op").is_in(POINT_TO_POINT)
    return (
        calls.filter(pl.col("size_bytes") > 0, ~pl.col("op").is_in([Op.BARRIER, Op.OTHER]))
        .select(
            *("rank", "group", "group_name", "group_size", "op", "size_bytes", "calls", "lower_bound", "timing"),
            time_s=pl.col("transfer_ns") / 1e9,
            low=pl.when(paired & pl.col("peer").is_not_null()).then(pl.min_horizontal("rank", "peer")),
            high=pl.when(paired & pl.col("peer").is_not_null()).then(pl.max_horizontal("rank", "peer")),
            paired=paired,
        )
        .filter(pl.col("paired") | pl.col("group_size").is_not_null())
        .collect()
    )


def judge_bandwidth(run: Run, calls: pl.DataFrame) -> tuple[Bandwidth, list[Judged]]:
    """`calls` are the `timed_transfers`."""
    ways = calls.select("group", "paired", "low", "high", benchmark=pl.col("timing") == Timing.BENCHMARK)
    distinct = ways.unique(maintain_order=True)
    groups = {row["group"]: row for row in run.trace.groups.iter_rows(named=True)}
    found = [_site(run, way, groups.get(way["group"], {})) for way in distinct.iter_rows(named=True)]
    sites = list(dict.fromkeys(found))
    numbered = distinct.with_columns(placement=pl.Series([sites.index(site) for site in found], dtype=pl.Int32))
    placement = ways.join(numbered, on=ways.columns, nulls_equal=True, maintain_order="left")["placement"]
    rows = _rows(calls.with_columns(placement)).to_dicts()
    judged = [_judged(run, row, sites[row["placement"]]) for row in rows]
    spans: dict[tuple[str, int | None, Op, Site], list[int]] = {}
    for row in rows:
        if site := sites[row["placement"]]:
            spans.setdefault((row["group_name"], row["group_size"], Op(row["op"]), site), []).append(row["size_bytes"])
    curves = [_curve(run, *key, sizes) for key, sizes in spans.items()]
    notes = list(dict.fromkeys(note for *_, op, site in spans for note in _notes(run, op, site)))
    return Bandwidth(rows=[each.row for each in judged], curves=curves, notes=notes), judged


def _site(run: Run, way: dict[str, Any], group: dict[str, Any]) -> Site | None:
    """None if nothing is known of the links that the calls take."""
    members, guessed = _members(run, way, group)
    placement = (placement_alone if way["benchmark"] else placement_of)(members, run.cluster)
    facts, crosses = run.facts, placement.nodes > 1
    if run.cluster.calibration:
        return Site(placement, "calibrated", guessed)
    if run.cluster.backend == "gloo":
        return Site(placement, "stated", guessed) if crosses and facts.node_gbps else None
    if not (facts.gpu or (crosses and facts.node_gbps)):
        return None
    stated = facts.node_gbps if crosses else facts.scale_up or facts.origins.get("gpu") != Origin.DERIVED
    return Site(placement, "stated" if stated and not guessed else "default", guessed)


def _members(run: Run, way: dict[str, Any], group: dict[str, Any]) -> tuple[Sequence[int], bool]:
    if way["low"] != way["high"]:
        return (way["low"], way["high"]), False
    size, gpus = group.get("size") or 2, run.facts.gpus
    members: Sequence[int] = group.get("ranks") or ()
    if not members and run.layout and group.get("name") in set(Role):
        axis = run.layout.axis(Role(group["name"]))
        members = axis.offsets if axis.size == size else ()
    certain = members or way["benchmark"] or (gpus and (size == gpus or gpus <= run.cluster.domain_gpus))
    members = members or range(size)
    return members[:2] if way["paired"] and not way["benchmark"] else members, not certain


def _rows(calls: pl.DataFrame) -> pl.DataFrame:
    """One row for each size, or each range of sizes where there are very many, and one for routed tokens."""
    count, time_s, size = pl.col("calls"), pl.col("time_s"), pl.col("size_bytes")
    is_routed = (pl.col("op") == Op.ALL_TO_ALL) & (pl.col("timing") == Timing.CALL) & (size >= ROUTED_FROM_BYTES)
    is_routed &= size.filter(is_routed).n_unique().over("group_name") > ROUTED_SIZES
    for size_bin in (size, (4 * size.log(2)).round(), size.log(2).round(), (size.log(2) / 2).round()):
        calls = calls.with_columns(bin=pl.when(is_routed).then(-1).otherwise(size_bin))
        if calls.select(_KEY).n_unique() <= _MOST_ROWS:
            break
    pace = time_s / size

    def quantile_s(share: float) -> pl.Expr:
        return pace.filter(count.cum_sum() >= share * count.sum()).first() * size.quantile(0.5, "lower")

    per_rank = count.sum() / pl.col("rank").n_unique()
    spread = (pl.col("timing") == Timing.CALL).all() & (per_rank >= _CALLS_FOR_TAIL)
    return (
        calls.filter(clean_if_most_are(_KEY))
        .sort(pace)
        .group_by(_KEY)
        .agg(
            pl.col("lower_bound").any(),
            size_bytes=size.quantile(0.5, "lower").cast(pl.Int64),
            calls=per_rank.round().cast(pl.Int64),
            total_s=(time_s * count).sum() / pl.col("rank").n_unique(),
            best_s=quantile_s(0.1),
            median_s=quantile_s(0.5),
            tail_s=pl.when(spread).then(quantile_s(0.99)),
            benchmark=(pl.col("timing") == Timing.BENCHMARK).all(),
        )
        .sort(-pl.col("total_s"), *_KEY)
        .head(_MOST_ROWS)
        .sort(_KEY)
    )


def _bus_bytes(op: Op, size_bytes: float, group_size: int | None) -> float:
    return size_bytes * bus_factor(op, group_size or 2)


def _judged(run: Run, row: dict[str, Any], site: Site | None) -> Judged:
    op, size_bytes = Op(row["op"]), row["size_bytes"]
    bus_bytes = _bus_bytes(op, size_bytes, row["group_size"])
    cost = site and collective_cost(run.cluster, op, size_bytes, site.placement)
    verdict, note = _verdict(run, row, site) if site else (Health.UNKNOWN, None)
    shown = BandwidthRow(
        group=row["group_name"],
        group_size=row["group_size"],
        op=op,
        size_bytes=size_bytes,
        calls=row["calls"],
        median_s=row["median_s"],
        busbw_bytes_per_s=bus_bytes / row["median_s"],
        tail_busbw_bytes_per_s=row["tail_s"] and bus_bytes / row["tail_s"],
        expected_busbw_bytes_per_s=bus_bytes / cost.time_s if cost and cost.time_s else None,
        reference=site.reference if site else None,
        link=cost.link.value if cost else None,
        lower_bound=row["lower_bound"],
        verdict=verdict,
        note=note,
    )
    return Judged(shown, row["total_s"], cost.time_s if cost else None)


def _verdict(run: Run, row: dict[str, Any], site: Site) -> tuple[Health, str | None]:
    asked = run.cluster, Op(row["op"]), row["size_bytes"], site.placement
    cost = collective_cost(*asked)
    if row["median_s"] < _TOO_FAST * fastest_s(*asked):
        return Health.TOO_FAST, (
            "No algorithm is this quick on these links. Either they are faster than assumed (check gpu, gpus_per_node "
            "and node_gbps), or the time is only that of starting the call."
        )
    usual = Health.LATENCY_BOUND if cost.latency_s > cost.wire_s else Health.HEALTHY
    limit_s = _DEGRADED_FROM[site.reference] * cost.time_s
    if row["median_s"] <= limit_s:
        return usual, _above_line_rate(run, row, site.placement)
    if not (row["benchmark"] and site.reference == "calibrated"):
        limit_s += _LAUNCH_S
    if row["median_s"] <= limit_s:
        return Health.LATENCY_BOUND, None
    if not row["lower_bound"]:
        return Health.DEGRADED, None
    if row["best_s"] <= _SOUND_WITHIN * cost.time_s:
        return usual, "Where the median is low, the quickest calls show that the link is sound; the others waited."
    return Health.INCONCLUSIVE, None


def _above_line_rate(run: Run, row: dict[str, Any], placement: Placement) -> str | None:
    crosses = placement.nodes > 1
    line_rate = run.cluster.domain_bytes_per_s if crosses else run.cluster.scale_up_bytes_per_s
    if not line_rate or _bus_bytes(Op(row["op"]), row["size_bytes"], row["group_size"]) / row["median_s"] <= line_rate:
        return None
    why = "trees and sums inside each node" if crosses else "sums in the NVLink switch (NVLS)"
    return (
        f"A busbw above the {Link.NETWORK if crosses else Link.SCALE_UP} line rate of {format_bandwidth(line_rate)} "
        f"is valid: busbw assumes one flat ring, and {why} send fewer bytes over that link."
    )


def _curve(run: Run, group: str, group_size: int | None, op: Op, site: Site, sizes: list[int]) -> Curve:
    low, high = math.log(max(1, min(sizes) / 4)), math.log(max(sizes) * 4)
    points = sorted({round(math.exp(low + (high - low) * n / (_CURVE_POINTS - 1))) for n in range(_CURVE_POINTS)})
    times_s = [collective_cost(run.cluster, op, size, site.placement).time_s or math.inf for size in points]
    rates = [_bus_bytes(op, size, group_size) / time_s for size, time_s in zip(points, times_s, strict=True)]
    return Curve(group=group, group_size=group_size, op=op, size_bytes=points, busbw_bytes_per_s=rates)


def _notes(run: Run, op: Op, site: Site) -> Iterator[str]:
    cluster, least = run.cluster, format_percent(1 / _DEGRADED_FROM[site.reference])
    yield f"A call is degraded below {least} of the expected busbw."
    if site.reference == "calibrated":
        yield "Expected values are those of your calibrated cluster."
    elif site.placement.nodes == 1:
        yield f"Expected values inside a node are for {run.facts.gpu} with scale_up={cluster.scale_up}."
    elif run.facts.node_gbps:
        yield f"Expected values between nodes are for {cluster.node_gbps:g} Gb/s of {cluster.fabric} a node."
    else:
        yield (
            f"The network is only a default ({cluster.node_gbps:g} Gb/s of {cluster.fabric} a node), and so are the "
            "verdicts on it; give yours with --assume node_gbps=N or --cluster."
        )
    if site.guessed:
        yield "The members of some groups are not known; they were taken to be neighbouring ranks."
    yield from caveats_of(cluster, op, site.placement)
