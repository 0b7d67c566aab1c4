"""What the plans say about the market: savings between GPU types, break-even prices and how much network is enough."""

import math
from collections.abc import Callable, Sequence

import msgspec

from commtrace.planning.cost.bill import Plan
from commtrace.planning.cost.tariff import Tariff
from commtrace.planning.rank.frontier import Point, mean_saving, pareto, saving_at
from commtrace.planning.rank.goal import Goal
from commtrace.planning.space.candidate import fleet_of
from commtrace.runtime.units import SECONDS_PER_HOUR

BANDWIDTH_TOLERANCE = 0.01
_GBPS_RANGE = (10.0, 1e6)


class Saving(msgspec.Struct, frozen=True):
    """Of one GPU type's time-cost frontier over another's, at the same deadline. Negative is dearer."""

    gpu: str
    over: str
    deadline_s: float
    saving: float | None  # None where either has no plan that fast.
    mean_saving: float | None  # Over the deadlines that both frontiers span.


class BreakEven(msgspec.Struct, frozen=True):
    """The price per GPU hour at which this type's best plan would cost as much as the best on any other type."""

    gpu: str
    usd_per_gpu_hour: float | None
    break_even_usd_per_gpu_hour: float | None  # None if it cannot meet the deadline, or has no priced rival.
    against: str | None
    in_time: bool  # Whether any plan on it meets the deadline.


def by_gpu(plans: Sequence[Plan]) -> dict[str, list[Plan]]:
    groups: dict[str, list[Plan]] = {}
    for plan in plans:
        groups.setdefault(plan.settings["gpu"], []).append(plan)
    return groups


def cost_frontier(plans: Sequence[Plan]) -> list[Plan]:
    return pareto(plans, lambda plan: (plan.time_s, plan.usd))


def energy_frontier(plans: Sequence[Plan]) -> list[Plan]:
    return pareto(plans, lambda plan: (plan.time_s, plan.kwh))


def savings(plans: Sequence[Plan], recorded_gpu: str, deadline_s: float) -> list[Saving]:
    """Over the recorded type, or where that has no priced plan, over the type whose cheapest plan is the dearest."""
    frontiers: dict[str, list[Point]] = {
        gpu: [(plan.time_s, plan.usd or 0) for plan in frontier]
        for gpu, group in by_gpu(plans).items()
        if (frontier := cost_frontier(group))
    }
    if not frontiers:
        return []
    over = recorded_gpu if recorded_gpu in frontiers else max(frontiers, key=lambda gpu: frontiers[gpu][-1][1])
    other = frontiers.pop(over)
    return [
        Saving(gpu, over, deadline_s, saving_at(own, other, deadline_s * (1 + 1e-9)), mean_saving(own, other))
        for gpu, own in frontiers.items()
    ]


def break_evens(plans: Sequence[Plan], deadline_s: float, tariff: Tariff) -> list[BreakEven]:
    groups = {gpu: group for gpu, group in by_gpu(plans).items() if not fleet_of(gpu).across}
    in_time = {gpu: Goal("time", deadline_s).eligible(group) for gpu, group in groups.items()}
    cheapest = {gpu: plan.usd for gpu, group in in_time.items() if (plan := Goal("cost").best(group)) and plan.usd}
    rows = []
    for gpu, group in in_time.items():
        rival = min(cheapest.keys() - {gpu}, key=lambda name: (cheapest[name], name), default=None)
        gpu_hours = min((plan.billed_gpus * plan.time_s / SECONDS_PER_HOUR for plan in group), default=None)
        price = cheapest[rival] / gpu_hours if rival and gpu_hours else None
        rows.append(BreakEven(gpu, tariff.usd_per_gpu_hour(gpu), price, rival if price else None, bool(group)))
    return rows


def enough_node_gbps(step_s_at: Callable[[float], float]) -> float | None:
    """The least bandwidth per node whose step is within 1% of that on a boundless network. None if any will do."""
    low, high = _GBPS_RANGE
    good_s = step_s_at(high) * (1 + BANDWIDTH_TOLERANCE)
    if step_s_at(low) <= good_s:
        return None
    while high / low > 1.02:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if step_s_at(middle) <= good_s else (middle, high)
    return float(f"{high:.2g}")
