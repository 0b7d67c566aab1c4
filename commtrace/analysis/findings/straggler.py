"""Ranks that hold the others up."""

from collections.abc import Iterator

from commtrace.analysis.blame import WORTH_BLAMING, Straggling
from commtrace.analysis.diagnosis import Blame, Finding, Straggler
from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.wording import capitalised, ranks_text
from commtrace.runtime.units import format_number, format_percent, format_seconds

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
    found = evidence.straggling
    if found is None or not (found.suspects or (found.slowdown or 1) >= _UNEVEN_FROM):
        return
    kind, message, remedy = _nature(found)
    lines = [_described(suspect) for suspect in found.suspects[:_MOST_DESCRIBED]]
    lost_s = found.suspects[0].late_s if found.suspects and evidence.step_s else None
    if found.slowdown and evidence.step_s and (found.slowdown >= WORTH_BLAMING or not lost_s):
        lost_s = evidence.step_s * (1 - 1 / found.slowdown)
        hours = gpu_hours_per_day(found.slowdown, evidence.run.facts.gpus)
        saving = f": {format_number(hours)} GPU-hours a day" if hours else ""
        lines.append(f"The replay takes {found.slowdown:.2f} times as long as with all ranks alike{saving}.")
    yield Finding(kind=kind, message=message, lost_s=lost_s, evidence=[*lines, *found.notes], remedy=remedy)


def _nature(found: Straggling) -> tuple[str, str, str]:
    """The finding's kind, message and remedy."""
    if stage := _sole_cause(found, "stage"):
        return (
            "stage_imbalance",
            f"Pipeline stage {stage.name} takes longer than the others and holds them up.",
            "Move layers off that stage. In Megatron: --decoder-last-pipeline-num-layers, its first-stage twin, or "
            "--account-for-loss-in-pipeline-split.",
        )
    if not found.suspects:
        return (
            "uneven_work",
            "Ranks wait for each other, but a different one is late each time, so no machine is at fault.",
            "Even out the work: balance sequence lengths or expert loads over the replicas, and collect garbage at "
            "the same step everywhere (Megatron: --manual-gc).",
        )
    worst, ranks = found.suspects[0], [suspect.rank for suspect in found.suspects]
    hosts = {suspect.host for suspect in found.suspects}
    who = capitalised(ranks_text(ranks)) + (f" on {worst.host}" if worst.host and len(hosts) == 1 else "")
    verb = "arrives" if len(ranks) == 1 else "arrive"
    ending = "and the others wait" if found.complete else "of the recorded ranks, but may not be the straggler"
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
