import json
import math
from collections.abc import Iterator, Sequence

import msgspec

from commtrace.planning.cost.allocation import Allocation, Total
from commtrace.planning.cost.bill import Plan
from commtrace.planning.results import Answer, Offer
from commtrace.planning.space.candidate import label_of
from commtrace.planning.wording import (
    LEGEND,
    alternatives_of,
    brief_layout_of,
    coverage_of,
    goal_text,
    hardware_of,
    layout_of,
    pruned_of,
)
from commtrace.report.document import (
    PREDICTED,
    Cell,
    Code,
    Document,
    Fields,
    Figure,
    Notes,
    Row,
    Section,
    Table,
    Text,
    change,
    number,
    section,
    whole,
)
from commtrace.report.sections.assumptions import facts_fields
from commtrace.report.sections.frontier import COST, ENERGY, frontier_chart, plans_table, summary_of
from commtrace.report.sections.run import run_text
from commtrace.runtime.units import (
    SECONDS_PER_HOUR,
    format_bytes,
    format_count,
    format_duration,
    format_number,
    format_percent,
    format_seconds,
    format_usd,
)
from commtrace.runtime.words import counted, joined, listed
from commtrace.trace.facts import spell
from commtrace.training.frameworks import framework_named
from commtrace.training.launch import Launch

_MOST_DOTS, _MOST_ROWS, _MOST_PRUNED = 2000, 300, 50
_MOST_TIED, _VISIBLE_SHARE = 3, 0.005
_DOTS_WITHIN = 3  # Times the frontier's slowest and dearest plan. Worse ones would only squeeze the rest.


def lay_out(answer: Answer) -> Document:
    source = f"a run on {run_text(answer.run)}" if answer.baseline else "no run"
    return Document(
        command="plan",
        title=goal_text(answer),
        subtitle=f"From {source}; {answer.pricing} prices",
        answer=list(_verdict(answer)),
        figures=list(_figures(answer)),
        sections=[
            _offers(answer),
            _alternatives(answer),
            _sweep(answer),
            _frontiers(answer),
            _gpu_types(answer),
            _winner(answer),
            _search(answer),
            section(
                "Assumptions",
                Notes(answer.assumptions, "What the plans assume"),
                facts_fields("The recorded run" if answer.baseline else "The job", answer.run, {}),
            ),
        ],
        warnings=answer.warnings,
    )


def _verdict(answer: Answer) -> Iterator[str]:
    best, safe = answer.best, answer.safe
    yield f"{goal_text(answer)}: {summary_of(best, answer.baseline)}."
    yield f"Its layout is {layout_of(best, answer.baseline)}."
    if answer.effort.mode == "grid":
        yield answer.why
    yield from answer.caveats
    if answer.tied:
        yield f"Within the error, it ties with {listed([hardware_of(plan) for plan in answer.tied[:_MOST_TIED]])}."
    if safe:
        yield f"To stay within your limits even at the slow end of the range, take {summary_of(safe)}."
    if not answer.effort.exact:
        yield "Not every candidate was tried, so a better one may exist."


def _figures(answer: Answer) -> Iterator[Figure]:
    best = answer.best
    low, high = best.time_low_s, best.time_high_s
    span = f"likely {format_duration(best.time_low_s)} to {format_duration(best.time_high_s)}"
    yield Figure("time", format_duration(best.time_s), span * (low < high), PREDICTED)
    if best.usd:
        span = f"likely {format_usd(best.usd_low)} to {format_usd(best.usd_high)}"
        price = f"{format_usd(best.usd / best.billed_gpus / best.time_s * SECONDS_PER_HOUR)} a GPU hour"
        yield Figure("cost", format_usd(best.usd), joined((span * (low < high), price), "; "), PREDICTED)
    else:
        yield Figure("cost", "no price is known")
    yield Figure("step", format_seconds(best.step_s), _steps(best), PREDICTED)
    every = format_duration(best.checkpoint_interval_s)
    count = round(best.failures + best.evictions)
    stops = f"{'about ' + counted(count, 'stop') if count else 'most likely no stop'}; checkpoint every {every}"
    yield Figure("goodput", f"{best.goodput:.1%}", stops, PREDICTED)
    if best.kwh:
        yield Figure("energy", f"{format_number(best.kwh)} kWh", "of the GPUs", PREDICTED)
    if best.memory_bytes:
        yield Figure("memory", format_bytes(best.memory_bytes), "on the fullest GPU", PREDICTED)
    else:
        yield Figure("memory", "unchecked", "that needs the model's shape")
    enough = answer.enough_node_gbps
    detail = f"a node; past {format_number(enough)} Gb/s gains under 1%" if enough else "a node; it hardly matters"
    yield Figure("network", f"{format_number(answer.node_gbps)} Gb/s", detail)


def _steps(plan: Plan) -> str:
    """What the time is made of, but for parts that do not show in it."""
    startup_s = plan.first_step_s - plan.step_s if plan.first_step_s else 0.0
    stalls_s = (plan.time_s - startup_s) * plan.goodput - plan.steps * plan.step_s
    parts = {"start-up": startup_s, "stalls as recorded": stalls_s}
    more = (f"{format_duration(s)} for {name}" for name, s in parts.items() if s > _VISIBLE_SHARE * plan.time_s)
    return joined(
        (plan.tokens_per_s and f"{format_count(plan.tokens_per_s)} tokens/s", counted(plan.steps, "step"), *more)
    )


def _offers(answer: Answer) -> Section:
    def usd(offer: Offer) -> Cell:
        span = (
            f" ({format_count(offer.usd_low)} to {format_count(offer.usd_high)})"
            if offer.usd_low != offer.usd_high
            else ""
        )
        return Cell(format_usd(offer.usd) + span if offer.usd else "-", offer.usd)

    rows: list[Row] = [
        [
            *(hardware_of(offer), offer.precision or ""),
            brief_layout_of(
                msgspec.structs.replace(offer, settings=offer.settings | {"precision": None}), answer.baseline
            ),
            whole(round(offer.tokens_per_s_per_gpu) if offer.tokens_per_s_per_gpu else None),
            whole(round(offer.flops_per_s_per_gpu / 1e12) if offer.flops_per_s_per_gpu else None),
            number(offer.time_s, format_duration),
            usd(offer),
            Cell(offer.remark, tone="plain") if offer.remark else "",
        ]
        for offer in answer.by_gpu
    ]
    columns = ["<GPUs", "<in", "<layout?", "tokens/s", "TFLOP/s", "time", "cost (likely)", "<"]
    note = f"Rates are of one GPU. {LEGEND}."
    return section("The best on each GPU", Table(columns, rows if rows[1:] else [], note=note), tag=PREDICTED)


def _launch(launch: Launch | None, title: str, short: bool = True) -> Iterator[Code]:
    if launch:
        exports = (f"export {name}={value}" for name, value in launch.environment.items())
        arguments = " \\\n".join(launch.arguments)
        yield Code(f"{title}, with {framework_named(launch.framework).title}", "\n".join([*exports, arguments]), short)
        yield Code(
            "DeepSpeed config", json.dumps(launch.deepspeed_config, indent=2) if launch.deepspeed_config else "", short
        )
        yield Code("Remove from the recorded run's settings, if they are there", "\n".join(launch.remove), short)


def _sweep(answer: Answer) -> Section:
    """The best plan of each size in a sweep, or a whole shortlist."""
    if answer.effort.mode == "grid":
        return section("Plans")
    plans, baseline = answer.plans, answer.baseline
    if swept := {"scale": ("gpu", "gpus"), "batch": ("global_batch",)}.get(answer.effort.mode):
        fastest = {tuple(plan.settings.get(name, 0) for name in swept): plan for plan in reversed(plans)}
        plans = [fastest[key] for key in sorted(fastest)]
    one_type = baseline and {plan.settings["gpu"] for plan in plans} == {baseline.settings["gpu"]}
    gpu_s = baseline.settings["gpus"] * baseline.time_s if baseline else 0.0
    rows: list[Row] = [
        [
            *(hardware_of(plan), brief_layout_of(plan, baseline)),
            *(number(plan.step_s, format_seconds), number(plan.samples_per_s, format_count)),
            number(gpu_s / (plan.settings["gpus"] * plan.time_s) if one_type else None, format_percent),
            *(number(plan.time_s, format_duration), number(plan.usd, format_usd)),
        ]
        for plan in plans
    ]
    title = "Plans, with their work per GPU against the recorded setup's" if one_type else ""
    left_out = [f"{label_of(one.settings)}: {one.reason}" for one in answer.pruned if answer.effort.mode == "shortlist"]
    columns = ["<GPUs", "<layout", "step", "samples/s", "per GPU", "time", "cost"]
    return section("Plans", Table(columns, rows, title, LEGEND + "."), Notes(left_out, "Left out"), tag=PREDICTED)


def _frontiers(answer: Answer) -> Section:
    frontiers, goal, best, baseline = answer.frontiers, answer.goal, answer.best, answer.baseline
    by_gpu = {gpu: plans for gpu, plans in frontiers.time_cost_by_gpu.items() if plans}
    others = _dots(answer.plans, [plan for plans in by_gpu.values() for plan in plans] or frontiers.time_energy)
    limits = joined(("the deadline" if goal.deadline_s else "", "the budget" if goal.budget_usd else ""), " and ")
    note = "Lower and further left is better." + (f" Dashed: {limits}." if limits else "")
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
    rows, is_grid = alternatives_of(answer, _MOST_TIED), answer.effort.mode == "grid"
    also = [f"{first.capitalize()}: also {listed(others)}." for (first, *others), _ in rows if others]
    return section(
        "Alternatives",
        plans_table("", [(names[0], plan) for names, plan in rows], answer.baseline, short=is_grid),
        Text(" ".join(also), muted=True, short=is_grid),
        Text("The fastest, the cheapest and so on are picked whatever your limits.", muted=True, short=False),
    )


def _gpu_types(answer: Answer) -> Section:
    savings = {entry.gpu: entry.saving for entry in answer.savings}
    rows: list[Row] = [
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
        ["<GPU", "<deadline", f"cost against {over}", "price", "breaks even at", "<with"],
        rows if len(rows) > 1 else [],
        f"GPU types at the same deadline, {format_duration(answer.goal.deadline_s or answer.best.time_s)}",
        "At its break-even price, a type's best plan would cost as much as the best on any other type.",
        short=False,
    )
    return section("GPU types", table)


def _winner(answer: Answer) -> Section:
    def figures(row: Allocation | Total) -> list[Cell]:
        times = (number(time_s, format_duration) for time_s in (row.time_s, row.first_step_s))
        return [whole(row.gpus), *times, number(row.kwh, format_number), number(row.usd, format_usd)]

    return section(
        "The best plan",
        Table(
            ["<GPU", "<stage", "devices", "replicas", "GPUs", "time", "first step", "kWh", "cost"],
            [[row.gpu, row.stage, whole(row.devices), whole(row.replicas), *figures(row)] for row in answer.allocation],
            f"Allocation of {hardware_of(answer.best)}",
            "A row's time is what its GPUs spend computing or communicating; every GPU is paid for the whole run.",
            total=["total", "", "", "", *figures(answer.allocation_total)],
            short=len(answer.allocation) > 1,
        ),
        *_launch(answer.launch, "To launch it"),
        *_launch(answer.safe_launch, "To launch the safe plan", short=False),
    )


def _search(answer: Answer) -> Section:
    plans, dimensions = answer.plans, answer.effort.dimensions
    title = f"The fastest and the cheapest of {len(plans):,} plans" if len(plans) > _MOST_ROWS else "Every plan"
    if len(plans) > _MOST_ROWS:
        dearer = sorted(plans[_MOST_ROWS // 2 :], key=lambda plan: plan.usd or math.inf)
        plans = plans[: _MOST_ROWS // 2] + dearer[: _MOST_ROWS // 2]
    examples = (
        answer.pruned if len(answer.pruned) <= _MOST_PRUNED else {one.rule: one for one in answer.pruned}.values()
    )
    pruned = [
        [one.rule, joined((f"{name}={spell(value)}" for name, value in one.settings.items()), " "), one.reason]
        for one in examples
    ]
    return section(
        "Search",
        Text(coverage_of(answer.effort)),
        Text(pruned_of(answer.effort), short=False),
        Fields("The space", [(name, Cell(joined(map(spell, values)))) for name, values in dimensions.items()]),
        plans_table(title, [("", plan) for plan in plans], answer.baseline, folded=True),
        Table(["<rule", "<candidate", "<reason"], pruned, "Examples of what was pruned", folded=True, short=False),
    )
