"""From the evaluated plans to the answer."""

import itertools
import math

import msgspec

from commtrace.planning.cost.allocation import total_of
from commtrace.planning.cost.bill import DEFAULT_STEPS, Plan
from commtrace.planning.launch import launch_of
from commtrace.planning.planner import Planner
from commtrace.planning.rank import comparisons, remarks
from commtrace.planning.rank.frontier import hypervolume
from commtrace.planning.rank.goal import NOT_WORTH_A_CHANGE, OBJECTIVES, Goal
from commtrace.planning.recorded import Recorded
from commtrace.planning.results import Answer, Effort, Frontiers
from commtrace.planning.space.candidate import SPLITS

_MAX_TIED = 5


def answer_of(planner: Planner, effort: Effort) -> Answer:
    goal, recorded, tariff, timer = planner.goal, planner.recorded, planner.biller.tariff, planner.subject.timer
    plans = [plan for _, plan in planner.evaluated]
    if not (eligible := goal.eligible(plans)):
        raise remarks.nothing_feasible(goal, plans, planner.pruner.pruned)

    def winner(goal: Goal, ranked: list[Plan]) -> Plan:
        literal = effort.mode == "shortlist" or goal.objective == "first-step"  # Start-up would hide a slower step.
        return ranked[0] if literal else _plainest(goal, ranked, recorded)

    best = winner(goal, eligible)
    ties = [plan for plan in eligible if plan is not best and goal.tied(best, plan)]
    rankings = {objective: Goal(objective).eligible(plans) for objective in OBJECTIVES}
    candidate = next(candidate for candidate, plan in planner.evaluated if plan is best)
    prediction, deadline_s = timer.predict(candidate), goal.deadline_s or best.time_s
    as_recorded = timer.predict(recorded.candidate)
    pruned = sorted(planner.pruner.pruned, key=lambda entry: (entry.rule, entry.reason, str(entry.settings)))
    # The plan states its own prices and memory checks, for all its GPUs at once.
    inherited = [line for line in prediction.assumptions if "per GPU hour" not in line and "--price" not in line]
    return Answer(
        run=recorded.facts.known(),
        goal=goal,
        steps=None if planner.question.tokens else planner.question.steps or DEFAULT_STEPS,
        tokens=planner.question.tokens,
        pricing=planner.question.pricing,
        best=best,
        caveats=[
            *remarks.eviction_caveats(best, tariff),
            *remarks.caveats_of(best, goal, recorded, planner.baseline, as_recorded.unexplained_s / as_recorded.step_s),
        ],
        baseline=planner.baseline,
        ties=len(ties),
        tied=_on_other_hardware(best, ties),
        least_change=_least_change(best, ties, recorded),
        safe=winner(goal, safe) if (safe := _safe(goal, eligible)) and best not in safe else None,
        picks={objective: winner(Goal(objective), ranked) for objective, ranked in rankings.items() if ranked},
        allocation=best.allocation,
        allocation_total=total_of(best.allocation, best.time_s, best.first_step_s),
        launch=launch_of(best.settings, recorded),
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
            *remarks.assumptions_of([*plans, planner.baseline], recorded, tariff, planner.pruner.headroom),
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


def _plainest(goal: Goal, ranked: list[Plan], recorded: Recorded) -> Plan:
    """Of those as good as the first, on its GPUs: the one that changes least, and then splits the model least."""
    first = ranked[0]
    limit = (goal.figure(first) or 0) * (1 + NOT_WORTH_A_CHANGE)
    as_good = itertools.takewhile(lambda plan: (goal.figure(plan) or 0) <= limit, ranked)
    return min(
        (plan for plan in as_good if all(plan.settings[name] == first.settings[name] for name in ("gpu", "gpus"))),
        key=lambda plan: (_changes(plan, recorded), sum(plan.settings[name] > 1 for name in SPLITS)),
    )


def _least_change(best: Plan, ties: list[Plan], recorded: Recorded) -> Plan | None:
    nearest = min((best, *ties), key=lambda plan: _changes(plan, recorded))
    return None if nearest is best else nearest


def _safe(goal: Goal, eligible: list[Plan]) -> list[Plan]:
    def at_slow_end(plan: Plan) -> Plan:
        return msgspec.structs.replace(
            plan, time_s=plan.time_high_s, usd=(plan.usd or math.inf) * plan.time_high_s / plan.time_s
        )

    return [plan for plan in eligible if goal.overrun(at_slow_end(plan)) == 1]
