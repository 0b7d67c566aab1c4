"""What to say when there is no plan: the nearest miss, and the least change that would do."""

import dataclasses
import itertools
import math

from commtrace.planning.planner import Planner
from commtrace.planning.prune import rules
from commtrace.planning.prune.pruner import Pruned, Pruner
from commtrace.planning.rank.remarks import counts_by_rule
from commtrace.planning.space.candidate import label_of
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_duration, format_usd

_MOST_DOUBLINGS, _MOST_WALKED = 7, 20_000
_NEEDS = {
    "first-step": "the start-up time; add --assume startup_s=SECONDS",
    "cost": "a price; add --price GPU=USD, or --network-price GBPS=USD for a network above the usual",
    "energy": "power figures; give power_w and idle_w in a --catalog",
}

_WAYS_ROUND = {
    rules.FRAMEWORK: "; if yours allows it, add --no-framework-limits",
    rules.MEMORY: "; widen --gpus or --gpu, or lower --headroom",
    rules.UNCHECKED_MEMORY: "; name both --gpu and --gpus to have it all the same",
}


def nothing_feasible(planner: Planner) -> InputError:
    """Names the constraint that removed the most, and the nearest miss."""
    goal, plans, pruned = planner.goal, [plan for _, plan in planner.evaluated], planner.pruner.pruned
    judged = [plan for plan in plans if goal.figure(plan) is not None and not (goal.budget_usd and plan.usd is None)]
    if plans and not judged:
        lacking = "cost" if goal.figure(plans[0]) is not None else goal.objective.removesuffix("-time")
        return InputError(f"no plan can be judged without {_NEEDS[lacking]}")
    if plans:
        late = sum(plan.time_s > (goal.deadline_s or plan.time_s) for plan in judged)
        dear = sum((plan.usd or 0) > (goal.budget_usd or plan.usd or 0) for plan in judged)
        limit = (
            f"deadline of {format_duration(goal.deadline_s)}"
            if late >= dear
            else f"budget of {format_usd(goal.budget_usd)}"
        )
        nearest = min(judged, key=goal.overrun)
        cost = f" and costs {format_usd(nearest.usd)}" if nearest.usd else ""
        return InputError(
            f"no plan is feasible: the {limit} removed the most, {max(late, dear):,} of the {len(judged):,} evaluated; "
            f"the nearest miss, {label_of(nearest.settings)}, takes {format_duration(nearest.time_s)}{cost}; "
            f"relax the limit by {math.ceil(100 * goal.overrun(nearest) - 100):,}%, "
            "or widen --gpus, --gpu or --global-batch"
        )
    counts = counts_by_rule(pruned)
    rule, count = next(iter(counts.most_common(1)), ("the search", 0))
    # A candidate that got as far as a replay or the memory check is nearer than any that does not divide.
    miss = min(
        pruned,
        key=lambda one: (
            one.rule != rules.REFUSED,
            one.excess or math.inf,
            one.rule == rules.DUPLICATE,
            -len(one.settings),
        ),
    )
    return InputError(
        f"no plan is feasible: {rule} removed the most, {count:,} of {counts.total():,} candidates; "
        f"the nearest miss, {label_of(miss.settings)}, fails on {miss.rule}: {miss.reason}"
        + (_more_gpus(planner, miss) or _WAYS_ROUND.get(miss.rule, ""))
    )


def _more_gpus(planner: Planner, miss: Pruned) -> str | None:
    """The fewest doublings of the most that were tried, with which something fits."""
    if miss.rule != rules.MEMORY or planner.question.mode != "grid":
        return None
    space = planner.space
    for gpus in (max(space.dimensions["gpus"]) * 2**n for n in range(1, 1 + _MOST_DOUBLINGS)):
        pruner = Pruner(
            planner.question,
            planner.recorded,
            dataclasses.replace(space, dimensions=space.dimensions | {"gpus": [gpus]}),
        )
        if any(pruner.settled(point) for point, is_open in itertools.islice(pruner.walk(), _MOST_WALKED) if is_open):
            return f"; --gpus {gpus} would do"
    return None
