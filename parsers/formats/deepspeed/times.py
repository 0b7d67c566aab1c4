"""How long each call took: the repair of running totals, and the digits that the printed bandwidth adds."""

import polars as pl

from commtrace.trace.operations import Op

# In these versions the logger reads its timer without resetting it, so it prints the sum so far under the call's label.
_FIRST_WITH_TOTALS, _LAST_WITH_TOTALS = (0, 18, 3), (0, 19, 8)
VERSIONS_WITH_TOTALS = "0.18.3 to 0.19.8"
# A sweep over ever larger messages has rising times too, but not this many.
_LONGEST_SWEEP = 40
_ROUNDING_MS = 0.005
_BITS_PER_MS_PER_GBPS = 1e6
# DeepSpeed multiplies the algbw of these by the world size, whatever their group.
SCALED_BY_WORLD = (Op.ALL_GATHER, Op.REDUCE_SCATTER)


def prints_totals(version: tuple[int, ...] | None) -> bool | None:
    return None if version is None else _FIRST_WITH_TOTALS <= version <= _LAST_WITH_TOTALS


def are_running_totals(calls: pl.DataFrame, version: tuple[int, ...] | None = None) -> bool:
    """Whether times only ever rise under each label. The version line is usually missing."""
    rise, growth = (pl.col(name).diff().over("label") for name in ("printed_ms", "printed_bytes"))
    pairs, rises, falls, unexplained = (
        calls.filter(pl.col("rolled_ms").is_null())
        .select(rise=rise, growth=growth)
        .select(
            pairs=pl.col("rise").count(),
            rises=(pl.col("rise") > 0).sum(),
            falls=(pl.col("rise") < 0).sum(),
            unexplained=((pl.col("rise") > 0) & (pl.col("growth") <= 0)).sum(),
        )
        .row(0)
    )
    if falls > pairs // 1000 or rises == 0:
        return False
    if (known := prints_totals(version)) is not None:
        return known or rises > _LONGEST_SWEEP  # A build from source bears the number of the release after it.
    return bool(rises >= 0.8 * pairs and (unexplained >= 2 or rises > _LONGEST_SWEEP))


def own_ms(running_totals: bool) -> pl.Expr:
    """A record that was rolled up keeps the largest of its totals, so the next call can still be told from it."""
    printed = pl.col("printed_ms")
    if running_totals:
        printed = (printed - printed.cum_max().shift(fill_value=0).over("label")).round(2)
    return pl.coalesce("rolled_ms", printed)


def without_unknown_firsts(calls: pl.DataFrame) -> pl.DataFrame:
    """In an excerpt of running totals, each label's first line also holds the calls before the excerpt."""
    time, first = pl.col("time_ms"), pl.col("label").is_first_distinct()
    by_label = calls.group_by("label").agg(too_long=time.first() > 2 * time.slice(1).max())
    return calls.with_columns(pl.when(~first).then(time)) if by_label["too_long"].any() else calls


def refined_ms(world_size: int | None) -> pl.Expr:
    """`time_ms` with more digits where it has under three, since algbw was worked out before rounding."""
    time, algbw, op = pl.col("time_ms"), pl.col("algbw_gbps"), pl.col("op")
    scale = pl.when(op == Op.ALL_REDUCE).then(2).when(op.is_in(SCALED_BY_WORLD)).then(world_size).otherwise(1)
    exact = pl.col("printed_bytes") * 8.0 * scale / (algbw * _BITS_PER_MS_PER_GBPS)
    agrees = (exact - time).abs() <= _ROUNDING_MS + 0.01 * time
    better = (time < 1) & (algbw > 2 * time) & (algbw >= 0.1) & agrees
    return pl.when(better).then(exact.clip(time - _ROUNDING_MS, time + _ROUNDING_MS)).otherwise(time)
