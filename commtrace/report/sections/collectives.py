"""The tables of every collective."""

from collections.abc import Collection, Sequence

from commtrace.report.document import LAUNCH_ONLY, LOWER_BOUND, Cell, Row, Section, Table, number, section, whole
from commtrace.runtime.units import format_bandwidth, format_bytes, format_calls, format_seconds
from commtrace.runtime.words import shortened
from commtrace.trace.calls import Collective
from commtrace.trace.facts import Origin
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
    return shortened(name, 32) + (f"({size})" if size else "")


def collectives_section(collectives: Sequence[Collective], assumed_groups: Collection[str] = ()) -> Section:
    tables = []
    for phase, (title, short) in _PHASES.items():
        own = _told_apart([row for row in collectives if row.phase == phase])
        costs = [(row.total_s or 0, (row.size_bytes or 0) * (row.calls or row.calls_per_step or 0)) for row in own]
        rows = [_cells(row, row.group in assumed_groups) for row in own]
        tables.append(Table(_COLUMNS, rows, title, folded=bool(title), short=short, weights=costs))
    return section("Collectives", *tables)


def _told_apart(rows: Sequence[Collective]) -> list[Collective]:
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
        Cell(shortened(row.name or row.op, 32), tag=None if row.source == Origin.MEASURED else row.source),
        number(row.size_bytes, format_bytes),
        whole(row.calls or None),
        number(row.calls_per_step or None, format_calls),
        number(row.mean_s, format_seconds, LAUNCH_ONLY if row.enqueue_only else None),
        *(number(time_s, format_seconds) for time_s in (row.p99_s, row.total_s, row.wait_s)),
        *(number(rate, format_bandwidth, bound) for rate in (row.algbw_bytes_per_s, row.busbw_bytes_per_s)),
        row.algorithm or "",
    ]
