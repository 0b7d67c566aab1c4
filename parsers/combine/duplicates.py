"""Where several formats saw the same calls of a run, one view is kept, and learns what it can from the others."""

import itertools
from collections.abc import Sequence

import polars as pl

from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.notes import Level
from commtrace.trace.schema import Kind, Timing

_SIZE_TOLERANCE = 0.006  # DeepSpeed prints sizes with two decimals, so 1.00 MB may be half a percent off.
_DERIVED = pl.col("calls_per_step").is_not_null()
_SEEN = (pl.col("kind") == Kind.COMM) & ~_DERIVED


def counted_once(traces: Sequence[Trace]) -> list[Trace]:
    """`traces`, less the calls that a better view also holds. Their groups must be numbered apart."""
    views = list(traces)
    with_events = [n for n, trace in enumerate(traces) if not trace.events.is_empty()]
    if len(with_events) < 2:
        return views
    for better, worse in itertools.combinations(sorted(with_events, key=lambda n: _merit(traces[n]), reverse=True), 2):
        views[better], views[worse] = _settled(views[better], views[worse])
    return views


def _merit(trace: Trace) -> tuple[bool, bool, int, int]:
    """Of two views with the same calls, that which names their callers is the fuller, as AICB's CSV beside its log."""
    seen = trace.events.filter(_SEEN)
    return _has_compute(trace), _is_timed(seen), int(seen["calls"].sum()), seen["caller"].count()


def _has_compute(trace: Trace) -> bool:
    return bool((trace.events["kind"] == Kind.COMPUTE).any())


def _is_timed(events: pl.DataFrame) -> bool:
    return events["duration_ns"].null_count() < events.height


def _settled(better: Trace, worse: Trace) -> tuple[Trace, Trace]:
    ours, theirs = better.events.filter(_SEEN), worse.events.filter(_SEEN)
    if ours.is_empty() or theirs.is_empty() or not _same_calls(ours, theirs):
        return better, worse
    better = better.replace(events=_enriched(better, worse))
    doubled = _SEEN | (pl.col("kind") != Kind.COMM) if _has_compute(better) else _SEEN
    return better, _without(worse, doubled)


def _same_calls(ours: pl.DataFrame, theirs: pl.DataFrame) -> bool:
    if _is_timed(theirs):
        benchmark = any((events["timing"] == Timing.BENCHMARK).any() for events in (ours, theirs))
        if benchmark or not set(ours["rank"].unique()) & set(theirs["rank"].unique()):
            return False
    sizeless = any(events["size_bytes"].null_count() == events.height for events in (ours, theirs))
    return sizeless or not _nearest(_shapes(ours, "size_bytes"), _shapes(theirs, "size_bytes")).is_empty()


def _shapes(events: pl.DataFrame, *columns: str) -> pl.DataFrame:
    return events.select(columns).drop_nulls("size_bytes").unique().sort("size_bytes")


def _nearest(ours: pl.DataFrame, theirs: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Each of `ours` with the one of `theirs` that has its size, as far as that was printed."""
    theirs = theirs.rename({"size_bytes": "their_bytes"})
    pairs = ours.join_asof(
        theirs, left_on="size_bytes", right_on="their_bytes", by=by or None, strategy="nearest", check_sortedness=False
    )
    close = (pl.col("size_bytes") - pl.col("their_bytes")).abs() <= _SIZE_TOLERANCE * pl.col("size_bytes")
    return pairs.filter(close).drop("their_bytes")


def _enriched(better: Trace, worse: Trace) -> pl.DataFrame:
    """The better view's events, with the group and algorithm that all of the other's calls of their shape have."""
    key = ["rank", "op", "size_bytes"]
    members = worse.groups.filter(pl.col("origin") != Origin.ASSUMED).select("group", "ranks")
    theirs = worse.events.filter(_SEEN).select(*key, "group", "algorithm").unique(maintain_order=True)
    theirs = theirs.join(members, on="group", how="left", maintain_order="left")
    # A TUNING line before NCCL 2.23 names no operation, so it speaks for any of its size.
    named = theirs.filter(pl.col("op") != "other")
    by = key[:2] if not named.is_empty() else key[:1]
    agreed = (
        (theirs if named.is_empty() else named)
        .drop_nulls("size_bytes")
        .group_by(*by, "size_bytes")
        .agg(
            their_group=pl.when(pl.col("ranks").is_not_null().all() & (pl.col("ranks").n_unique() == 1)).then(
                pl.col("group").first()
            ),
            their_algorithm=pl.when(pl.col("algorithm").n_unique() == 1).then(pl.col("algorithm").first()),
        )
        .sort("size_bytes")
    )
    learnt = _nearest(_shapes(better.events.filter(_SEEN), *key), agreed, *by)
    sure = better.groups.filter(pl.col("origin") != Origin.ASSUMED, pl.col("size").is_not_null())["group"]
    keeps_group = pl.col("group").is_in(sure.implode()).fill_null(False) | _DERIVED
    return (
        better.events.join(learnt, on=key, how="left", maintain_order="left")
        .with_columns(
            group=pl.when(keeps_group).then("group").otherwise(pl.coalesce("their_group", "group")),
            algorithm=pl.coalesce("algorithm", "their_algorithm"),
        )
        .drop("their_group", "their_algorithm")
    )


def _without(trace: Trace, doubled: pl.Expr) -> Trace:
    """Calls that never finished stay: no timed view has them, and they show where a job hung."""
    unfinished = pl.col("finished").eq_missing(False)
    hung = unfinished | pl.col("call").is_in(pl.col("call").filter(unfinished).drop_nulls().implode()).fill_null(False)
    events = trace.events.filter(~doubled | hung)
    ranks = trace.ranks if events["finished"].eq_missing(False).any() else trace.ranks.with_columns(recorded=None)
    warnings = [note for note in trace.notes if note.level is Level.WARNING]
    return trace.replace(events=events, ranks=ranks, dependencies=None, notes=warnings)
