"""How the ranks differ, and which of them hold the others up."""

import math
from collections.abc import Callable, Sequence

from commtrace.analysis.results import Diagnosis, RankFigures
from commtrace.report import charts
from commtrace.report.document import Chart, Notes, Row, Section, Table, factor, number, section, whole
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.runtime.words import joined

_MOST_COLUMNS, _MOST_ROWS = 256, 256
_SHORT_ROWS = 8
_LEAST_SPREAD = 0.05  # Of the step. On a narrower scale, noise would look like a fault.


def ranks_section(diagnosis: Diagnosis) -> Section:
    ranks = diagnosis.ranks
    telling = len(ranks) > 1 and any(rank.parts or rank.late_s is not None for rank in ranks)
    return section(
        "Ranks",
        _departures(ranks) if telling else None,
        _by_place(ranks) if telling else None,
        _stragglers(diagnosis),
        _blame(diagnosis),
        _table(ranks) if telling else None,
        Notes(
            [note for note in diagnosis.straggler_notes if note not in diagnosis.verdict]
            if telling or diagnosis.stragglers
            else [],
            short=not diagnosis.stragglers,
        ),
    )


def _times_s(rank: RankFigures) -> dict[str, float]:
    parts = {charts.PARTS[key][0]: time_s for key, time_s in (rank.parts.known() if rank.parts else {}).items()}
    return parts | ({} if rank.late_s is None else {"keeps others waiting": rank.late_s})


def _name(rank: RankFigures) -> str:
    stage = rank.stage is not None and f"stage {rank.stage}"
    return joined((f"rank {rank.rank}", rank.host, stage))


def _departures(ranks: Sequence[RankFigures]) -> Chart:
    """Each rank's times less the median rank's. Of very many, a run shows its most extreme, so that none is lost."""
    times_s = list(map(_times_s, ranks))
    names = [
        name for name in dict.fromkeys(name for own in times_s for name in own) if any(own.get(name) for own in times_s)
    ]
    per_column = math.ceil(len(ranks) / _MOST_COLUMNS)
    runs = [range(first, min(first + per_column, len(ranks))) for first in range(0, len(ranks), per_column)]
    rows_s, hover = [], []
    for name in names:
        median_s = sorted(known := [own[name] for own in times_s if name in own])[len(known) // 2]
        off_s = [own.get(name, median_s) - median_s for own in times_s]
        shown = [max((abs(off_s[at]), at) for at in run)[1] for run in runs]
        rows_s.append([off_s[at] if name in times_s[at] else None for at in shown])
        hover.append([f"{_name(ranks[at])}\n{name}: {format_seconds(times_s[at].get(name))}" for at in shown])
    step_s = max(sum(rank.parts.known().values()) if rank.parts else 0.0 for rank in ranks)
    reach_s = max([_LEAST_SPREAD * step_s, *(abs(off_s or 0) for row in rows_s for off_s in row)]) or 1.0
    unit_s, unit = charts.time_unit(reach_s)
    values = [[off_s and off_s / unit_s for off_s in row] for row in rows_s]
    cells = charts.heatmap(
        values, hover, f"above the\nmedian ({unit})", charts.DIVERGING, -reach_s / unit_s, reach_s / unit_s
    )
    layout = {
        "xaxis": charts.columns_axis("rank", [str(ranks[run[0]].rank) for run in runs]),
        "yaxis": charts.rows_axis(names),
        "height": max(190, charts.rows_height(len(names)) - 40),
    }
    note = "Time per step, less that of the median rank. A straggler computes or idles more, and waits less."
    note += f" Each column shows the most extreme of {per_column:,} ranks." if per_column > 1 else ""
    return Chart("How each rank differs", [cells] if names else [], layout, note)


def _by_place(ranks: Sequence[RankFigures]) -> Chart | None:
    """Pipeline stages against data-parallel replicas. A row is an unbalanced stage; one cell, a bad machine."""
    computes = all(rank.parts and rank.parts.compute_s for rank in ranks)
    what = "compute" if computes else "keeps others waiting"
    slowest: dict[tuple[int, int], tuple[float, int]] = {}
    for at, rank in enumerate(ranks):
        if rank.stage is not None and rank.replica is not None and (time_s := _times_s(rank).get(what)) is not None:
            slowest[rank.stage, rank.replica] = max((time_s, at), slowest.get((rank.stage, rank.replica), (time_s, at)))
    stages, replicas = (sorted({place[side] for place in slowest}) for side in (0, 1))
    if len(stages) < 2 or len(replicas) < 2:
        return None
    high_s = max(time_s for time_s, _ in slowest.values())
    low_s = min(high_s * (1 - _LEAST_SPREAD), *(time_s for time_s, _ in slowest.values()))
    unit_s, unit = charts.time_unit(high_s)

    def grid(cell: Callable[[float, int], object]) -> list[list[object]]:
        return [[cell(*slowest[s, r]) if (s, r) in slowest else None for r in replicas] for s in stages]

    hover = grid(lambda time_s, at: f"{_name(ranks[at])}\n{what}: {format_seconds(time_s)}")
    values = grid(lambda time_s, _: time_s / unit_s)
    cells = charts.heatmap(values, hover, f"{what}\n({unit})", charts.SEQUENTIAL, low_s / unit_s, high_s / unit_s)
    layout = {
        "xaxis": charts.columns_axis("data-parallel replica", list(map(str, replicas))),
        "yaxis": charts.columns_axis("pipeline stage", list(map(str, stages))) | {"autorange": "reversed"},
        "height": max(190, min(460, 70 + 28 * len(stages))),
    }
    note = "The slowest rank in each place. A row that stands out is an unbalanced stage; a single cell, a machine."
    return Chart("By stage and replica", [cells], layout, note)


def _stragglers(diagnosis: Diagnosis) -> Table:
    hours, is_staged = diagnosis.straggler_gpu_hours_per_day, any(rank.stage for rank in diagnosis.ranks)
    return Table(
        ["rank", "<host", "stage", "arrives last", "keeps others waiting", "<time spent in", "slowdown if it alone?"],
        [
            [
                whole(one.rank),
                one.host or "",
                whole(one.stage if is_staged else None),
                number(one.last_share, format_percent),
                number(one.late_s, format_seconds),
                one.cause or "",
                factor(one.slowdown),
            ]
            for one in diagnosis.stragglers[:_MOST_ROWS]
        ],
        "Stragglers, the worst first",
        f"A replay with all ranks alike recovers {hours:,.1f} GPU hours a day." if hours else "",
        short=_SHORT_ROWS,
    )


def _blame(diagnosis: Diagnosis) -> Table:
    rows: list[Row] = [
        [f"{one.axis} {one.name}", whole(one.ranks), whole(one.suspects), factor(one.slowdown)]
        for one in diagnosis.straggler_blame[:_MOST_ROWS]
    ]
    return Table(
        ["<where", "ranks", "suspects", "slowdown if they alone"],
        rows,
        "Stragglers by host and stage",
        folded=True,
        short=False,
    )


def _table(ranks: Sequence[RankFigures]) -> Table:
    latest = sorted(ranks, key=lambda rank: -(rank.late_s or 0))[:_MOST_ROWS]
    is_staged, shown = any(rank.stage for rank in ranks), sorted(latest, key=lambda rank: rank.rank)
    names = [name for name, _ in charts.PARTS.values()] + ["keeps others waiting"]
    rows: list[Row] = [
        [
            whole(rank.rank),
            rank.host or "",
            whole(rank.stage if is_staged else None),
            *(number(_times_s(rank).get(name), format_seconds) for name in names),
            number(rank.overlap, format_percent),
        ]
        for rank in shown
    ]
    title = "Every rank" if len(rows) == len(ranks) else f"The {len(rows)} latest of {len(ranks):,} ranks"
    columns = ["rank", "<host", "stage", *charts.PARTS, "late", "overlap?"]
    note, late_s = (
        "Late: how long the others waited for it, up to its own extra work.",
        [rank.late_s or 0 for rank in shown],
    )
    return Table(columns, rows, title, note, folded=True, short=_SHORT_ROWS, weights=late_s)
