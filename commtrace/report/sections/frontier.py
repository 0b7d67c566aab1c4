"""Time against cost, for the report and for the page of `plan`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from commtrace.planning.cost.bill import Plan
from commtrace.planning.wording import LEGEND, brief_layout_of, hardware_of
from commtrace.report import charts
from commtrace.report.contents import Frontier
from commtrace.report.document import PREDICTED, Cell, Chart, Notes, Row, Section, Table, Text, number, section
from commtrace.runtime.units import format_bytes, format_duration, format_number, format_seconds, format_usd


class Measure(NamedTuple):
    """What is traded against time."""

    title: str
    of: Callable[[Plan], float | None]


COST = Measure("cost (US dollars)", lambda plan: plan.usd)
ENERGY = Measure("energy (kWh)", lambda plan: plan.kwh)


def frontier_section(frontier: Frontier | None) -> Section:
    if not frontier or sum(map(len, frontier.by_gpu.values())) < 2:
        return section("Cost")
    best, baseline = frontier.best, frontier.baseline
    plans = sorted((plan for plans in frontier.by_gpu.values() for plan in plans), key=lambda plan: plan.time_s)
    in_time = " that is no slower than the recorded run" if best.time_s <= baseline.time_s else ""
    title = f"Time against cost for {frontier.steps:,} steps, with start-up and checkpoints"
    note = (
        "Lower and further left is better. Only the GPU type and count vary here; `commtrace plan` also searches "
        "layouts, under your deadline or budget."
    )
    return section(
        "Cost",
        Text(f"The cheapest of these plans{in_time} is {summary_of(best, baseline)}."),
        frontier_chart(title, frontier.by_gpu, COST, best, baseline, note=note),
        Notes(frontier.caveats),
        plans_table("The plans", [("", plan) for plan in plans], baseline, folded=True),
        tag=PREDICTED,
    )


def summary_of(plan: Plan, baseline: Plan | None = None) -> str:
    def figures(one: Plan) -> str:
        return format_duration(one.time_s) + (f" and {format_usd(one.usd)}" if one.usd else "")

    if baseline and plan.settings == baseline.settings:
        return f"the recorded setup itself, {hardware_of(plan)}: {figures(plan)}"
    return f"{hardware_of(plan)}: {figures(plan)}" + (f", against {figures(baseline)} as recorded" if baseline else "")


def frontier_chart(
    title: str,
    lines: Mapping[str, Sequence[Plan]],
    measure: Measure,
    best: Plan,
    baseline: Plan | None,
    *,
    others: Sequence[Plan] = (),
    deadline_s: float | None = None,
    limit: float | None = None,
    note: str = "",
) -> Chart:
    """Each line steps from plan to plan, since a point between two cannot be rented."""
    drawn = [
        plan
        for plan in (best, baseline, *others, *(plan for own in lines.values() for plan in own))
        if plan and measure.of(plan)
    ]
    unit_s, unit = charts.time_unit(best.time_s)

    def series(name: str, plans: Sequence[Plan], mode: str = "markers", **style: object) -> charts.Spec:
        times, hover = [plan.time_s / unit_s for plan in plans], [_hover(plan, baseline) for plan in plans]
        return charts.points(name, times, list(map(measure.of, plans)), hover, mode, **style)

    # Of the markers under the pointer, plotly describes the smallest. So dots are mute, and a ring has a small core.
    mute, core = charts.hovering(()), {"marker": {"color": "ink", "size": 5}, "showlegend": False}
    traces = (
        [series("other plans", others, marker={"color": "grey", "size": 4, "opacity": 0.4}) | mute] if others else []
    )
    for index, (name, plans) in enumerate(sorted(lines.items())):
        marker = {"color": charts.colour(index), "symbol": charts.symbol(index), "size": 8}
        steps = {"color": charts.colour(index), "shape": "hv", "width": 1.5}
        traces.append(series(name, plans, "lines+markers", marker=marker, line=steps))
    ring = {"color": "ink", "line": {"width": 1.8, "color": "ink"}}
    span = charts.error_bars([best.time_s / unit_s], [best.time_low_s / unit_s], [best.time_high_s / unit_s], "ink")
    if baseline:
        traces.append(series("recorded", [baseline], marker={"symbol": "x-thin", "size": 11, **ring}))
    traces.append(
        series("best, with its range", [best], marker={"symbol": "circle-open", "size": 17, **ring}, error_x=span)
    )
    traces += [series("", [plan], "markers", **core) for plan in (baseline, best) if plan]
    layout = {
        "xaxis": charts.log_axis(f"time to finish ({unit})", (plan.time_s / unit_s for plan in drawn)),
        "yaxis": charts.log_axis(measure.title, (measure.of(plan) or 0 for plan in drawn)),
        "shapes": [
            charts.rule(side, at) for side, at in (("x", deadline_s and deadline_s / unit_s), ("y", limit)) if at
        ],
        "height": 380,
    }
    return Chart(title, traces if any(lines.values()) else [], layout, note)


def _hover(plan: Plan, baseline: Plan | None) -> str:
    figures = f"{format_duration(plan.time_s)}, {format_usd(plan.usd)}, {format_number(plan.kwh)} kWh"
    return f"{hardware_of(plan)}\n{brief_layout_of(plan, baseline)}\n{figures}"


def plans_table(
    title: str,
    plans: Iterable[tuple[str, Plan]],
    baseline: Plan | None,
    folded: bool = False,
    short: bool | int = False,
) -> Table:
    rows: list[Row] = [
        [
            name,
            hardware_of(plan),
            brief_layout_of(plan, baseline),
            number(plan.step_s, format_seconds),
            number(plan.time_s, format_duration),
            Cell(
                f"{format_duration(plan.time_low_s)} to {format_duration(plan.time_high_s)}"
                if plan.time_low_s < plan.time_high_s
                else "-",
                plan.time_high_s - plan.time_low_s,
            ),
            number(plan.usd, format_usd),
            number(plan.kwh, format_number),
            number(plan.memory_bytes, format_bytes),
        ]
        for name, plan in plans
    ]
    columns = ["<plan", "<GPUs", "<layout", "step?", "time", "likely?", "cost", "kWh?", "memory?"]
    return Table(columns, rows, title, LEGEND + ".", folded, short=short)
