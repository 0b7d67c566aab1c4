import json
from collections.abc import Sequence

import click

from commtrace.analysis.wording import listed
from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.planning.cost.allocation import Allocation, Total
from commtrace.planning.cost.bill import Plan
from commtrace.planning.results import Answer
from commtrace.planning.space.candidate import label_of
from commtrace.planning.wording import (
    LEGEND,
    alternatives_of,
    brief_layout_of,
    coverage_of,
    effort_of,
    goal_text,
    hardware_of,
    layout_of,
)
from commtrace.runtime.units import (
    format_bytes,
    format_count,
    format_duration,
    format_number,
    format_percent,
    format_seconds,
    format_usd,
)

_MORE = "--all adds the frontiers, the allocation and the pruning."
_MAX_ROWS = 8
_MAX_TIED = 3
_VISIBLE_SHARE = 0.005
_COLUMNS = ("<GPUs", "<layout", "time", "cost")


def show_answer(answer: Answer, everything: bool) -> None:
    click.secho(f"{goal_text(answer)}: {hardware_of(answer.best)}", bold=True)
    print_fields([(name, text) for name, text in _fields(answer) if text])
    if answer.effort.mode == "grid" or everything:
        _show_alternatives(answer)
    if answer.effort.mode != "grid":
        _show_every_plan(answer)
    elif everything:
        _show_frontiers(answer)
    _show_gpu_types(answer)
    if everything or len(answer.allocation) > 1:
        _show_allocation(answer)
    _show_launch(answer)
    print_heading("Search")
    print_text(effort_of(answer.effort) if everything else f"{coverage_of(answer.effort)} {_MORE}")
    print_list("Assumptions", answer.assumptions)


def _fields(answer: Answer) -> list[tuple[str, str]]:
    best, baseline = answer.best, answer.baseline
    low, high = best.time_low_s / best.time_s, best.time_high_s / best.time_s
    time = format_duration(best.time_s)
    cost = format_usd(best.usd) if best.usd else "no price is known"
    if low < high:
        time += f" (likely {format_duration(best.time_low_s)} to {format_duration(best.time_high_s)})"
        cost += f" (likely {format_usd(best.usd * low)} to {format_usd(best.usd * high)})" if best.usd else ""
    others = f"{answer.ties:,} other plans are" if answer.ties > 1 else "1 other plan is"
    return [
        ("layout", layout_of(best, baseline)),
        ("time", time),
        ("cost", cost),
        ("steps", _steps(best)),
        ("energy", f"{format_number(best.kwh)} kWh" if best.kwh else ""),
        ("recorded", _against(best, baseline)),
        ("memory", f"about {format_bytes(best.memory_bytes)} per GPU" if best.memory_bytes else "unchecked"),
        ("network", _network(answer)),
        ("tie", f"{others} within its error" if answer.ties else ""),
        *(("caution", caveat) for caveat in answer.caveats),
    ]


def _steps(plan: Plan) -> str:
    """What the time is made of, but for parts that do not show in it."""
    startup_s = plan.first_step_s - plan.step_s if plan.first_step_s else 0.0
    lost = f"stalls and about {format_number(plan.evictions)} evictions" if plan.evictions else "stalls as recorded"
    parts = {"start-up": startup_s, lost: plan.time_s - startup_s - plan.steps * plan.step_s}
    more = (f", {format_duration(s)} for {name}" for name, s in parts.items() if s > _VISIBLE_SHARE * plan.time_s)
    return f"{plan.steps:,} of {format_seconds(plan.step_s)}{''.join(more)}"


def _against(best: Plan, baseline: Plan) -> str:
    if best.settings == baseline.settings:
        return "this is the recorded setup"
    changes = [f"{format_percent(best.time_s / baseline.time_s - 1, signed=True)} time"]
    if best.usd and baseline.usd:
        changes.append(f"{format_percent(best.usd / baseline.usd - 1, signed=True)} cost")
    return f"{' and '.join(changes)} against {hardware_of(baseline)}"


def _network(answer: Answer) -> str:
    if answer.enough_node_gbps is None:
        return "its bandwidth between nodes hardly matters"
    has, enough = format_number(answer.node_gbps), format_number(answer.enough_node_gbps)
    return f"{has} Gb/s per node; bandwidth past {enough} Gb/s gains under 1%"


def _cells(plan: Plan, baseline: Plan) -> list[str]:
    return [hardware_of(plan), brief_layout_of(plan, baseline), format_duration(plan.time_s), format_usd(plan.usd)]


def _show_alternatives(answer: Answer) -> None:
    rows = alternatives_of(answer, _MAX_TIED)
    print_heading("Alternatives")
    print_table(["<plan", *_COLUMNS], ([names[0], *_cells(plan, answer.baseline)] for names, plan in rows))
    print_text(LEGEND)
    if also := [f"{first.capitalize()}: also {listed(others)}." for (first, *others), _ in rows if others]:
        print_text(" ".join(also))


def _thinned(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Both ends, and evenly between."""
    if len(plans) <= _MAX_ROWS:
        return plans
    return [plans[round(index * (len(plans) - 1) / (_MAX_ROWS - 1))] for index in range(_MAX_ROWS)]


def _show_frontiers(answer: Answer) -> None:
    for name, frontier in (("cost", answer.frontiers.time_cost), ("energy", answer.frontiers.time_energy)):
        if len(frontier) > 1 and (name == "cost" or frontier != answer.frontiers.time_cost):
            shown = _thinned(frontier)
            print_heading(f"Time against {name}" + f" ({len(shown)} of {len(frontier)})" * (len(shown) < len(frontier)))
            print_table(
                [*_COLUMNS, "kWh"], ([*_cells(plan, answer.baseline), format_number(plan.kwh)] for plan in shown)
            )


def _show_every_plan(answer: Answer) -> None:
    """The best plan of each size in a sweep, or a whole shortlist."""
    swept = {"scale": ("gpu", "gpus"), "batch": ("global_batch",)}.get(answer.effort.mode)
    plans = answer.plans
    if swept:
        fastest = {tuple(plan.settings.get(name, 0) for name in swept): plan for plan in reversed(plans)}
        plans = [fastest[key] for key in sorted(fastest)]
    gpu_s = answer.baseline.settings["gpus"] * answer.baseline.time_s
    one_type = {plan.settings["gpu"] for plan in plans} == {answer.baseline.settings["gpu"]}
    rows = []
    for plan in plans:
        hardware, layout, *totals = _cells(plan, answer.baseline)
        pace = [format_seconds(plan.step_s), format_count(plan.samples_per_s)]
        per_gpu = [format_percent(gpu_s / (plan.settings["gpus"] * plan.time_s))] * one_type
        rows.append([str(plan.settings["gpus"]) if one_type else hardware, layout, *pace, *per_gpu, *totals])
    print_heading("Plans" + ", with their work per GPU against the recorded setup's" * one_type)
    print_table(["<GPUs", "<layout", "step", "samples/s", *["per GPU"] * one_type, "time", "cost"], rows)
    print_text(LEGEND)
    if answer.effort.mode == "shortlist":
        print_list("Left out", [f"{label_of(entry.settings)}: {entry.reason}" for entry in answer.pruned])


def _show_gpu_types(answer: Answer) -> None:
    if sum(entry.in_time for entry in answer.break_even) < 2:
        return
    savings = {entry.gpu: entry.saving for entry in answer.savings}
    over = answer.savings[0].over if answer.savings else "-"
    print_heading(f"GPU types at the same deadline, {format_duration(answer.goal.deadline_s or answer.best.time_s)}")
    print_table(
        ["<GPU", f"<against {over}", "price per hour", "breaks even at", "<with"],
        (
            [
                entry.gpu,
                _saving(savings.get(entry.gpu)) if entry.in_time else "no plan in time",
                format_usd(entry.usd_per_gpu_hour),
                format_usd(entry.break_even_usd_per_gpu_hour),
                entry.against or "-",
            ]
            for entry in answer.break_even
        ),
    )


def _saving(saving: float | None) -> str:
    return "-" if saving is None else f"{format_percent(abs(saving))} {'cheaper' if saving >= 0 else 'dearer'}"


def _show_allocation(answer: Answer) -> None:
    total = answer.allocation_total

    def figures(row: Allocation | Total) -> list[str]:
        times = map(format_duration, (total.time_s, row.first_step_s))
        return [*times, format_number(row.kwh), format_usd(row.usd)]

    rows = [
        [
            row.gpu,
            row.stage,
            *map(str, (row.devices, row.replicas, row.gpus)),
            format_duration(row.time_s),
            *figures(row),
        ]
        for row in answer.allocation
    ]
    print_heading("Allocation")
    print_table(
        ["<GPU", "<stage", "devices", "replicas", "GPUs", "busy", "paid for", "first step", "kWh", "cost"],
        [*rows, ["total", "", "", "", str(total.gpus), "", *figures(total)]],
    )


def _show_launch(answer: Answer) -> None:
    if arguments := answer.launch.megatron_arguments:
        print_heading("Megatron arguments")
        click.echo(" \\\n".join(arguments))
    if config := answer.launch.deepspeed_config:
        print_heading("DeepSpeed config")
        click.echo("{\n" + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in config.items()) + "\n}")
