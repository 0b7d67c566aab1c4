"""How much communication ran beside compute, by exact interval arithmetic."""

import itertools
import math
from typing import NamedTuple

import polars as pl

from commtrace.trace.model import Trace
from commtrace.trace.schema import EVENTS_AT_ONCE, Kind, Timing

ON_THE_CLOCK = pl.col("start_ns").is_not_null() & pl.col("duration_ns").is_not_null() & (pl.col("calls") == 1)
_START, _END = pl.col("start_ns"), pl.col("start_ns") + pl.col("duration_ns")


class Exposure(NamedTuple):
    compute: pl.DataFrame  # With `own_ns`, which add up to the union of a rank's intervals.
    comm: pl.DataFrame  # The same, and `exposed_transfer_ns` and `exposed_wait_ns`, which add up to unions too.

    def overlap_by_rank(self) -> dict[int, float]:
        """Ranks that never communicated have none."""
        shares = self.comm.group_by("rank").agg(overlap=_overlap()).filter(pl.col("overlap").is_finite())
        return dict(shares.iter_rows())

    def overlap(self) -> float | None:
        return self.comm.select(_overlap()).item() if self.comm["own_ns"].sum() else None


def _overlap() -> pl.Expr:
    exposed_ns = (pl.col("exposed_transfer_ns") + pl.col("exposed_wait_ns")).sum()
    return (1 - exposed_ns / pl.col("own_ns").sum()).clip(0, 1)


def recorded_exposure(trace: Trace, comm: pl.DataFrame) -> Exposure:
    """`comm` has the columns of `calls.transfers`."""
    compute = trace.events.lazy().filter(ON_THE_CLOCK, pl.col("kind") == Kind.COMPUTE)
    comm = comm.filter(ON_THE_CLOCK, pl.col("timing") != Timing.ENQUEUE)
    return exposure_of(compute.select("rank", "step", "phase", "start_ns", "duration_ns").collect(), comm)


def exposure_of(compute: pl.DataFrame, comm: pl.DataFrame) -> Exposure:
    """Both tables have `rank`, `start_ns` and `duration_ns`. A call waits first, and its last `transfer_ns` transfer.

    A moment belongs to compute if any ran, else in equal parts to the transfers under way, else to the waits.
    """
    compute, comm = (table.with_columns(pl.col("rank").fill_null(0)) for table in (compute, comm))
    parts = [_before_pushing(compute.filter(some), comm.filter(some)) for some in _batches_of_ranks(compute, comm)]
    computes, comms = zip(*parts, strict=True)
    return Exposure(pl.concat(computes), _with_pushed_transfers(pl.concat(comms)))


def _batches_of_ranks(*tables: pl.DataFrame) -> list[pl.Expr]:
    """No rank's intervals depend on another's."""
    rows = pl.concat(table["rank"].value_counts() for table in tables).sort("rank")
    firsts = rows.filter((pl.col("count").cum_sum() // EVENTS_AT_ONCE).diff() > 0)["rank"].unique(maintain_order=True)
    edges = [-math.inf, *firsts, math.inf]
    return [pl.col("rank").is_between(low, high, closed="left") for low, high in itertools.pairwise(edges)]


def _before_pushing(compute: pl.DataFrame, comm: pl.DataFrame) -> Exposure:
    compute, comm = _with_own_time(compute), _with_own_time(comm).with_row_index("row")
    met_ns = _END - pl.col("transfer_ns").clip(0)
    edges = pl.concat(
        comm.select("row", "rank", at_ns=at_ns, waits=pl.lit(waits), transfers=pl.lit(transfers))
        for at_ns, waits, transfers in ((_START, 1, 0), (met_ns, -1, 1), (_END, 0, -1))
    ).sort("rank", "at_ns")
    # Every rank's counts end at zero, so one running sum serves them all. Each is of the time before its edge.
    waiting, moving = (pl.col(name).cum_sum() - pl.col(name) for name in ("waits", "transfers"))
    free_ns = (pl.col("at_ns").diff() - pl.col("computed_ns").diff()).fill_null(0)
    wait_share = pl.when((moving == 0) & (waiting > 0)).then(free_ns / waiting).otherwise(0.0)
    transfer_share = pl.when(moving > 0).then(free_ns / moving).otherwise(0.0)
    exposed = (
        _with_compute_so_far(edges, compute)
        .select(
            "row",
            exposed_wait_ns=-pl.col("waits") * wait_share.cum_sum(),
            exposed_transfer_ns=-pl.col("transfers") * transfer_share.cum_sum(),
        )
        .group_by("row")
        .agg(pl.all().sum().clip(0))
    )
    return Exposure(compute, comm.join(exposed, on="row", maintain_order="left").drop("row"))


def _with_pushed_transfers(comm: pl.DataFrame) -> pl.DataFrame:
    """A wait beside compute pushes transfers out from under it. They count as waiting, since quicker links gain none.

    That is as much as a rank has exposed beyond the least of those that make as many calls, up to its hidden waits.
    """
    transfer_ns, wait_ns, moved = pl.col("exposed_transfer_ns"), pl.col("exposed_wait_ns"), pl.col("moved")
    hidden_ns = (pl.col("duration_ns") - pl.col("transfer_ns").clip(0) - wait_ns).clip(0)
    ranks = comm.group_by("rank").agg(transfer_ns.sum(), pl.len(), hidden_ns=hidden_ns.sum())
    share = pl.min_horizontal(transfer_ns - transfer_ns.min().over("len"), "hidden_ns") / transfer_ns
    return (
        comm.join(ranks.select("rank", moved=share.fill_nan(0.0)), on="rank", maintain_order="left")
        .with_columns(transfer_ns * (1 - moved), wait_ns + transfer_ns * moved)
        .drop("moved")
    )


def _with_own_time(events: pl.DataFrame) -> pl.DataFrame:
    """Sorted, with `reach_ns`, the latest end so far, and `own_ns`, the time that no earlier event covers."""
    reach_ns = pl.col("reach_ns")
    return (
        events.with_columns(pl.col("duration_ns").clip(0))
        .sort("rank", "start_ns")
        .with_columns(reach_ns=_END.cum_max().over("rank"))
        .with_columns(own_ns=reach_ns - pl.max_horizontal(_START, reach_ns.shift().over("rank")))
    )


def _with_compute_so_far(edges: pl.DataFrame, compute: pl.DataFrame) -> pl.DataFrame:
    totals = compute.select("rank", "start_ns", "reach_ns", total_ns=pl.col("own_ns").cum_sum().over("rank"))
    joined = edges.join_asof(totals, left_on="at_ns", right_on="start_ns", by="rank", check_sortedness=False)
    return joined.with_columns(
        computed_ns=(pl.col("total_ns") - (pl.col("reach_ns") - pl.col("at_ns")).clip(0)).fill_null(0)
    )
