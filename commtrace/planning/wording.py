"""Plans in words, for the terminal and for reports."""

import itertools
from typing import Any

from commtrace.planning.cost.bill import Plan
from commtrace.planning.question import Objective
from commtrace.planning.recorded import unsaid
from commtrace.planning.results import Answer, Effort
from commtrace.planning.space.candidate import LAYOUT, SEPARATORS, SPLITS, Key, fleet_of, key_of, label_of
from commtrace.runtime.units import format_count, format_duration, format_usd
from commtrace.trace.facts import describe

LEGEND = "mb: micro-batch, gb: global batch, z: ZeRO stage, rc: recomputation, or its layers in each stage"
_SIZES = (*SPLITS, "dp")
_RECOMPUTE = {"selective": "sel", "full": "full"}
_SWITCHES = {"sequence_parallel": "sp", "overlap_ep": "paired"}
PICK_NAMES: dict[Objective, str] = {
    "time": "fastest",
    "first-step": "fastest to first step",
    "cost": "cheapest",
    "cost-time": "least cost x time",
    "energy": "least energy",
    "energy-time": "least energy x time",
}

_ROW_ORDER = ("best", "safe even if slow", "tied, least change", "tied", *PICK_NAMES.values(), "recorded")


def goal_text(answer: Answer) -> str:
    goal = answer.goal
    work = f"{format_count(answer.tokens)} tokens" if answer.tokens else f"{answer.steps:,} steps"
    limits = [say(limit) for say, limit in ((format_duration, goal.deadline_s), (format_usd, goal.budget_usd)) if limit]
    within = f" within {' and '.join(limits)}" if limits else ""
    if goal.implied and answer.baseline:
        within = ", no slower than recorded"
    return f"{PICK_NAMES[goal.objective].capitalize()}{'' if answer.effort.exact else ' found'} for {work}{within}"


def alternatives_of(answer: Answer, most_tied: int) -> list[tuple[list[str], Plan]]:
    """Each plan worth a look once, with every name that it has earned. The recorded setup comes last."""
    named = [
        ("best", answer.best),
        ("recorded", answer.baseline),
        ("safe even if slow", answer.safe),
        ("tied, least change", answer.least_change),
        *((PICK_NAMES[objective], plan) for objective, plan in answer.picks.items()),
    ]
    rows: dict[Key, tuple[list[str], Plan]] = {}
    for name, plan in named:
        if plan:
            rows.setdefault(_identity(plan), ([], plan))[0].append(name)
    for plan in answer.tied[:most_tied]:
        rows.setdefault(_identity(plan), (["tied"], plan))
    return sorted(rows.values(), key=lambda row: _ROW_ORDER.index(row[0][0]))


def _identity(plan: Plan) -> Key:
    """With the time, since the recorded setup and a plan on a cluster file's network differ in nothing else."""
    return key_of(plan.settings | {"time_s": round(plan.time_s, 6)})


def hardware_of(plan: Plan) -> str:
    fleet, gpus = fleet_of(plan.settings["gpu"]), plan.settings["gpus"]
    shares = sorted(fleet.shares, key=fleet.shares.index) if fleet.across == "replicas" else fleet.shares
    runs = (f"{gpus // len(shares) * len(list(run))} x {gpu}" for gpu, run in itertools.groupby(shares))
    return f" {SEPARATORS[fleet.across or 'stages']} ".join(runs)


def layout_of(plan: Plan, baseline: Plan | None) -> str:
    """In the words of the what-if flags."""
    shown = {name: plan.settings[name] for name in LAYOUT if name in plan.settings and name not in _SIZES}
    return f"{_sizes(plan)}, {describe(shown | _beyond_layout(plan, baseline))}".removesuffix(", ")


def brief_layout_of(plan: Plan, baseline: Plan | None) -> str:
    """For a table's cell; LEGEND explains it."""
    values, others = plan.settings, _beyond_layout(plan, baseline)
    recomputed = values.get("recompute_layers") or _RECOMPUTE.get(values.get("recompute", "none"))
    short = {
        "mb": values.get("micro_batch"),
        "gb": others.pop("global_batch", None),
        "z": values.get("zero"),
        "rc:": recomputed,
    }
    words = [f"{prefix}{value}" for prefix, value in short.items() if value]
    words += [others.pop(name) for name in ("precision", "token_dispatcher", "pipeline_schedule") if name in others]
    words += [word for name, word in _SWITCHES.items() if others.get(name) and others.pop(name)]
    return " ".join([_sizes(plan), *words, label_of(others)]).strip()


def _sizes(plan: Plan) -> str:
    return " ".join(f"{name}{plan.settings[name]}" for name in _SIZES if plan.settings[name] > 1 or name == "dp")


def _beyond_layout(plan: Plan, baseline: Plan | None) -> dict[str, Any]:
    """What else differs from the recorded setup."""
    own = {name: value for name, value in plan.settings.items() if name not in ("gpu", "gpus", "dp", *LAYOUT)}
    usual = baseline.settings if baseline else {"global_batch": plan.settings.get("global_batch")}
    usual = usual | {"etp": plan.settings["tp"]}
    return {name: value for name, value in own.items() if value != usual.get(name, unsaid(name))}


def coverage_of(effort: Effort) -> str:
    resumed = f" ({effort.resumed:,} from the history)" if effort.resumed else ""
    text = f"{effort.trials:,} of {effort.candidates:,} candidates were replayed{resumed}"
    if effort.exact:
        return f"{text}{' and the rest ruled out' * bool(effort.pruned)}, so the answer is exact for this space."
    chosen = f", chosen by the {effort.optimiser} optimiser" if effort.optimiser else ""
    stopped = f", until the {effort.stopped_by}" if effort.stopped_by else ""
    return f"{text}{chosen}{stopped}, so the answer is not exact."


def pruned_of(effort: Effort) -> str:
    pruned = ", ".join(f"{rule} {count:,}" for rule, count in effort.pruned.items())
    return f"Pruned: {pruned}." if pruned else ""
