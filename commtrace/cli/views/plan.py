import json
from collections.abc import Sequence

import click

from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.planning.answer import Answer
from commtrace.planning.bill import Plan
from commtrace.planning.candidate import label_of
from commtrace.planning.wording import LEGEND, PICK_NAMES, brief_layout_of, effort_of, goal_text, hardware_of, layout_of
from commtrace.runtime.units import (
    format_bytes,
    format_count,
    format_duration,
    format_number,
    format_percent,
    format_seconds,
    format_usd,
)

_MAX_ROWS = 8
_MAX_TIED = 3
_COLUMNS = ("<GPUs", "<layout", "time", "cost")


def show_answer(answer: Answer) -> None:
    click.secho(f"{goal_text(answer)}: {hardware_of(answer.best)}", bold=True)
    print_fields([(name, text) for name, text in _fields(answer) if text])
    _show_alternatives(answer)
    if answer.effort.mode == "grid":
        _show_frontier(answer)
    else:
        _show_every_plan(answer)
    _show_gpu_types(answer)
    _show_allocation(answer)
    _show_launch(answer)
    print_heading("Search")
    print_text(effort_of(answer.effort))
    print_list("Assumptions", answer.assumptions)


def _fields(answer: Answer) -> list[tuple[str, str]]:
    best, baseline = answer.best, answer.baseline
    low, high = best.time_low_s / best.time_s, best.time_high_s / best.time_s
    time = format_duration(best.time_s)
    cost = format_usd(best.usd) if best.usd else "no price is known"
    if low < high:
        time += f" (likely {format_duration(best.time_low_s)} to {format_duration(best.time_high_s)})"
        cost += f" (likely {format_usd(best.usd * low)} to {format_usd(best.usd * high)})" if best.usd else ""
    evictions = f", with about {format_number(best.evictions)} evictions" if best.evictions else ""
    others = f"{answer.ties:,} other plans are" if answer.ties > 1 else "1 other plan is"
    return [
        ("layout", layout_of(best, baseline)),
        ("time", f"{time}, at {format_seconds(best.step_s)} a step{evictions}"),
        ("cost", cost),
        ("recorded", _against(best, baseline)),
        ("memory", f"about {format_bytes(best.memory_bytes)} per GPU" if best.memory_bytes else "unchecked"),
        ("network", _network(answer)),
        ("tie", f"{others} within its error" if answer.ties else ""),
        *(("caution", caveat) for caveat in answer.caveats),
    ]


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
    named = [
        ("best", answer.best),
        ("safe even if slow", answer.safe),
        ("tied, least change", answer.least_change),
        *(("tied", plan) for plan in answer.tied[:_MAX_TIED] if plan not in (answer.least_change, answer.safe)),
        *((PICK_NAMES[objective], plan) for objective, plan in answer.picks.items()),
        ("recorded", answer.baseline),
    ]
    rows = []
    for name, plan in named:
        first = next(other for other, same in named if same is plan)
        if plan:
            again = first != name and "tied" not in (first, name)
            rows.append([name, f"same as {first}"] if again else [name, *_cells(plan, answer.baseline)])
    print_heading("Alternatives")
    print_table(["<plan", *_COLUMNS], rows)
    print_text(LEGEND)


def _thinned(plans: Sequence[Plan]) -> Sequence[Plan]:
    """Both ends, and evenly between."""
    if len(plans) <= _MAX_ROWS:
        return plans
    return [plans[round(index * (len(plans) - 1) / (_MAX_ROWS - 1))] for index in range(_MAX_ROWS)]


def _show_frontier(answer: Answer) -> None:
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
    if answer.effort.mode == "shortlist":
        print_list("Left out", [f"{label_of(entry.settings)}: {entry.reason}" for entry in answer.pruned])


def _show_gpu_types(answer: Answer) -> None:
    if len(answer.break_even) < 2:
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
    rows = [
        [
            row.gpu,
            row.stage,
            str(row.devices),
            str(row.replicas),
            str(row.gpus),
            format_duration(row.time_s),
            format_duration(row.first_step_s),
            format_number(row.kwh),
            format_usd(row.usd),
        ]
        for row in answer.allocation
    ]
    last = [
        "total",
        "",
        "",
        "",
        str(total.gpus),
        format_duration(total.time_s),
        format_duration(total.first_step_s),
        format_number(total.kwh),
        format_usd(total.usd),
    ]
    print_heading("Allocation")
    print_table(["<GPU", "<stage", "devices", "replicas", "GPUs", "time", "first step", "kWh", "cost"], [*rows, last])


def _show_launch(answer: Answer) -> None:
    if arguments := answer.launch.megatron_arguments:
        print_heading("Megatron arguments")
        click.echo(" \\\n".join(arguments))
    if config := answer.launch.deepspeed_config:
        print_heading("DeepSpeed config")
        click.echo("{\n" + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in config.items()) + "\n}")
