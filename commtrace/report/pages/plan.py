"""The page of `plan`."""

import json
import math
from collections.abc import Iterator, Sequence

from commtrace.analysis.wording import counted
from commtrace.planning.cost.allocation import Allocation, Total
from commtrace.planning.cost.bill import Plan
from commtrace.planning.results import Answer
from commtrace.planning.wording import alternatives_of, effort_of, goal_text, hardware_of, layout_of
from commtrace.report.layout import (
    PREDICTED,
    Cell,
    Code,
    Fields,
    Notes,
    Page,
    Section,
    Table,
    Text,
    Tile,
    change,
    joined,
    number,
    section,
    whole,
)
from commtrace.report.sections.assumptions import facts_fields
from commtrace.report.sections.frontier import COST, ENERGY, frontier_chart, plans_table, summary_of
from commtrace.report.sections.summary import subtitle
from commtrace.runtime.units import (
    format_bytes,
    format_count,
    format_duration,
    format_number,
    format_seconds,
    format_usd,
)
from commtrace.trace.facts import spell

_MOST_DOTS, _MOST_ROWS, _MOST_PRUNED = 2000, 300, 50
_DOTS_WITHIN = 3  # Times the frontier's slowest and dearest plan. Worse ones would only squeeze the rest.


def plan_page(answer: Answer) -> Page:
    return Page(
        command="plan",
        title=goal_text(answer),
        subtitle=f"From a run on {subtitle(answer.run)}; {answer.pricing} prices",
        verdict=list(_verdict(answer)),
        tiles=list(_tiles(answer)),
        sections=[
            _frontiers(answer),
            _alternatives(answer),
            _gpu_types(answer),
            _winner(answer),
            _search(answer),
            section(
                "Assumptions",
                Notes(answer.assumptions, "What the plans assume"),
                facts_fields("The recorded run", answer.run, {}),
            ),
        ],
        warnings=[*answer.caveats, *answer.warnings],
    )


def _verdict(answer: Answer) -> Iterator[str]:
    best, safe = answer.best, answer.safe
    yield f"Take {summary_of(best, answer.baseline)}."
    yield f"Its layout is {layout_of(best, answer.baseline)}."
    if answer.ties:
        yield f"It ties with {counted(answer.ties, 'other plan')}, as far as the models can tell."
    if safe:
        yield f"To stay within your limits even at the slow end of the range, take {summary_of(safe)}."
    if not answer.effort.exact:
        yield "Not every candidate was tried, so a better one may exist."


def _tiles(answer: Answer) -> Iterator[Tile]:
    best = answer.best
    low, high = best.time_low_s / best.time_s, best.time_high_s / best.time_s
    span = f"likely {format_duration(best.time_low_s)} to {format_duration(best.time_high_s)}"
    yield Tile("Time", format_duration(best.time_s), span * (low < high), PREDICTED)
    if best.usd:
        span = f"likely {format_usd(best.usd * low)} to {format_usd(best.usd * high)}"
        yield Tile("Cost", format_usd(best.usd), span * (low < high), PREDICTED)
    speed = f"{format_count(best.tokens_per_s)} tokens/s" if best.tokens_per_s else ""
    yield Tile("Step", format_seconds(best.step_s), speed, PREDICTED)
    if best.kwh:
        yield Tile("Energy", f"{format_number(best.kwh)} kWh", "of the GPUs", PREDICTED)
    if best.memory_bytes:
        yield Tile("Memory", format_bytes(best.memory_bytes), "on the fullest GPU", PREDICTED)
    else:
        yield Tile("Memory", "unchecked", "that needs the model's shape")
    enough = answer.enough_node_gbps
    detail = f"a node; past {format_number(enough)} Gb/s gains under 1%" if enough else "a node; it hardly matters"
    yield Tile("Network", f"{format_number(answer.node_gbps)} Gb/s", detail)


def _frontiers(answer: Answer) -> Section:
    frontiers, goal, best, baseline = answer.frontiers, answer.goal, answer.best, answer.baseline
    by_gpu = {gpu: plans for gpu, plans in frontiers.time_cost_by_gpu.items() if plans}
    others = _dots(answer.plans, [plan for plans in by_gpu.values() for plan in plans] or frontiers.time_energy)
    limits = joined(("the deadline" * bool(goal.deadline_s), "the budget" * bool(goal.budget_usd)), " and ")
    note = "Lower and further left is better." + f" Dashed: {limits}." * bool(limits)
    return section(
        "Frontiers",
        frontier_chart(
            "Time against cost",
            by_gpu,
            COST,
            best,
            baseline,
            others=others,
            deadline_s=goal.deadline_s,
            limit=goal.budget_usd,
            note=note,
        ),
        frontier_chart(
            "Time against energy",
            {"least energy": frontiers.time_energy},
            ENERGY,
            best,
            baseline,
            others=others,
            deadline_s=goal.deadline_s,
        ),
        plans_table("Plans on the cost frontier", [("", plan) for plan in frontiers.time_cost], baseline, folded=True),
        plans_table(
            "Plans on the energy frontier", [("", plan) for plan in frontiers.time_energy], baseline, folded=True
        ),
        tag=PREDICTED,
    )


def _dots(plans: Sequence[Plan], frontier: Sequence[Plan]) -> Sequence[Plan]:
    slowest_s = _DOTS_WITHIN * max((plan.time_s for plan in frontier), default=0)
    dearest = _DOTS_WITHIN * max((plan.usd or 0 for plan in frontier), default=0)
    near = [plan for plan in plans if plan.time_s <= slowest_s and (plan.usd or 0) <= dearest]
    return near[:: math.ceil(len(near) / _MOST_DOTS) or 1]


def _alternatives(answer: Answer) -> Section:
    named = [("; ".join(names), plan) for names, plan in alternatives_of(answer, len(answer.tied))]
    return section(
        "Alternatives",
        plans_table("", named, answer.baseline),
        Text("The fastest, the cheapest and so on are picked whatever your limits.", muted=True),
    )


def _gpu_types(answer: Answer) -> Section:
    savings = {entry.gpu: entry.saving for entry in answer.savings}
    rows: list[list[Cell | str]] = [
        [
            entry.gpu,
            Cell("in time", tone="good") if entry.in_time else Cell("no plan in time", tone="plain"),
            change(None if (saving := savings.get(entry.gpu)) is None else -saving),
            number(entry.usd_per_gpu_hour, format_usd),
            number(entry.break_even_usd_per_gpu_hour, format_usd),
            entry.against or "",
        ]
        for entry in answer.break_even
    ]
    over = answer.savings[0].over if answer.savings else "another"
    table = Table(
        ["<GPU", "<deadline", f"cost against {over}", "price per GPU hour", "breaks even at", "<with"],
        rows if len(rows) > 1 else [],
        f"At the same deadline, {format_duration(answer.goal.deadline_s or answer.best.time_s)}",
        "At its break-even price, a type's best plan would cost as much as the best on any other type.",
    )
    return section("GPU types", table)


def _winner(answer: Answer) -> Section:
    def figures(row: Allocation | Total) -> list[Cell]:
        times = (number(time_s, format_duration) for time_s in (row.time_s, row.first_step_s))
        return [whole(row.gpus), *times, number(row.kwh, format_number), number(row.usd, format_usd)]

    launch = answer.launch
    return section(
        "The best plan",
        Table(
            ["<GPU", "<stage", "devices", "replicas", "GPUs", "time", "first step", "kWh", "cost"],
            [[row.gpu, row.stage, whole(row.devices), whole(row.replicas), *figures(row)] for row in answer.allocation],
            f"Allocation of {hardware_of(answer.best)}",
            "A row's time is what its GPUs spend computing or communicating; every GPU is paid for the whole run.",
            total=["total", "", "", "", *figures(answer.allocation_total)],
        ),
        Code("Megatron arguments", " \\\n".join(launch.megatron_arguments or ())),
        Code("DeepSpeed config", json.dumps(launch.deepspeed_config, indent=2) if launch.deepspeed_config else ""),
    )


def _search(answer: Answer) -> Section:
    plans, dimensions = answer.plans, answer.effort.dimensions
    title = f"The fastest {_MOST_ROWS} of {len(plans):,} plans" if len(plans) > _MOST_ROWS else "Every plan"
    examples = (
        answer.pruned if len(answer.pruned) <= _MOST_PRUNED else {one.rule: one for one in answer.pruned}.values()
    )
    pruned = [
        [one.rule, joined((f"{name}={spell(value)}" for name, value in one.settings.items()), " "), one.reason]
        for one in examples
    ]
    return section(
        "Search",
        Text(effort_of(answer.effort)),
        Fields("The space", [(name, Cell(joined(map(spell, values)))) for name, values in dimensions.items()]),
        plans_table(
            title, [("", plan) for plan in plans[:_MOST_ROWS]], answer.baseline, folded=answer.effort.mode == "grid"
        ),
        Table(["<rule", "<candidate", "<reason"], pruned, "Examples of what was pruned", folded=True),
    )
