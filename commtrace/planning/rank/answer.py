"""From the evaluated plans to the answer."""

import itertools
import math
from collections.abc import Callable

import msgspec

from commtrace.planning.cost.allocation import total_of
from commtrace.planning.cost.bill import DEFAULT_STEPS, Plan
from commtrace.planning.planner import Planner
from commtrace.planning.rank import comparisons, remarks
from commtrace.planning.rank.frontier import hypervolume
from commtrace.planning.rank.goal import NOT_WORTH_A_CHANGE, OBJECTIVES, Goal
from commtrace.planning.rank.infeasible import nothing_feasible
from commtrace.planning.recorded import Recorded
from commtrace.planning.results import Answer, Effort, Frontiers, Offer
from commtrace.planning.space.candidate import SPLITS, fleet_of
from commtrace.planning.unrecorded import defaults_used, without_recording
from commtrace.replay.remarks import without_prices
from commtrace.runtime.units import format_percent

_MAX_TIED = 5
# Of the card. An estimate of memory may be off by as much as this leaves.
_ROOMY = 0.85


def answer_of(planner: Planner, effort: Effort) -> Answer:
    goal, recorded, tariff, timer = planner.goal, planner.recorded, planner.biller.tariff, planner.subject.timer
    plans = [plan for _, plan in planner.evaluated]
    if not (eligible := goal.eligible(plans)):
        raise nothing_feasible(planner)

    def winner(goal: Goal, ranked: list[Plan]) -> Plan:
        literal = effort.mode == "shortlist" or goal.objective == "first-step"  # Start-up would hide a slower step.
        return ranked[0] if literal else _plainest(goal, ranked, recorded)

    best = winner(goal, eligible)
    ties = [plan for plan in eligible if plan is not best and goal.tied(best, plan)]
    rankings = {objective: Goal(objective).eligible(plans) for objective in OBJECTIVES}
    candidate = next(candidate for candidate, plan in planner.evaluated if plan is best)
    prediction, deadline_s = timer.predict(candidate), goal.deadline_s or best.time_s
    as_recorded = timer.predict(recorded.candidate) if planner.baseline else prediction
    safe_ones = _safe(goal, eligible)
    safe = (
        winner(goal, safe_ones)
        if safe_ones and best not in safe_ones and not (goal.implied and not planner.baseline)
        else None
    )
    pruned = sorted(planner.pruner.pruned, key=lambda entry: (entry.rule, entry.reason, str(entry.settings)))
    # The plan states its own prices and memory checks, for all its GPUs at once.
    inherited = without_prices(prediction.assumptions)
    if not planner.baseline:
        own = (line for line in inherited if not line.startswith("The recorded"))
        inherited = [*defaults_used(planner.subject.trace.facts), *without_recording([*own])]
    return Answer(
        run=(recorded.facts if planner.baseline else planner.subject.trace.facts).known(),
        goal=goal,
        steps=None if planner.question.tokens else planner.question.steps or DEFAULT_STEPS,
        tokens=planner.question.tokens,
        pricing=planner.question.pricing,
        by_gpu=_offers(goal, plans, planner, winner),
        best=best,
        why=_why(best, _as_good(goal, eligible), recorded),
        caveats=[
            *remarks.goodput_caveats(best),
            *remarks.edge_caveats(best, goal, planner.space),
            *remarks.caveats_of(best, goal, recorded, planner.baseline, as_recorded.unexplained_s / as_recorded.step_s),
        ],
        baseline=planner.baseline,
        ties=len(ties),
        tied=_on_other_hardware(best, ties),
        least_change=_least_change(best, ties, recorded) if planner.baseline else None,
        safe=safe,
        safe_launch=recorded.launch(safe.settings) if safe else None,
        picks={objective: winner(Goal(objective), ranked) for objective, ranked in rankings.items() if ranked},
        allocation=best.allocation,
        allocation_total=total_of(best.allocation, best.time_s, best.first_step_s),
        launch=recorded.launch(best.settings),
        frontiers=_frontiers(plans),
        savings=comparisons.savings(plans, recorded.gpu.name, deadline_s),
        break_even=comparisons.break_evens(plans, deadline_s, tariff),
        node_gbps=prediction.target["node_gbps"],
        enough_node_gbps=comparisons.enough_node_gbps(
            lambda gbps: timer.trial({**candidate, "node_gbps": gbps}).step_s
        ),
        effort=effort,
        plans=plans,
        pruned=pruned,
        assumptions=[
            *inherited,
            *(
                []
                if "gpu" in planner.space.chosen or effort.mode != "grid"
                else remarks.untried(planner.gpus, recorded)
            ),
            *remarks.assumptions_of([*plans, planner.baseline or best], recorded, tariff, planner.pruner.headroom),
        ],
        warnings=[
            *(line for line in prediction.warnings if "fits in GPU memory" not in line),
            *planner.warnings,
            *remarks.warnings_of(pruned),
            *remarks.idle_options(planner.question, planner.gpus, effort.optimiser),
        ],
    )


def _frontiers(plans: list[Plan]) -> Frontiers:
    by_gpu = {gpu: comparisons.cost_frontier(group) for gpu, group in comparisons.by_gpu(plans).items()}
    points = {gpu: [(plan.time_s, plan.usd or 0) for plan in frontier] for gpu, frontier in by_gpu.items() if frontier}
    everywhere = [point for frontier in points.values() for point in frontier]
    corner = (max((x for x, _ in everywhere), default=0), max((y for _, y in everywhere), default=0))
    volumes = {gpu: hypervolume(frontier, corner) for gpu, frontier in points.items()}
    return Frontiers(comparisons.cost_frontier(plans), comparisons.energy_frontier(plans), by_gpu, volumes)


def _on_other_hardware(best: Plan, ties: list[Plan]) -> list[Plan]:
    first: dict[tuple[str, int], Plan] = {}
    for plan in (best, *ties):
        first.setdefault((plan.settings["gpu"], plan.settings["gpus"]), plan)
    return list(first.values())[1 : 1 + _MAX_TIED]


def _changes(plan: Plan, recorded: Recorded) -> int:
    return len(recorded.changes(plan.settings).keys() - {"dp"})


def _offers(goal: Goal, plans: list[Plan], planner: Planner, winner: Callable[[Goal, list[Plan]], Plan]) -> list[Offer]:
    recorded, groups = planner.recorded, dict[tuple[str, str | None], list[Plan]]()
    for plan in plans:
        precision = plan.settings.get("precision", recorded.values.get("precision"))
        groups.setdefault((plan.settings["gpu"], precision), []).append(plan)
    offers = []
    for (gpu, precision), own in groups.items():
        if ranked := goal.eligible(own):
            plan, remark = winner(goal, ranked), None
        elif all(plan.usd is None for plan in own):
            plan, remark = winner(Goal("time"), own), f"no {planner.question.pricing} price"
        else:
            plan = min(own, key=goal.overrun)
            remark = (
                "too slow" if plan.time_s > (goal.deadline_s or math.inf) else "too dear" if goal.budget_usd else None
            )
        launch = recorded.launch(plan.settings)
        offers.append(Offer(**msgspec.structs.asdict(plan), gpu=gpu, precision=precision, remark=remark, launch=launch))
    return sorted(offers, key=lambda offer: (goal.fitness(offer), offer.time_s))


def _as_good(goal: Goal, ranked: list[Plan]) -> list[Plan]:
    """As the first, and on its GPUs."""
    first = ranked[0]
    limit = (goal.figure(first) or 0) * (1 + NOT_WORTH_A_CHANGE)
    near = itertools.takewhile(lambda plan: (goal.figure(plan) or 0) <= limit, ranked)
    return [plan for plan in near if all(plan.settings[name] == first.settings[name] for name in ("gpu", "gpus"))]


def _fullness(plan: Plan, recorded: Recorded) -> float:
    cards = (recorded.catalog.gpus[gpu].memory_bytes for gpu in fleet_of(plan.settings["gpu"]).types)
    return (plan.memory_bytes or 0) / min(cards)


def _plainest(goal: Goal, ranked: list[Plan], recorded: Recorded) -> Plan:
    """What has run comes first. Then one with room in memory, that changes least and splits the model least."""

    def burden(plan: Plan) -> tuple[object, ...]:
        changes, splits = _changes(plan, recorded), sum(plan.settings[name] > 1 for name in SPLITS)
        is_tight = _fullness(plan, recorded) > _ROOMY and bool(changes or not recorded.is_real)
        return is_tight, changes * recorded.is_real, splits

    return min(_as_good(goal, ranked), key=burden)


def _why(best: Plan, as_good: list[Plan], recorded: Recorded) -> str:
    near = f"within {format_percent(NOT_WORTH_A_CHANGE)}"
    free = (
        f" It leaves {format_percent(1 - _fullness(best, recorded))} of the memory free." if best.memory_bytes else ""
    )
    if len(as_good) < 2:
        return f"No other layout on these GPUs is {near} of it.{free}"
    how = "changes least" if recorded.is_real else "is the simplest"
    return f"Of {len(as_good):,} layouts {near} of the best, it {how}, and has room if any has.{free}"


def _least_change(best: Plan, ties: list[Plan], recorded: Recorded) -> Plan | None:
    nearest = min((best, *ties), key=lambda plan: _changes(plan, recorded))
    return None if nearest is best else nearest


def _safe(goal: Goal, eligible: list[Plan]) -> list[Plan]:
    def at_slow_end(plan: Plan) -> Plan:
        return msgspec.structs.replace(
            plan, time_s=plan.time_high_s, usd=(plan.usd or math.inf) * plan.time_high_s / plan.time_s
        )

    return [plan for plan in eligible if goal.overrun(at_slow_end(plan)) == 1]
