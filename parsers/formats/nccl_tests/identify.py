"""Which operation a table measured, and on how many ranks. Old versions and short pastes print neither."""

from pathlib import PurePath
from typing import NamedTuple

from commtrace.parsers.formats.nccl_tests.benchmark import Benchmark
from commtrace.trace.operations import RING_PASSES, Op, bus_factor, op_from_name

_ROUNDING = 0.00501  # Bandwidths are printed with two decimals.
_MOST_RANKS_TOLD_APART = 4096  # Beyond this (n-1)/n no longer changes in those decimals.


class Identity(NamedTuple):
    op: Op
    ranks: int | None
    warning: str | None = None


def identify(benchmark: Benchmark, assumed_ranks: int | None) -> Identity:
    named = [op_from_name(benchmark.program)] if benchmark.program else None
    ops, listed = named or _ops_by_columns(benchmark), len(benchmark.members()) or assumed_ranks
    fitting = [Identity(op, listed) for op in ops if listed and _fits(benchmark, op, listed)]
    # A paste may have lost some of its Rank lines, or all.
    fitting = fitting or [Identity(op, _ranks(benchmark, op)) for op in ops if _possible_ranks(benchmark, op)]
    fitting = fitting or [Identity(ops[0], listed)]
    if len(fitting) == 1:
        return fitting[0]
    by_name = [one for one in fitting if one.op == op_from_name(PurePath(benchmark.file).name)]
    chosen = (by_name or fitting)[0]
    reason = "from the file's name" if by_name else "as the most usual; put the operation in the file's name if not"
    options = " or ".join(one.op for one in fitting)
    return chosen._replace(
        warning=f"{benchmark.file} does not name its test, {options}; {chosen.op} is taken {reason}."
    )


def _ops_by_columns(benchmark: Benchmark) -> list[Op]:
    """The operations that print such rows, the most usual first (nccl-tests, src/*.cu)."""
    rows = benchmark.rows
    sharded, reduces = any((row.shards or 0) > 1 for row in rows), any(row.reduces for row in rows)
    if any(row.rooted for row in rows):
        return [Op.REDUCE] if reduces else [Op.GATHER, Op.SCATTER] if sharded else [Op.BROADCAST]
    # All-to-all and send-receive cannot run in place, so that half is never checked.
    in_place = rows[-1].checked_in_place
    if not sharded:
        whole = [Op.SEND_RECV] if in_place is False or not reduces else [Op.ALL_REDUCE, Op.SEND_RECV]
        return whole[:1] if in_place else whole
    if reduces:
        return [Op.REDUCE_SCATTER]
    if in_place is not None:
        return [Op.ALL_GATHER if in_place else Op.ALL_TO_ALL]
    if benchmark.columns and "root" not in benchmark.columns:  # Before v2.13 all-to-all had an empty redop column.
        return [Op.ALL_TO_ALL if "redop" in benchmark.columns else Op.ALL_GATHER]
    return [Op.ALL_GATHER, Op.ALL_TO_ALL]


def _fits(benchmark: Benchmark, op: Op, ranks: int) -> bool:
    """Whether the printed bandwidths stand in the ratio that `op` has on `ranks`."""
    row = max(benchmark.rows, key=lambda row: row.algbw)
    factor = bus_factor(op, ranks) if op in RING_PASSES else 1.0
    return op == Op.OTHER or abs(row.algbw * factor - row.busbw) <= _ROUNDING * (1 + factor)


def _possible_ranks(benchmark: Benchmark, op: Op) -> list[int]:
    fastest = max(benchmark.rows, key=lambda row: row.algbw)
    if fastest.shards and fastest.shards > 1:
        return [fastest.shards] if fastest.shards < 2**24 else []
    alone = Benchmark(benchmark.file, rows=[fastest])
    return [ranks for ranks in range(1, _MOST_RANKS_TOLD_APART + 1) if _fits(alone, op, ranks)]


def _ranks(benchmark: Benchmark, op: Op) -> int | None:
    possible = _possible_ranks(benchmark, op)
    return possible[0] if len(possible) == 1 else None
