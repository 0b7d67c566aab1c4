"""Ranks that hold the others up."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding, Straggler
from commtrace.analysis.stragglers.blame import Straggling
from commtrace.runtime.units import format_number, format_percent, format_seconds
from commtrace.runtime.words import capitalised, ranks_text

_MOST_DESCRIBED = 3
# With nobody in particular to blame, a slowdown must stand clear of any healthy run's.
_UNEVEN_FROM = 1.10
# Of the step: by how much the slowest stage computes longer than the mean one.
_IMBALANCE_FROM = 0.05
_CAUSES = {"compute": ", and its compute takes longer", "host": ", and it spends that time on the host", None: ""}
_REMEDIES = {
    "compute": "Check that GPU's clocks and temperature (nvidia-smi -q -d PERFORMANCE) and whether it gets more work; "
    "if it is the machine, swap the node out.",
    "host": "Look at that process's CPU side: its data loader, garbage collection, logging and CPU affinity.",
    None: "Compare that rank's timeline with another's, from the last call that they left together.",
}


def gpu_hours_per_day(slowdown: float | None, gpus: int | None) -> float | None:
    return 24 * gpus * (1 - 1 / slowdown) if slowdown and gpus else None


def find(evidence: Evidence) -> Iterator[Finding]:
    if (found := evidence.straggling) is None:
        return
    if found.suspects:
        yield _lasting(evidence, found)
    yield from _stage_imbalance(evidence)
    if found.passing_slowdown >= _UNEVEN_FROM and evidence.step_s:
        lost_s = evidence.step_s * (1 - 1 / found.passing_slowdown)
        yield Finding(
            kind="uneven_work",
            message="Ranks wait for each other's uneven work, with a different one late each time.",
            lost_s=lost_s,
            evidence=_hours_lost(evidence, lost_s),
            remedy="Balance sequence lengths or expert loads over the replicas, and collect garbage at the same step "
            f"everywhere{evidence.how('manual_gc')}.",
        )


def _lasting(evidence: Evidence, found: Straggling) -> Finding:
    worst, ranks = found.suspects[0], [suspect.rank for suspect in found.suspects]
    lost_s = worst.late_s if evidence.step_s else None
    if found.slowdown and evidence.step_s:
        passing = found.passing_slowdown if found.passing_slowdown >= _UNEVEN_FROM else 1.0
        lost_s = min(worst.late_s, evidence.step_s * (1 / passing - 1 / found.slowdown))
    hosts = {suspect.host for suspect in found.suspects}
    who = capitalised(ranks_text(ranks)) + (f" on {worst.host}" if worst.host and len(hosts) == 1 else "")
    ending = "and the others wait" if found.complete else "of the recorded ranks, but may not be the cause"
    return Finding(
        kind="straggler",
        message=f"{who} {'arrives' if len(ranks) == 1 else 'arrive'} last {ending}.",
        lost_s=lost_s,
        evidence=[*map(_described, found.suspects[:_MOST_DESCRIBED]), *_hours_lost(evidence, lost_s), *found.notes],
        remedy=_REMEDIES[worst.cause],
    )


def _hours_lost(evidence: Evidence, lost_s: float | None) -> list[str]:
    gpus, step_s = evidence.run.facts.gpus, evidence.step_s
    return (
        [f"That is {format_number(24 * gpus * lost_s / step_s)} GPU-hours a day."] if gpus and lost_s and step_s else []
    )


def _stage_imbalance(evidence: Evidence) -> Iterator[Finding]:
    """A stage's work is that of its quicker ranks, so that a straggler in it does not count."""
    parts, by_stage = evidence.accounts.parts_by_rank, defaultdict(list)
    for rank, stage in evidence.run.ranks.drop_nulls("stage")["rank", "stage"].rows():
        if rank in parts and (compute_s := parts[rank].compute_s):
            by_stage[stage].append(compute_s)
    times_s = {stage: statistics.median_low(own) for stage, own in sorted(by_stage.items())}
    if len(times_s) < 2 or not evidence.step_s:
        return
    slowest, quickest = max(times_s, key=times_s.__getitem__), min(times_s, key=times_s.__getitem__)
    if (lost_s := times_s[slowest] - statistics.fmean(times_s.values())) >= _IMBALANCE_FROM * evidence.step_s:
        alone = len(by_stage[slowest]) == 1
        yield Finding(
            kind="stage_imbalance",
            message=f"Pipeline stage {slowest} computes for {format_seconds(times_s[slowest])} a step, against "
            f"{format_seconds(times_s[quickest])} on stage {quickest}, and holds the others up.",
            lost_s=lost_s,
            evidence=["Only one of its ranks was recorded, so a slow GPU would look the same."] if alone else [],
            remedy=f"Move layers off that stage{evidence.how('chunk_layers')}.",
        )


def _described(suspect: Straggler) -> str:
    return (
        f"Rank {suspect.rank} is last to {format_percent(suspect.last_share)} of its calls, "
        f"{format_seconds(suspect.late_s)} late in a step{_CAUSES[suspect.cause]}."
    )
