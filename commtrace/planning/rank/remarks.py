"""What a reader must know beside a plan's figures."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from commtrace.planning.cost.bill import DEFAULT_STEPS, Plan
from commtrace.planning.cost.goodput import restart_s
from commtrace.planning.cost.tariff import Tariff
from commtrace.planning.prune import rules
from commtrace.planning.prune.memory import memory_per_copy
from commtrace.planning.prune.pruner import Pruned
from commtrace.planning.question import Question
from commtrace.planning.rank.goal import NOT_WORTH_A_CHANGE, Goal
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import LAYOUT, fleet_of
from commtrace.planning.space.dimensions import Space
from commtrace.replay.compute.rates import is_measured
from commtrace.runtime.units import format_bytes, format_duration, format_percent, format_usd
from commtrace.trace.facts import MODEL_FACTS, flag_of

_MUCH_UNEXPLAINED, _POOR_GOODPUT = 0.15, 0.7


def counts_by_rule(pruned: Iterable[Pruned]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for entry in pruned:
        counts[entry.rule] += entry.count
    return counts


def caveats_of(
    plan: Plan, goal: Goal, recorded: Recorded, baseline: Plan | None, unexplained_share: float
) -> list[str]:
    """`unexplained_share` is of the recorded step."""
    changes = recorded.changes(plan.settings).keys() - {"dp"} if baseline else set()
    if "gpus" in changes and not recorded.facts.global_batch:
        changes.add("global_batch")
    retrained = [name for name in ("global_batch", "precision", "seq", *MODEL_FACTS) if name in changes]
    slow, rival = (
        plan.time_high_s / plan.time_s,
        baseline if baseline and changes and goal.overrun(baseline) == 1 else None,
    )
    caveats = {
        "With no step time to start from, these figures are the models' alone.": not recorded.facts.step_s,
        f"The models cannot explain {format_percent(unexplained_share)} of the recorded step, so how that time "
        "carries over is a guess. Find its cause before you rent.": changes and unexplained_share > _MUCH_UNEXPLAINED,
        f"It changes {' and '.join(retrained)}, and so the training itself.": retrained,
        f"{recorded.gpu.name} has no price, so it could not compete; add --price {recorded.gpu.name}=USD.": (
            plan.usd and baseline and not baseline.usd
        ),
        "At the slow end of its range it misses the deadline.": (
            not goal.implied and plan.time_high_s > (goal.deadline_s or math.inf)
        ),
        "At the slow end of its range it overruns the budget.": (plan.usd or 0) * slow > (goal.budget_usd or math.inf),
        "The recorded setup is within its error, so the change may gain nothing.": (
            rival and goal.tied(plan, rival) and Goal("time").tied(plan, rival)
        ),
        f"The recorded setup was not among the candidates, and has a lower {goal.objective}.": (
            rival and goal.fitness(rival) * (1 + NOT_WORTH_A_CHANGE) < goal.fitness(plan)
        ),
    }
    hardware = _gpu_caveats(plan, recorded) if "gpu" in changes or not baseline else []
    return [*_memory_caveats(plan, recorded, baseline), *hardware, *(text for text, holds in caveats.items() if holds)]


def _memory_caveats(plan: Plan, recorded: Recorded, baseline: Plan | None) -> list[str]:
    if baseline and (baseline.memory_bytes or 0) > recorded.gpu.memory_bytes:
        needed = format_bytes(baseline.memory_bytes)
        return [f"The memory model gives the recorded run {needed} per GPU, more than it had, so it is off here."]
    if plan.memory_bytes is None and (share := memory_per_copy(plan.settings, recorded)) < 1:
        return [f"It has {format_percent(share)} of the recorded memory per model copy, and may not fit."]
    if plan.memory_bytes is None and recorded.changes(plan.settings).keys() & set(LAYOUT):
        return ["Whether its layout fits in memory is unchecked."]
    return []


def _gpu_caveats(plan: Plan, recorded: Recorded) -> list[str]:
    types = fleet_of(plan.settings["gpu"]).types
    gpus = (recorded.catalog.gpus[name] for name in dict.fromkeys((recorded.gpu.name, *types)))
    lines = [
        f"No kernel was measured on {gpu.name}; its speed is borrowed from a relative."
        for gpu in gpus
        if not is_measured(gpu)
    ]
    if len(types) > 1:
        lines.append("No measured run backs a mix of GPU types, and the launch settings do not place them.")
    return lines


def edge_caveats(plan: Plan, goal: Goal, space: Space) -> list[str]:
    counts = space.dimensions.get("gpus", [])
    if goal.objective != "time" or "gpus" in space.chosen or len(counts) < 2 or plan.settings["gpus"] < max(counts):
        return []
    return [f"No more than {max(counts):,} GPUs were tried, and more may be faster; add --gpus."]


def goodput_caveats(plan: Plan) -> list[str]:
    if plan.goodput > _POOR_GOODPUT:
        return []
    between = format_duration(plan.time_s / (plan.failures + plan.evictions))
    return [
        f"It loses a node every {between} and checkpoints every {format_duration(plan.checkpoint_interval_s)}, so only "
        f"{format_percent(plan.goodput)} of its time trains; use fewer nodes, or checkpoint and restart sooner."
    ]


def idle_options(question: Question, gpus: Iterable[str], optimiser: str | None) -> list[str]:
    """The options that were given and had no effect. `gpus` are the fleets in the space."""
    mixes, listed = {fleet_of(gpu).across for gpu in gpus}, question.mode == "shortlist"
    needs = {
        ("eviction_interval",): ("--pricing spot", question.pricing == "spot"),
        ("mix",): ("two or more types in --gpu", question.mix in mixes and not listed),
        ("uneven_batches",): ("a mix across replicas, as in --gpu h100+a100", "replicas" in mixes),
        ("optimiser", "seed"): ("a space that an optimiser searches", optimiser),
        ("prune_slower",): ("a space that is replayed in full", not optimiser),
    }
    unasked = Question()
    return [
        f"{flag_of(name)} had no effect; it needs {need}."
        for names, (need, met) in needs.items()
        for name in names
        if not met and getattr(question, name) != getattr(unasked, name)
    ]


def warnings_of(pruned: Sequence[Pruned]) -> list[str]:
    """Where the space is narrower than the user may think."""
    refusals = [entry.reason for entry in pruned if entry.rule == rules.REFUSED]
    unchecked = counts_by_rule(pruned)[rules.UNCHECKED_MEMORY]
    lines = [f"Some candidates ({len(refusals):,}) have no prediction, as in: {reason}." for reason in refusals[:1]]
    if unchecked:
        lines.append(
            f"Candidates with less memory per model copy than the recorded run ({unchecked:,}) were left out, since "
            "their fit cannot be checked; list them with --gpu and --gpus to have them all the same."
        )
    return lines


def assumptions_of(plans: Sequence[Plan], recorded: Recorded, tariff: Tariff, headroom: float) -> list[str]:
    question, lines = tariff.question, []
    if not (question.steps or question.tokens):
        lines.append(f"The work is taken to be {DEFAULT_STEPS:,} steps; give --steps or --tokens.")
    lines += _prices(plans, tariff)
    spot = (
        f", and a spot node lasts {format_duration(question.eviction_interval)}" if question.pricing == "spot" else ""
    )
    every = (
        f"every {format_duration(question.checkpoint_interval)}"
        if question.checkpoint_interval
        else "at the best interval"
    )
    lines.append(
        f"Eight GPUs fail every {format_duration(question.failure_interval)}{spot}. A checkpoint takes "
        f"{format_duration(question.checkpoint_time)}, {every}, and a restart "
        f"{format_duration(restart_s(question, recorded.facts.startup_s))}."
    )
    lines.append(
        "Energy is of the GPUs alone, at assumed watts: rated power while computing, "
        f"{format_percent(question.comm_power)} of the way from idle to that while communicating, and idle otherwise."
    )
    if recorded.job:
        lines.append(
            f"Memory is estimated. A plan leaves {format_percent(headroom)} of it free"
            f"{', or what the recorded run left' * recorded.is_real}."
        )
    else:
        flags = " ".join(
            f"--assume {name}=..." for name in recorded.facts.lacks("layers", "hidden", "seq", "global_batch")
        )
        lines.append(f"The layout stays as recorded, and memory is unchecked. To have both planned, add {flags}")
    if recorded.facts.comms_logger:
        lines.append(
            "Every plan, the recorded setup too, is timed with DeepSpeed's logger off; remove the comms_logger section "
            "from its config."
        )
    if any(
        plan.usd is None and all(map(tariff.usd_per_gpu_hour, fleet_of(plan.settings["gpu"]).types)) for plan in plans
    ):
        lines.append("A network above the usual one has no price, and so no cost; add --network-price GBPS=USD.")
    if any(plan.settings.get("sites", 1) > 1 for plan in plans):
        lines.append("Costs leave out the link between sites.")
    return lines


def untried(gpus: Sequence[str], recorded: Recorded) -> list[str]:
    """The measured types that the default space leaves out."""
    catalog = recorded.catalog
    names = [
        name if name in catalog.prices else f"{name} (no price)"
        for name, gpu in catalog.gpus.items()
        if name not in gpus and is_measured(gpu) and gpu.scale_up != "pcie" and not recorded.on_offer.known()
    ]
    return [f"Tried only when named in --gpu: {', '.join(names)}."] if names else []


def _prices(plans: Sequence[Plan], tariff: Tariff) -> list[str]:
    by_source: dict[str, list[str]] = {}
    used = {gpu for plan in plans for gpu in fleet_of(plan.settings["gpu"]).types}
    for gpu in (name for name in tariff.catalog.gpus if name in used):
        price = tariff.usd_per_gpu_hour(gpu)
        by_source.setdefault(tariff.source(gpu) if price else "", []).append(
            f"{gpu} {format_usd(price)}" if price else gpu
        )
    unpriced, terms = by_source.pop("", []), tariff.question.pricing
    quotes = "; ".join(f"{', '.join(entries)} ({source})" for source, entries in by_source.items())
    mixed = " These sources differ, so part of any gap between them is the seller's." if len(by_source) > 1 else ""
    priced = [f"Prices per GPU hour, {terms}, with whole nodes billed: {quotes}.{mixed}"] if quotes else []
    return priced + ([f"No {terms} price is known for {', '.join(unpriced)}; add --price GPU=USD."] if unpriced else [])
