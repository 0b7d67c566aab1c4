"""What every kind of breakdown hands back, and the sums by group and operation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec
import polars as pl

from commtrace.analysis.results import Basis, Breakdown, CallTime, GroupTime, Parts
from commtrace.trace.operations import Op

if TYPE_CHECKING:
    from commtrace.replay.replayer import Replay

Row = TypeVar("Row")

_MOST_ROWS = 60
_TIMES = ("transfer_s", "waiting_s", "hidden_s")


class Accounts(NamedTuple):
    breakdown: Breakdown | None = None
    comm: pl.DataFrame | None = None  # The steady calls, with each row's exposed `transfer_s` and `waiting_s`.
    parts_by_rank: Mapping[int, Parts] = {}
    overlap_by_rank: Mapping[int, float] = {}
    overlap: float | None = None
    overlap_basis: Basis | None = None
    replay: "Replay | None" = None
    lacking: tuple[str, ...] = ()  # Facts with which the step could be modelled.
    refusal: str | None = None  # Why it could not be, if not for those.


def tallied(comm: pl.DataFrame, rank_steps: float) -> tuple[list[GroupTime], list[CallTime]]:
    """`comm` has the times of `GroupTime`, in total for each row. `rank_steps` is ranks times steps."""
    totals = [pl.when(pl.col(name).count() > 0).then(pl.col(name).sum() / rank_steps) for name in _TIMES]
    calls, size = pl.col("calls"), pl.col("size_bytes").cast(pl.Float64)
    op = pl.when(pl.col("op") == Op.OTHER).then(pl.col("name").cast(pl.String)).otherwise(pl.col("op").cast(pl.String))
    groups = comm.group_by(group="group_name").agg(totals)
    ops = comm.group_by(group="group_name", op=op.fill_null(Op.OTHER.value)).agg(
        *totals,
        calls_per_step=calls.sum() / rank_steps,
        size_bytes=((size * calls).sum() / calls.filter(size.is_not_null()).sum()).fill_nan(None),
    )
    return _costliest(groups, GroupTime), _costliest(ops, CallTime)


def _costliest(table: pl.DataFrame, row: type[Row]) -> list[Row]:
    cost = pl.col("transfer_s") + pl.col("waiting_s").fill_null(0)
    rows = table.sort(-cost, pl.selectors.string()).head(_MOST_ROWS)
    return [msgspec.convert(fields, row) for fields in rows.to_dicts()]


def speedup_without(time_s: float, step_s: float) -> float | None:
    """None where next to nothing would be left, as in a job that only communicates."""
    return step_s / (step_s - time_s) if time_s < 0.98 * step_s else None
