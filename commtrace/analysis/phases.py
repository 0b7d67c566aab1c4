"""What changed from one phase of a run to the next."""

import itertools

from commtrace.analysis.breakdown import accounts_of
from commtrace.analysis.compare.causes import causes_of
from commtrace.analysis.compare.step_range import within_steps
from commtrace.analysis.results import Breakdown, PhaseChange
from commtrace.analysis.run import Run
from commtrace.trace.phases import LEAST_CHANGE, Cause, RunPhase
from commtrace.trace.steps import run_phases

# Each takes two breakdowns.
_MOST_EXPLAINED = 3
# Causes below this share of the change are not named.
_MINOR = 0.2


def phase_changes(run: Run) -> list[PhaseChange]:
    """Of the pace, at one batch, in order. The last few of this attempt have their causes."""
    phases = run_phases(run.trace)
    own_from = max((n for n, phase in enumerate(phases) if phase.cause == Cause.RESTART), default=0)
    pairs = itertools.pairwise((n, phase) for n, phase in enumerate(phases) if phase.cause != Cause.WARM_UP)
    changes = [(n, before, after) for (n, before), (_, after) in pairs if _differ(before, after)]
    return [
        PhaseChange(
            before, after, causes_between(run, before, after) if n >= own_from and left <= _MOST_EXPLAINED else {}
        )
        for left, (n, before, after) in zip(range(len(changes), 0, -1), changes, strict=True)
    ]


def _differ(before: RunPhase, after: RunPhase) -> bool:
    return before.global_batch == after.global_batch and abs(after.median_s / before.median_s - 1) > LEAST_CHANGE


def causes_between(run: Run, before: RunPhase, after: RunPhase) -> dict[str, float]:
    if not (run.trace.events["duration_ns"].count() or run.trace.timers.height):
        return {}
    then, now, change_s = _breakdown(run, before), _breakdown(run, after), after.median_s - before.median_s
    if not (then and now and then.basis == now.basis):
        return {}
    causes = causes_of(then, now, change_s, None)
    return {cause.name: cause.change_s for cause in causes if cause.change_s / change_s > _MINOR}


def _breakdown(run: Run, phase: RunPhase) -> Breakdown | None:
    """A model that is fitted to each phase's step is no evidence of why they differ."""
    part = Run(within_steps(run.trace.replace(facts=run.facts), phase.range), run.catalog)
    return accounts_of(part, may_model=False).breakdown
