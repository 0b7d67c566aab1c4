"""Plans in words, for the terminal and for reports."""

from commtrace.planning.answer import Answer, Effort
from commtrace.planning.bill import Plan
from commtrace.planning.candidate import LAYOUT
from commtrace.planning.question import Objective
from commtrace.runtime.units import format_count, format_duration, format_usd
from commtrace.trace.facts import spell

PICK_NAMES: dict[Objective, str] = {
    "time": "fastest",
    "first-step": "fastest to first step",
    "cost": "cheapest",
    "cost-time": "most cost-effective",
    "energy": "least energy",
    "energy-time": "most energy-efficient",
}


def goal_text(answer: Answer) -> str:
    goal = answer.goal
    work = f"{format_count(answer.tokens)} tokens" if answer.tokens else f"{answer.steps:,} steps"
    limits = [format_duration(goal.deadline_s)] * bool(goal.deadline_s) + [format_usd(goal.budget_usd)] * bool(
        goal.budget_usd
    )
    within = ", no slower than recorded" if goal.implied else f" within {' and '.join(limits)}" if limits else ""
    return f"{PICK_NAMES[goal.objective].capitalize()}{'' if answer.effort.exact else ' found'} for {work}{within}"


def hardware_of(plan: Plan) -> str:
    return f"{plan.settings['gpus']} x {plan.settings['gpu']}"


def layout_of(plan: Plan, baseline: Plan, brief: bool = False) -> str:
    """Sizes of 1 go without saying, as does whatever is no part of a layout and stays as recorded."""
    values = plan.settings
    sizes = [
        f"{name}{values[name]}" for name in ("tp", "cp", "pp", "vpp", "ep", "dp") if values[name] > 1 or name == "dp"
    ]
    layers = f" {values['recompute_layers']} layers a stage" if "recompute_layers" in values else ""
    recompute = values.get("recompute", "none")
    if brief:
        own = [f"mb{values['micro_batch']}"] if "micro_batch" in values else []
        own += [f"z{values['zero']}"] if values.get("zero") else []
        own += [f"rc:{values.get('recompute_layers') or recompute[:4].removesuffix('e')}"] * (recompute != "none")
    else:
        own = [f"{name}={values[name]}" for name in ("micro_batch", "zero") if name in values]
        own += [f"recompute={recompute}{layers}"] * ("recompute" in values)
    others = [
        f"{name}={spell(value)}"
        for name, value in values.items()
        if name not in ("gpu", "gpus", "dp", *LAYOUT) and value != baseline.settings.get(name)
    ]
    return " ".join(sizes + own + others) if brief else ", ".join([" ".join(sizes), *own, *others])


def effort_of(effort: Effort) -> str:
    resumed = f" ({effort.resumed:,} from the history)" if effort.resumed else ""
    text = f"{effort.trials:,} of {effort.candidates:,} candidates were replayed{resumed}"
    if effort.exact:
        text += f"{' and the rest pruned' * bool(effort.pruned)}, so the answer is exact for this space."
    else:
        chosen = f", chosen by the {effort.optimiser} optimiser" if effort.optimiser else ""
        stopped = f", until the {effort.stopped_by}" if effort.stopped_by else ""
        text += f"{chosen}{stopped}, so the answer is not exact."
    pruned = ", ".join(f"{rule} {count:,}" for rule, count in effort.pruned.items())
    return f"{text} Pruned: {pruned}." if pruned else text
