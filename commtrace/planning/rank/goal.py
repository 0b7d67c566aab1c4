"""What makes one plan better than another, and when the difference is too small to tell."""

import math
from collections.abc import Callable, Iterable

import msgspec

from commtrace.planning.cost.bill import Plan
from commtrace.planning.question import Objective, Question
from commtrace.planning.unrecorded import USUAL_DEADLINE_S

# No model resolves so small a gain, and nobody would try a new layout for it.
NOT_WORTH_A_CHANGE = 0.01
# Above any plan's figure, so that every plan within the limits comes before every plan outside them.
_OUTSIDE_LIMITS = 1e30

_FIGURES: dict[Objective, Callable[[Plan], float | None]] = {
    "time": lambda plan: plan.time_s,
    "first-step": lambda plan: plan.first_step_s,
    "cost": lambda plan: plan.usd,
    "cost-time": lambda plan: plan.usd and plan.usd * plan.time_s,
    "energy": lambda plan: plan.kwh,
    "energy-time": lambda plan: plan.kwh and plan.kwh * plan.time_s,
}
OBJECTIVES = tuple(_FIGURES)


class Goal(msgspec.Struct, frozen=True):
    objective: Objective
    deadline_s: float | None = None
    budget_usd: float | None = None
    implied: bool = False  # The deadline is not the user's, and gives way if nothing meets it.

    def figure(self, plan: Plan) -> float | None:
        return _FIGURES[self.objective](plan)

    def overrun(self, plan: Plan) -> float:
        """The factor by which the plan breaks the worse of its limits, or 1. An unknown cost meets no budget."""
        late = plan.time_s / self.deadline_s if self.deadline_s else 1.0
        dear = (plan.usd or math.inf) / self.budget_usd if self.budget_usd else 1.0
        return max(1.0, round(late, 9), round(dear, 9))

    def fitness(self, plan: Plan) -> float:
        if (figure := self.figure(plan)) is None:
            return math.inf
        return figure if (overrun := self.overrun(plan)) == 1 else _OUTSIDE_LIMITS * overrun

    def eligible(self, plans: Iterable[Plan]) -> list[Plan]:
        """Best first. Equal figures are told apart by time, then cost, then how narrow the range is."""
        ranked = [
            ((figure, plan.time_s, plan.usd or math.inf, plan.time_high_s), plan)
            for plan in plans
            if (figure := self.figure(plan)) is not None and self.overrun(plan) == 1
        ]
        return [plan for _, plan in sorted(ranked, key=lambda pair: pair[0])]

    def best(self, plans: Iterable[Plan]) -> Plan | None:
        return next(iter(self.eligible(plans)), None)

    def tied(self, one: Plan, other: Plan) -> bool:
        """Whether either's figure lies within the other's range."""
        return self._holds(one, other) or self._holds(other, one)

    def _holds(self, plan: Plan, other: Plan) -> bool:
        own, figure = self.figure(plan), self.figure(other)
        if own is None or figure is None:
            return False
        if self.objective == "first-step":
            return plan.step_low_s - plan.step_s <= figure - own <= plan.step_high_s - plan.step_s
        power = 2 if self.objective.endswith("-time") else 1
        return (plan.time_low_s / plan.time_s) ** power <= figure / own <= (plan.time_high_s / plan.time_s) ** power


def goal_of(question: Question, baseline: Plan | None, priced: bool) -> Goal:
    """By default: the cheapest plan that is no slower than the recorded setup, or that ends in a usual time."""
    limits = (question.deadline, question.budget)
    if question.objective:
        return Goal(question.objective, *limits)
    if not priced or (question.budget and not question.deadline):
        return Goal("time", *limits)
    if question.deadline:
        return Goal("cost", *limits)
    if question.mode in ("batch", "scale"):
        return Goal("time" if question.mode == "batch" else "cost-time")
    return Goal("cost", baseline.time_s if baseline else USUAL_DEADLINE_S, implied=True)
