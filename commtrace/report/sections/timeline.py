"""One step on a few ranks: as recorded, as replayed, and in the what-if, on one time axis."""

import itertools
from collections.abc import Sequence

import polars as pl

from commtrace.replay.workload import Work
from commtrace.report import charts
from commtrace.report.document import Chart, Section, section
from commtrace.report.gather import Gathered
from commtrace.report.slices import BACKWARD, EITHER, TRANSFER, WAITING, recorded_step, replayed_step, thinned
from commtrace.runtime.units import format_seconds
from commtrace.runtime.words import joined, shortened

_MOST_SLICES, _MOST_ROWS = 14_000, 24
_LEAST_RANKS = 4  # Up to this many, slices are merged rather than ranks left out.
_UPPER, _LOWER = (-0.16, 0.5), (0.26, 0.3)  # A lane's middle and height, within its rank's row.
_KINDS = {
    Work.HOST.value: ("host or not explained", "faint", _UPPER),
    Work.COPY.value: ("copy", "grey", _UPPER),
    Work.COMPUTE.value: ("compute", "blue", _UPPER),
    BACKWARD: ("backward compute", "sky", _UPPER),
    WAITING: ("waiting for other ranks", "purple", _LOWER),
    TRANSFER: ("transfer", "orange", _LOWER),
    EITHER: ("transfer, or waiting for unrecorded ranks", "grey", _LOWER),
}
_TITLE_ROWS = 1.2


def timeline_section(gathered: Gathered) -> Section:
    step, recorded = recorded_step(gathered.trace)
    panels = [("Recorded" + (f", step {step:,}" if step is not None else ""), recorded)]
    for name, replay in (("Replayed", gathered.baseline), ("What-if", gathered.what_if)):
        if replay:
            panels.append((f"{name}, {format_seconds(replay.timeline.step_s)} a step", replayed_step(replay.timeline)))
    if not (panels := [(title, slices) for title, slices in panels if slices.height]):
        return section("Timeline")
    suspects = [one.rank for one in gathered.report.diagnosis.stragglers]
    per_rank = sum(slices.height / slices["rank"].n_unique() for _, slices in panels)
    most_ranks = min(_MOST_ROWS // len(panels), max(_LEAST_RANKS, int(_MOST_SLICES / per_rank)))
    rows, titles, drawn, top, hidden = dict[float, str](), dict[float, str](), [], 0.0, False
    for title, slices in panels:
        present = slices["rank"].unique().sort().to_list()
        ranks = _chosen(present, suspects, most_ranks)
        places = {rank: top + _TITLE_ROWS + at for at, rank in enumerate(ranks)}
        titles[top + 0.15], top, hidden = title, top + _TITLE_ROWS + len(ranks), hidden or len(ranks) < len(present)
        rows |= {place: f"{'slow: ' * (rank in suspects)}rank {rank}" for rank, place in places.items()}
        few = thinned(slices, ranks, _MOST_SLICES // len(panels))
        drawn.append(few.with_columns(row=pl.col("rank").replace_strict(places, return_dtype=pl.Float64)))
    slices = pl.concat(drawn, how="vertical_relaxed")
    return section("Timeline", _chart(slices, rows, titles, _note(gathered, slices, hidden, recorded.is_empty())))


def _chosen(ranks: Sequence[int], suspects: Sequence[int], most: int) -> list[int]:
    """The worst stragglers, both ends, and evenly between."""
    worst = [rank for rank in suspects if rank in ranks][: most // 2]
    count = min(len(ranks), most - len(worst))
    spread = (ranks[round(at * (len(ranks) - 1) / max(1, count - 1))] for at in range(count))
    return sorted(list(dict.fromkeys(itertools.chain(worst, spread, ranks)))[:most])


def _chart(slices: pl.DataFrame, rows: dict[float, str], titles: dict[float, str], note: str) -> Chart:
    end_s = slices.select((pl.col("start_s") + pl.col("length_s")).max()).item()
    unit_s, unit = charts.time_unit(end_s)
    kinds = slices.partition_by("kind", as_dict=True)
    bottom = max(rows) + 0.6
    heading = {"xref": "paper", "x": 0, "xanchor": "left", "showarrow": False, "font": {"size": 13, "weight": 600}}
    layout = {
        "barmode": "overlay",
        "xaxis": charts.axis(f"time ({unit})", range=[0, 1.005 * end_s / unit_s]),
        "yaxis": charts.rows_axis(list(rows.values())) | {"tickvals": list(rows), "range": [bottom, -0.4]},
        "annotations": [{"text": title, "y": place, **heading} for place, title in titles.items()],
        "height": round(100 + bottom * (32 if bottom < 16 else 21)),
        "showlegend": True,
    }
    return Chart("One step", [_bars(kind, kinds[kind,], unit_s) for kind in _KINDS if (kind,) in kinds], layout, note)


def _bars(kind: str, slices: pl.DataFrame, unit_s: float) -> charts.Spec:
    name, shade, (middle, height) = _KINDS[kind]
    hover = [
        f"{shortened(own, 70)}{f' and {count - 1:,} more' * (count > 1)}\n{name}: {format_seconds(length_s)}\n"
        f"rank {rank}, from {format_seconds(start_s)}"
        for own, count, length_s, rank, start_s in slices.select("name", "count", "length_s", "rank", "start_s").rows()
    ]
    # Plotly widens a bar with no outline to a whole pixel, which would make short calls look like much of the step.
    marker = charts.fill(shade) | {"line": {"width": 0.12, "color": shade}}
    style = {"base": (slices["start_s"] / unit_s).to_list(), "width": height, "marker": marker}
    lengths = (slices["length_s"] / unit_s).to_list()
    return charts.bars(name, lengths, shade, hover, y=(slices["row"] + middle).to_list(), **style)


def _note(gathered: Gathered, slices: pl.DataFrame, hidden: bool, replay_only: bool) -> str:
    suspects = gathered.report.diagnosis.stragglers
    folded = gathered.baseline and gathered.baseline.forecast.workload.stands_for
    sentences = (
        "Drag to zoom. Each rank has compute above and communication below.",
        replay_only and "The input has no clock for its events, so this is the model's account of the step.",
        folded and "A replayed rank stands for all that behave like it.",
        hidden and ("The worst stragglers are among the ranks drawn." if suspects else "Only some ranks are drawn."),
        (slices["count"] > 1).any() and "Short neighbours are merged.",
        "`commtrace export --to perfetto` writes every event.",
    )
    return joined(sentences, " ")
