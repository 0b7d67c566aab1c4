"""The tables of every collective."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from commtrace.analysis.wording import plain_group, plain_kernel
from commtrace.report.document import LAUNCH_ONLY, LOWER_BOUND, Cell, Row, Section, Table, number, section, whole
from commtrace.runtime.units import format_bandwidth, format_bytes, format_calls, format_seconds
from commtrace.trace.calls import Collective
from commtrace.trace.facts import Origin
from commtrace.trace.operations import ROUTED_FROM_BYTES, ROUTED_SIZES, Op, bus_factor
from commtrace.trace.schema import Phase

_PHASES = {Phase.TRAINING: ("", 40), Phase.STARTUP: ("At start-up", 6), Phase.TEARDOWN: ("After training", 6)}
_COLUMNS = (
    "<group",
    "<op",
    "size",
    "calls",
    "/step",
    "mean",
    "p99?",
    "total?",
    "waiting?",
    "algbw",
    "busbw",
    "<algorithm?",
)


def group_label(name: str, size: int | None) -> str:
    return plain_group(name) + (f"({size})" if size else "")


def collectives_section(collectives: Sequence[Collective], assumed_groups: Collection[str] = ()) -> Section:
    tables = []
    for phase, (title, short) in _PHASES.items():
        own = _told_apart(_routed_as_one([row for row in collectives if row.phase == phase]))
        costs = [(row.total_s or 0, (row.size_bytes or 0) * (row.calls or row.calls_per_step or 0)) for row in own]
        rows = [_cells(row, row.group in assumed_groups) for row in own]
        tables.append(Table(_COLUMNS, rows, title, folded=bool(title), short=short, weights=costs))
    return section("Collectives", *tables)


def _routed_as_one(rows: Sequence[Collective]) -> Iterator[Collective]:
    """An MoE's all-to-alls have another size every time. A sweep of sizes has no steps."""
    for _, alike in itertools.groupby(rows, lambda row: (row.group, row.group_size, row.op, _is_routed(row))):
        own = list(alike)
        yield from [_mean_of(own)] if _is_routed(own[0]) and len(own) > ROUTED_SIZES else own


def _is_routed(row: Collective) -> bool:
    is_large = (row.size_bytes or 0) >= ROUTED_FROM_BYTES
    return row.op == Op.ALL_TO_ALL and is_large and row.source == Origin.MEASURED and row.calls_per_step is not None


def _mean_of(rows: Sequence[Collective]) -> Collective:
    calls, total_s = sum(row.calls for row in rows) or 1, sum(row.total_s or 0 for row in rows) or None
    moved_bytes = sum((row.size_bytes or 0) * row.calls for row in rows)
    algbw = moved_bytes / total_s if total_s and rows[0].algbw_bytes_per_s else None
    return msgspec.structs.replace(
        rows[0],
        name=f"all_to_all, {len(rows):,} sizes",
        size_bytes=round(moved_bytes / calls),
        calls=calls,
        calls_per_step=sum(row.calls_per_step or 0 for row in rows),
        total_s=total_s,
        mean_s=total_s and total_s / calls,
        p99_s=None,
        wait_s=sum(row.wait_s or 0 for row in rows) or None,
        algbw_bytes_per_s=algbw,
        busbw_bytes_per_s=algbw and rows[0].group_size and algbw * bus_factor(Op.ALL_TO_ALL, rows[0].group_size),
        lower_bound=any(row.lower_bound for row in rows),
    )


def _told_apart(rows: Iterable[Collective]) -> list[Collective]:
    """Stages whose derived sizes differ only in digits that are not shown get one row, a timed one if there is one."""
    kept: dict[object, Collective] = {}
    for row in rows:
        key = (row.group, row.group_size, row.op, format_bytes(row.size_bytes), row.calls_per_step)
        key_or_row = key if row.source == Origin.DERIVED else row
        kept[key_or_row] = row if row.mean_s else kept.get(key_or_row, row)
    return list(kept.values())


def _cells(row: Collective, group_is_assumed: bool) -> Row:
    bound = LOWER_BOUND if row.lower_bound else None
    return [
        Cell(group_label(row.group, row.group_size), tag=Origin.ASSUMED if group_is_assumed else None),
        Cell(plain_kernel(row.name or row.op), tag=None if row.source == Origin.MEASURED else row.source),
        number(row.size_bytes, format_bytes),
        whole(row.calls or None),
        number(row.calls_per_step or None, format_calls),
        number(row.mean_s, format_seconds, LAUNCH_ONLY if row.enqueue_only else None),
        *(number(time_s, format_seconds) for time_s in (row.p99_s, row.total_s, row.wait_s)),
        *(number(rate, format_bandwidth, bound) for rate in (row.algbw_bytes_per_s, row.busbw_bytes_per_s)),
        row.algorithm or "",
    ]
