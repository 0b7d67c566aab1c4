"""A job's diagnosis as one row."""

import heapq
from typing import Literal

import msgspec

from commtrace.analysis.breakdown import accounts_of
from commtrace.analysis.compare.step_range import within_steps
from commtrace.analysis.diagnose import diagnose
from commtrace.analysis.fleet.results import JobRow
from commtrace.analysis.results import Basis, Breakdown
from commtrace.analysis.run import Run
from commtrace.runtime.units import SECONDS_PER_HOUR
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.phases import Cause, RunPhase, phases_of
from commtrace.trace.schema import Timing

_MOST_PHASES = 16  # Each takes a breakdown of its own.


def judged(row: JobRow, run: Run) -> JobRow:
    """`row` has only the job's name so far."""
    diagnosis, facts, stats = diagnose(run), run.facts, run.stats
    breakdown, top = diagnosis.breakdown, next(iter(diagnosis.findings), None)
    share = _comm_share(breakdown)
    lost_s = _lost_s(run, breakdown, share) if breakdown and share is not None else None
    hours = lost_s * facts.gpus / SECONDS_PER_HOUR if lost_s is not None and facts.gpus else None
    price, named = run.catalog.usd_per_gpu_hour(facts.gpu or ""), set(run.trace.ranks["host"].drop_nulls())
    # A host that only follows from a rank's number is another one in every job.
    hosts = named.intersection(rank.host for rank in diagnosis.ranks if rank.last_share is not None)
    return msgspec.structs.replace(
        row,
        gpu=facts.gpu,
        gpus=facts.gpus,
        steps=stats.count,
        step_s=stats.median_s,
        comm_share=share,
        basis=breakdown.basis if breakdown and share is not None else None,
        bound=_bound(breakdown, run) if breakdown and share is not None else None,
        lost_gpu_hours=hours,
        lost_usd=hours * price if hours is not None and price else None,
        judgement=diagnosis.judgement,
        finding=top.kind if top else None,
        message=top.message if top else diagnosis.verdict[0 if diagnosis.judgement == "cannot judge" else -1],
        remedy=top.remedy if top else None,
        named_hosts=sorted(named),
        hosts=sorted(hosts),
        slow_hosts=sorted(hosts.intersection(straggler.host for straggler in diagnosis.stragglers)),
    )


def _comm_share(breakdown: Breakdown | None) -> float | None:
    times_s = [s for s in (breakdown.parts.transfer_s, breakdown.parts.waiting_s) if s is not None] if breakdown else []
    return sum(times_s) / breakdown.step_s if breakdown and times_s and breakdown.step_s else None


def _lost_s(run: Run, breakdown: Breakdown, share: float) -> float | None:
    """Each phase at its own pace and share. One that cannot be split on its own adds nothing."""
    stats = run.stats
    if breakdown.whole_recording:
        return share * breakdown.step_s
    if not (stats.count and stats.mean_s):
        return None
    steady = [phase for phase in phases_of(run.trace.phased_steps) if phase.cause != Cause.WARM_UP]
    earlier = steady[:-1] if run.facts.step_s is None else []
    lost_s = share * stats.mean_s * max(0, stats.count - sum(phase.steps for phase in earlier))
    for phase in heapq.nlargest(_MOST_PHASES, earlier, key=lambda phase: phase.steps * phase.median_s):
        own = Run(within_steps(run.trace, phase.range).replace(facts=_with_batch(run, phase)), run.catalog)
        lost_s += (_comm_share(accounts_of(own).breakdown) or 0) * (own.stats.mean_s or 0) * phase.steps
    return lost_s


def _with_batch(run: Run, phase: RunPhase) -> Facts:
    """The run's facts hold what a cluster file added."""
    return run.facts.forget("steps").learn(Origin.MEASURED, global_batch=phase.global_batch)


def _bound(breakdown: Breakdown, run: Run) -> Literal["lower", "upper"] | None:
    """Timers miss what runs inside a pass. Without DeepSpeed's logger, a timed call may have run beside compute."""
    is_logged = breakdown.basis == Basis.LOGGED
    if breakdown.basis == Basis.TIMERS or (is_logged and (run.trace.events["timing"] == Timing.ENQUEUE).any()):
        return "lower"
    return "upper" if is_logged and not run.facts.comms_logger else None
