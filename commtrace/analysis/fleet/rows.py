"""A job's diagnosis as one row."""

from typing import Literal

import msgspec

from commtrace.analysis.diagnose import diagnose
from commtrace.analysis.fleet.results import JobRow
from commtrace.analysis.results import Basis, Breakdown
from commtrace.analysis.run import Run
from commtrace.runtime.units import SECONDS_PER_HOUR
from commtrace.trace.schema import Timing


def judged(row: JobRow, run: Run) -> JobRow:
    """`row` has only the job's name so far."""
    diagnosis, facts, stats = diagnose(run), run.facts, run.stats
    breakdown, top = diagnosis.breakdown, next(iter(diagnosis.findings), None)
    times_s = [s for s in (breakdown.parts.transfer_s, breakdown.parts.waiting_s) if s is not None] if breakdown else []
    share = sum(times_s) / breakdown.step_s if breakdown and times_s and breakdown.step_s else None
    if breakdown and breakdown.whole_recording:
        ran_s: float | None = breakdown.step_s
    else:
        ran_s = stats.count and stats.mean_s and stats.count * stats.mean_s
    hours = share * ran_s * facts.gpus / SECONDS_PER_HOUR if share is not None and ran_s and facts.gpus else None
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


def _bound(breakdown: Breakdown, run: Run) -> Literal["lower", "upper"] | None:
    """Timers miss what runs inside a pass. Without DeepSpeed's logger, a timed call may have run beside compute."""
    is_logged = breakdown.basis == Basis.LOGGED
    if breakdown.basis == Basis.TIMERS or (is_logged and (run.trace.events["timing"] == Timing.ENQUEUE).any()):
        return "lower"
    return "upper" if is_logged and not run.facts.comms_logger else None
