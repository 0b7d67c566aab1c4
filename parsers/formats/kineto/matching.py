"""Which events on different ranks are one call, and by how much the ranks' clocks differ.

Every table here holds communication events in order of launch, with `rank`, `event`, `op`, `start_ns` and `end_ns`.
"""

import polars as pl

from commtrace.trace.operations import POINT_TO_POINT, Op

# No member of these can end before all have begun, and all end at nearly the same moment.
_SYNCHRONISING = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.BARRIER)
# Recordings that were started by a timer differ by less than this many calls of one kind at their edges.
_MAX_SHIFT = 64
_CALLS_COMPARED = 256
_CALLS_AT_ONCE = 2**12  # Each takes a row for every shift.
# Ends that agree this well are as good as equal, and the smaller clock difference decides.
_JITTER_NS = 20_000
# The ends of a long collective differ by less than this share of its time.
_END_SPREAD = 0.02
# Two hosts' clocks drift apart by less than this during a recording.
_DRIFT_NS = 1_000_000

_CHANNEL = ["group", "kind", "low", "high", "bytes"]


def with_calls(comm: pl.DataFrame) -> pl.DataFrame:
    """`comm` with `call`, which an event may have to itself."""
    op, rank, peer = pl.col("op"), pl.col("rank"), pl.col("peer")
    paired = op.is_in(POINT_TO_POINT)
    comm = comm.filter(~paired | peer.is_not_null()).with_columns(
        kind=pl.when(op == Op.RECV).then(pl.lit(Op.SEND.value)).otherwise(op.cast(pl.String)),
        low=pl.when(op == Op.SEND)
        .then(rank)
        .when(op == Op.RECV)
        .then(peer)
        .when(paired)
        .then(pl.min_horizontal(rank, peer))
        .otherwise(-1),
        high=pl.when(op == Op.SEND)
        .then(peer)
        .when(op == Op.RECV)
        .then(rank)
        .when(paired)
        .then(pl.max_horizontal(rank, peer))
        .otherwise(-1),
        bytes=pl.when(op.is_in([Op.ALL_REDUCE, Op.BROADCAST, Op.REDUCE])).then("size_bytes").fill_null(-1),
        # Sends count on each rank alone, so their numbers differ at the two ends.
        sequence=pl.when(~paired).then("sequence"),
    )
    comm = comm.with_columns(
        channel=pl.struct(_CHANNEL).rank("dense"), counted=pl.col("sequence").is_not_null().all().over(_CHANNEL)
    )
    by_sequence = comm.filter("counted").with_columns(
        era="sequence", nth=pl.int_range(pl.len()).over("channel", "rank", "sequence")
    )
    rest = comm.filter(~pl.col("counted"))
    stepped = _share_steps(comm)
    keyed = pl.concat([by_sequence, _by_step(rest) if stepped else _by_time(rest)])
    return keyed.with_columns(call=pl.struct("channel", "era", "nth").rank("dense").cast(pl.Int64))


def mended(calls: pl.DataFrame) -> pl.DataFrame:
    """The calls of several members, on one clock, after a second try at those that counting could not match.

    Counting fails where the profiler dropped events, and where a group's members are unknown (`countable` is false).
    Events of one kind that ran at the same time and ended together are then one call.
    """
    start, end, synchronising = pl.col("start_ns"), pl.col("end_ns"), pl.col("op").is_in(_SYNCHRONISING)
    sound = (pl.len().over("call") > 1) & pl.col("countable") & ~(synchronising & _missed_each_other(_DRIFT_NS))
    duration = end - start
    together = end.diff() <= _JITTER_NS + pl.min_horizontal(duration, duration.shift()) * _END_SPREAD
    joins = (pl.col("channel").diff() == 0) & (start < end.shift()) & together
    regrouped = (
        calls.filter(~sound & synchronising)
        .with_columns(pl.col("channel").cast(pl.Int64))
        .sort("channel", "end_ns", "rank")
        .with_columns(call=-(~joins.fill_null(False)).cum_sum().cast(pl.Int64))
        .filter(
            ((pl.len() == pl.col("rank").n_unique()) & pl.len().is_between(2, pl.col("members").max())).over("call")
        )
    )
    whole = pl.concat([calls.filter(sound), regrouped], how="vertical_relaxed")
    return whole.with_columns(call=pl.col("call").rank("dense").cast(pl.Int64) - 1)


def _share_steps(comm: pl.DataFrame) -> bool:
    ranks = comm.drop_nulls("step").group_by("step").agg(pl.col("rank").n_unique())["rank"]
    return bool((ranks > 1).any())


def _by_step(comm: pl.DataFrame) -> pl.DataFrame:
    """The n-th of its step. What was launched before the first step is counted backwards from it."""
    early = pl.col("step").is_null() & (pl.col("step").is_not_null().cum_sum().over("channel", "rank") == 0)
    position = pl.int_range(pl.len())
    return comm.with_columns(era=pl.when(early).then(-1).otherwise(pl.col("step").fill_null(-2))).with_columns(
        nth=pl.when(pl.col("era") == -1).then(position - pl.len()).otherwise(position).over("channel", "rank", "era")
    )


def _by_time(comm: pl.DataFrame) -> pl.DataFrame:
    """The n-th of all, shifted on each rank so that its calls end in the same rhythm as the first member's."""
    comm = comm.with_columns(era=pl.lit(0, pl.Int64), nth=pl.int_range(pl.len()).over("channel", "rank"))
    ends = comm.select("channel", "rank", "nth", "end_ns", first=pl.col("rank").min().over("channel"))
    reference = ends.filter(pl.col("rank") == pl.col("first")).select("channel", target="nth", reference_ns="end_ns")
    reference = reference.filter(pl.col("target") < _CALLS_COMPARED + _MAX_SHIFT)
    some_ranks = (pl.col("rank").rank("min") // _CALLS_AT_ONCE).alias("batch")
    fits = [
        _best_shifts(own, reference) for _, own in ends.filter(pl.col("nth") < _CALLS_COMPARED).group_by(some_ranks)
    ]
    if not fits:
        return comm
    shifted = comm.join(pl.concat(fits), on=["channel", "rank"], how="left", maintain_order="left")
    return shifted.with_columns(pl.col("nth") + pl.col("shift").fill_null(0)).drop("shift")


def _best_shifts(own: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    """Per rank and channel. The one with the most calls fixes the clock, which then decides for the others."""
    lead = pl.col("reference_ns") - pl.col("end_ns")
    fits = (
        own.join(pl.DataFrame({"shift": range(-_MAX_SHIFT, _MAX_SHIFT + 1)}), how="cross")
        .with_columns(target=pl.col("nth") + pl.col("shift"))
        .join(reference, on=["channel", "target"])
        .group_by("channel", "rank", "first", "shift")
        .agg(pairs=pl.len(), lead_ns=lead.median(), spread_ns=(lead - lead.median()).abs().median())
        .filter(2 * pl.col("pairs") > pl.col("pairs").max().over("channel", "rank"))
        .filter(pl.col("spread_ns") <= 2 * pl.col("spread_ns").min().over("channel", "rank") + _JITTER_NS)
    )
    main = pl.col("channel") == pl.col("channel").sort_by("pairs", "channel").last()
    clock_ns = (
        pl.col("lead_ns").filter(main).sort_by(pl.col("lead_ns").filter(main).abs()).first().over("rank", "first")
    )
    best = fits.sort((pl.col("lead_ns") - clock_ns).abs(), "shift").unique(["channel", "rank"], keep="first")
    return best.select("channel", "rank", "shift")


def clock_offsets(calls: pl.DataFrame, one_host: bool) -> pl.DataFrame:
    """`rank` and the `offset_ns` that puts it on the clock of the lowest rank that it is linked to by calls."""
    anchors = calls.filter(
        "countable", pl.col("op").is_in(_SYNCHRONISING + POINT_TO_POINT), pl.len().over("call") > 1
    ).select("rank", "call", "start_ns", "end_ns", strong=pl.col("op").is_in(_SYNCHRONISING))
    if one_host and anchors.filter("strong").filter(_missed_each_other()).is_empty():
        return pl.DataFrame(schema={"rank": pl.Int32, "offset_ns": pl.Int64})
    anchors = anchors.join(_islands(anchors), on="rank")
    offsets = anchors.select(rank=pl.col("island").unique()).with_columns(offset_ns=pl.lit(0, pl.Int64))
    strong, any_strong = pl.col("strong"), pl.col("strong").any().over("island")
    while not (loose := anchors.join(offsets, on="rank", how="anti")).is_empty():
        placed = anchors.join(offsets, on="rank")
        ends = placed.group_by("call").agg(true_ns=_median(pl.col("end_ns") + pl.col("offset_ns")))
        # Ends of sends and receives agree less well, so they serve only to reach one rank of another pipeline stage.
        lowest = pl.col("rank") == pl.col("rank").min().over("island")
        linked = (
            loose.with_columns(strong_left=any_strong)
            .join(ends, on="call")
            .filter(pl.when(any_strong).then(strong).otherwise(lowest | ~pl.col("strong_left")))
        )
        found = linked.group_by("rank").agg(offset_ns=_median(pl.col("true_ns") - pl.col("end_ns")))
        offsets = pl.concat([offsets, found])
    return offsets


def _islands(calls: pl.DataFrame) -> pl.DataFrame:
    """Each `rank` and its `island`, which is the lowest rank that any chain of calls links it to."""
    lower: dict[int, int] = {}

    def lowest(rank: int) -> int:
        while lower.setdefault(rank, rank) != rank:
            lower[rank] = lower[lower[rank]]
            rank = lower[rank]
        return rank

    for link in calls.select("rank", first=pl.col("rank").min().over("call")).unique().iter_rows():
        low, high = sorted(map(lowest, link))
        lower[high] = low
    rows = [(rank, lowest(rank)) for rank in lower]
    return pl.DataFrame(rows, schema={"rank": pl.Int32, "island": pl.Int32}, orient="row")


def _median(values: pl.Expr) -> pl.Expr:
    """Without the detour through floats, which cannot hold nanoseconds since 1970."""
    return values.sort().get(pl.len() // 2)


def _missed_each_other(slack_ns: int = 0) -> pl.Expr:
    return (pl.col("start_ns").max() > pl.col("end_ns").min() + slack_ns).over("call")


def without_circles(calls: pl.DataFrame) -> pl.DataFrame:
    """`calls` less those at which a replay, in which all members meet, could deadlock.

    A buffered send can end before its receive begins. That is harmless unless the sender goes on to a call that
    meets sooner. Without those, meeting times rise along every chain of dependencies, so none can return.
    `released_ns` is the soonest that anything that follows an event can start.
    """
    calls = calls.with_columns(met_ns=pl.col("start_ns").max().over("call")).sort("start_ns", "event")
    later = calls.select("rank", later_ns="start_ns", next_met_ns=pl.col("met_ns").cum_min(reverse=True).over("rank"))
    overtaken = (
        calls.with_columns(pl.max_horizontal("released_ns", pl.col("start_ns") + 1))
        .sort("released_ns")
        .join_asof(
            later, left_on="released_ns", right_on="later_ns", by="rank", strategy="forward", check_sortedness=False
        )
        .filter(pl.col("next_met_ns") <= pl.col("met_ns"))
    )
    return calls.join(overtaken, on="call", how="anti")
