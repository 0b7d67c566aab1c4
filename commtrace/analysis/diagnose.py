"""Asks every question of a run, and gathers the answers."""

import msgspec

from commtrace.analysis.bandwidth import judge_bandwidth, timed_transfers
from commtrace.analysis.breakdown import Accounts, accounts_of
from commtrace.analysis.breakdown.timers import timer_times
from commtrace.analysis.coverage import further_hints, not_measurable
from commtrace.analysis.findings import Evidence, findings_of
from commtrace.analysis.findings.straggler import gpu_hours_per_day
from commtrace.analysis.hang.groups import stuck_groups
from commtrace.analysis.hang.roots import hang_of
from commtrace.analysis.phases import phase_changes
from commtrace.analysis.results import Diagnosis, RankFigures
from commtrace.analysis.run import Run
from commtrace.analysis.stragglers.blame import Straggling, straggling_of
from commtrace.analysis.stragglers.suspects import Arrivals, arrivals_of
from commtrace.analysis.verdict import verdict_of
from commtrace.trace.steps import run_phases


def diagnose(run: Run) -> Diagnosis:
    accounts, transfers = accounts_of(run), timed_transfers(run)
    bandwidth, judged = judge_bandwidth(run, transfers)
    arrivals = arrivals_of(run, accounts)
    straggling = straggling_of(run, arrivals, accounts) if arrivals else None
    hang = hang_of(stuck_groups(run))
    evidence = Evidence(run, accounts, transfers, judged, straggling, hang, phase_changes(run))
    findings, found, breakdown = findings_of(evidence), straggling or Straggling([]), accounts.breakdown
    if breakdown and found.free_speedup:  # A replay also sees that the next slowest rank then sets the pace.
        breakdown = msgspec.structs.replace(breakdown, free_speedup=found.free_speedup)
    gaps = not_measurable(evidence)
    told = {line for finding in findings for line in finding.evidence}
    judgement, verdict = verdict_of(evidence, breakdown, findings)
    return Diagnosis(
        verdict=verdict,
        judgement=judgement,
        run=run.facts.known(),
        origins=run.facts.origins,
        steps=run.stats,
        phases=run_phases(run.trace),
        phase_changes=evidence.changes,
        breakdown=breakdown,
        timers=timer_times(run),
        overlap=accounts.overlap,
        overlap_basis=accounts.overlap_basis,
        ranks=_ranks(run, accounts, arrivals),
        bandwidth=bandwidth,
        stragglers=found.suspects,
        straggler_slowdown=found.slowdown,
        straggler_gpu_hours_per_day=gpu_hours_per_day(found.slowdown, run.facts.gpus),
        straggler_blame=list(found.blame),
        straggler_notes=list(found.notes),
        hang=hang.groups if hang else [],
        hang_suspects=hang.suspects if hang else [],
        findings=findings,
        not_measurable=gaps,
        hints=further_hints([hint for hint in run.trace.hints if hint not in told], gaps),
        warnings=run.warnings,
    )


def _ranks(run: Run, accounts: Accounts, arrivals: Arrivals | None) -> list[RankFigures]:
    table = run.ranks.join(arrivals.ranks, on="rank", how="left", maintain_order="left") if arrivals else run.ranks
    return [
        RankFigures(
            **row, overlap=accounts.overlap_by_rank.get(row["rank"]), parts=accounts.parts_by_rank.get(row["rank"])
        )
        for row in table.to_dicts()
    ]
