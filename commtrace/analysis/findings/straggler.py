"""Ranks that hold the others up."""

from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Blame, Finding, Straggler
from commtrace.analysis.stragglers.blame import Straggling
from commtrace.runtime.units import format_number, format_percent, format_seconds
from commtrace.runtime.words import capitalised, ranks_text

_MOST_DESCRIBED = 3
# With nobody in particular to blame, a slowdown must stand clear of any healthy run's.
_UNEVEN_FROM = 1.10
# A place is the cause if its ranks alone bring back this share of the slowdown.
_EXPLAINS = 0.7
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
    if found.passing_slowdown >= _UNEVEN_FROM:
        yield Finding(
            kind="uneven_work",
            message="Ranks wait for each other's uneven work, with a different one late each time.",
            lost_s=evidence.step_s and evidence.step_s * (1 - 1 / found.passing_slowdown),
            evidence=[_replayed(evidence, found.passing_slowdown, "each rank's steps alike")],
            remedy="Balance sequence lengths or expert loads over the replicas, and collect garbage at the same step "
            "everywhere (Megatron: --manual-gc).",
        )


def _lasting(evidence: Evidence, found: Straggling) -> Finding:
    kind, message, remedy = _nature(found)
    lines = [_described(suspect) for suspect in found.suspects[:_MOST_DESCRIBED]]
    lost_s = found.suspects[0].late_s if evidence.step_s else None
    if found.slowdown and evidence.step_s:
        passing = found.passing_slowdown if found.passing_slowdown >= _UNEVEN_FROM else 1.0
        lost_s = min(found.suspects[0].late_s, evidence.step_s * (1 / passing - 1 / found.slowdown))
        lines.append(_replayed(evidence, found.slowdown, "all ranks alike"))
    return Finding(kind=kind, message=message, lost_s=lost_s, evidence=[*lines, *found.notes], remedy=remedy)


def _replayed(evidence: Evidence, slowdown: float, ideal: str) -> str:
    hours = gpu_hours_per_day(slowdown, evidence.run.facts.gpus)
    saving = f": {format_number(hours)} GPU-hours a day" if hours else ""
    return f"A step takes {slowdown:.2f} times as long as with {ideal}{saving}."


def _nature(found: Straggling) -> tuple[str, str, str]:
    """The finding's kind, message and remedy."""
    if stage := _sole_cause(found, "stage"):
        return (
            "stage_imbalance",
            f"Pipeline stage {stage.name} takes longer than the others and holds them up.",
            "Move layers off that stage. In Megatron: --decoder-last-pipeline-num-layers, its first-stage twin, or "
            "--account-for-loss-in-pipeline-split.",
        )
    worst, ranks = found.suspects[0], [suspect.rank for suspect in found.suspects]
    hosts = {suspect.host for suspect in found.suspects}
    who = capitalised(ranks_text(ranks)) + (f" on {worst.host}" if worst.host and len(hosts) == 1 else "")
    verb = "arrives" if len(ranks) == 1 else "arrive"
    ending = "and the others wait" if found.complete else "of the recorded ranks, but may not be the cause"
    return "straggler", f"{who} {verb} last {ending}.", _REMEDIES[worst.cause]


def _sole_cause(found: Straggling, axis: str) -> Blame | None:
    """The one place that explains the slowdown, if it is the place and not a few of its ranks."""
    excess = (found.slowdown or 1) - 1
    causes = [each for each in found.blame if each.axis == axis and (each.slowdown or 1) - 1 >= _EXPLAINS * excess > 0]
    return causes[0] if len(causes) == 1 and 2 * causes[0].suspects > causes[0].ranks else None


def _described(suspect: Straggler) -> str:
    return (
        f"Rank {suspect.rank} is last to {format_percent(suspect.last_share)} of its calls, "
        f"{format_seconds(suspect.late_s)} late in a step{_CAUSES[suspect.cause]}."
    )
