from collections.abc import Callable, Iterator

from commtrace.analysis.compare.results import Comparison, Side
from commtrace.analysis.wording import CAUSE_NAMES, plain_group, plain_kernel
from commtrace.report import charts
from commtrace.report.document import (
    PREDICTED,
    Cell,
    Chart,
    Document,
    Figure,
    Notes,
    Row,
    Section,
    Table,
    Text,
    change,
    number,
    section,
)
from commtrace.report.sections.assumptions import facts_fields
from commtrace.runtime.units import format_bandwidth, format_bytes, format_calls, format_percent, format_seconds
from commtrace.runtime.words import counted, joined
from commtrace.trace.facts import describe, spell

_MOST_ROWS, _SHORT_ROWS, _MOST_MARKERS = 200, 6, 200


def lay_out(comparison: Comparison) -> Document:
    a, b = comparison.a, comparison.b
    sides = {"A": a, "B": b}
    steps = [(name, side.breakdown.parts.known()) for name, side in sides.items() if side.breakdown]
    facts = [
        [name, *("-" if value is None else spell(value) for value in pair)]
        for name, pair in comparison.changed_facts.items()
    ]
    return Document(
        command="compare",
        title="What changed from A to B",
        subtitle=" · ".join(f"{name}: {side.name}" for name, side in sides.items()),
        answer=comparison.verdict,
        figures=list(_figures(comparison)),
        sections=[
            section(
                "Causes",
                _causes(comparison),
                _causes_table(comparison),
                charts.stacked_steps("Where each step goes", steps),
                Notes(comparison.notes),
                tag=a.breakdown.basis if a.breakdown else None,
            ),
            section("Steps", _steps(sides), tag="measured"),
            section("Collectives", _calls(comparison), _sizes(comparison)),
            _prediction(comparison),
            section(
                "Facts",
                Table(["<fact", "<A", "<B"], facts, "What differs"),
                facts_fields(
                    "What is the same", {name: value for name, value in a.run.items() if b.run.get(name) == value}, {}
                ),
            ),
        ],
        warnings=comparison.warnings,
    )


def _signed(time_s: float | None) -> str:
    return ("+" if time_s is not None and time_s > 0 else "") + format_seconds(time_s)


def _figures(comparison: Comparison) -> Iterator[Figure]:
    for name, side in (("A", comparison.a), ("B", comparison.b)):
        if side.steps.median_s:
            detail = joined(
                (side.name, side.steady_steps and f"median of {counted(side.steady_steps, 'timed step')}"), "; "
            )
            yield Figure(
                f"step of {name}",
                format_seconds(side.steps.median_s),
                detail,
                "measured" if side.steady_steps else "assumed",
            )
    noise = "its noise is unknown" if comparison.noise is None else f"give or take {format_percent(comparison.noise)}"
    yield Figure(f"change in the {comparison.measure}", format_percent(comparison.change, signed=True), noise)
    if comparison.causes and comparison.causes[0].beyond_noise is not False:
        yield Figure(
            "largest cause", CAUSE_NAMES[comparison.causes[0].name], f"{_signed(comparison.causes[0].change_s)} a step"
        )
    if comparison.fail_over is not None:
        yield Figure(
            "check",
            "failed" if comparison.failed else "passed",
            f"the limit is {format_percent(comparison.fail_over)} slower",
        )
    if (predicted := comparison.predicted) and predicted.error is not None:
        yield Figure("model's error", format_percent(predicted.error, signed=True), "predicting B from A", PREDICTED)


def _causes_table(comparison: Comparison) -> Table:
    step_s = comparison.a.steps.median_s
    rows: list[Row] = [
        [
            CAUSE_NAMES[cause.name],
            number(cause.change_s, _signed),
            change(cause.change_s / step_s if step_s else None),
            "within the noise" if cause.beyond_noise is False else "",
        ]
        for cause in comparison.causes
    ]
    return Table(["<cause", "change", "of A's step", "<"], rows, "What changed, per step", folded=True)


def _causes(comparison: Comparison) -> Chart:
    causes = [cause for cause in comparison.causes if cause.change_s]
    reach_s = max((abs(cause.change_s) for cause in causes), default=1.0)
    unit_s, unit = charts.time_unit(reach_s)
    kinds = [
        "within the noise" if one.beyond_noise is False else "slower" if one.change_s > 0 else "faster"
        for one in causes
    ]
    texts = [_signed(cause.change_s) for cause in causes]
    traces = [
        charts.bars(
            name,
            [cause.change_s / unit_s if kind == name else None for cause, kind in zip(causes, kinds, strict=True)],
            shade,
            texts,
            text=[text * (kind == name) for text, kind in zip(texts, kinds, strict=True)],
            textposition="outside",
        )
        for name, shade in (("slower", "red"), ("faster", "blue"), ("within the noise", "grey"))
        if name in kinds
    ]
    changes = [0.0, *(cause.change_s / unit_s for cause in causes)]
    room = 0.15 * reach_s / unit_s
    layout = {
        "barmode": "overlay",
        "xaxis": charts.axis(f"B less A, per step ({unit})", range=[min(changes) - room, max(changes) + room]),
        "yaxis": charts.rows_axis([CAUSE_NAMES[cause.name] for cause in causes]),
        "shapes": [charts.rule("x", 0)],
        "height": charts.rows_height(len(causes)),
        "showlegend": True,
    }
    return Chart("What the change is made of", traces, layout, f"They add up to {_signed(comparison.change_s)}.")


def _steps(sides: dict[str, Side]) -> Chart:
    longest_s = max((time_s for side in sides.values() for time_s in side.step_times_s), default=1.0)
    unit_s, unit = charts.time_unit(longest_s)
    traces = [
        charts.points(
            name,
            side.step_numbers,
            [time_s / unit_s for time_s in side.step_times_s],
            [
                f"{name}, step {n:,}: {format_seconds(s)}"
                for n, s in zip(side.step_numbers, side.step_times_s, strict=True)
            ],
            "lines+markers" if len(side.step_numbers) <= _MOST_MARKERS else "lines",
            line={"color": charts.colour(index), "width": 1.5},
            marker={"symbol": charts.symbol(index), "size": 7},
        )
        for index, (name, side) in enumerate(sides.items())
        if side.step_numbers
    ]
    layout = {
        "xaxis": charts.step_axis([step for side in sides.values() for step in side.step_numbers]),
        "yaxis": charts.axis(f"step time ({unit})", range=[0, 1.12 * longest_s / unit_s]),
        "height": 300,
        "showlegend": True,
    }
    return Chart("Steady steps", traces, layout)


def _pair(values: tuple[float | None, float | None], unit: Callable[[float | None], str]) -> Cell:
    a, b = map(unit, values)
    return Cell(a if a == b else f"{a} → {b}", values[1])


def _calls(comparison: Comparison) -> Table:
    rows: list[Row] = [
        [
            plain_group(call.group),
            plain_kernel(call.op),
            _pair(call.calls_per_step, format_calls),
            _pair(call.size_bytes, format_bytes),
            _pair(call.algbw_bytes_per_s, format_bandwidth),
            _pair(call.exposed_s, format_seconds),
            number(
                None if call.exposed_s == (None, None) else (call.exposed_s[1] or 0) - (call.exposed_s[0] or 0), _signed
            ),
        ]
        for call in comparison.collectives[:_MOST_ROWS]
    ]
    columns = ["<group", "<op", "calls", "mean size?", "algbw", "exposed", "change?"]
    return Table(columns, rows, "By operation and step, A → B", short=_SHORT_ROWS)


def _sizes(comparison: Comparison) -> Table:
    rows: list[Row] = [
        [
            plain_group(one.group),
            one.op,
            number(one.size_bytes, format_bytes),
            *(number(time_s, format_seconds) for time_s in one.median_s),
            change(one.median_s[1] / one.median_s[0] - 1 if one.median_s[0] else None),
        ]
        for one in comparison.sizes[:_MOST_ROWS]
    ]
    return Table(
        ["<group", "<op", "size", "median in A", "median in B", "change"],
        rows,
        "At the same size",
        short=0 if comparison.collectives else _SHORT_ROWS,
    )


def _prediction(comparison: Comparison) -> Section:
    if not (predicted := comparison.predicted):
        return section("Prediction")
    text = (
        f"Replayed with {describe(predicted.what_if) or 'nothing changed'}, A takes {format_seconds(predicted.step_s)} "
        f"a step (likely {format_seconds(predicted.step_low_s)} to {format_seconds(predicted.step_high_s)})."
    )
    if predicted.error is not None:
        text += (
            f" B took {format_seconds(comparison.b.steps.median_s)}, which is "
            f"{'inside' if predicted.within_range else 'outside'} that range."
        )
    return section("Prediction", Text(text), Notes(predicted.assumptions, "What the replay assumes"), tag=PREDICTED)
