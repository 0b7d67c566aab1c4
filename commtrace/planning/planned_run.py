"""A run to replay, for a job that has only a model: the planner chooses what the user leaves open."""

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.planning.evaluate.runner import Subject
from commtrace.planning.planner import Planner
from commtrace.planning.question import Question
from commtrace.planning.space.candidate import LAYOUT
from commtrace.planning.unrecorded import defaults_used
from commtrace.replay.builders.contract import runs_as
from commtrace.replay.what_if import target_facts
from commtrace.trace.facts import Facts, describe
from commtrace.trace.model import Trace


def planned_run(trace: Trace, asked: Facts, catalog: Catalog, cluster: ClusterFile) -> tuple[Facts, list[str]]:
    """Its facts, and what was assumed. If no layout fits, the defaults stand, and the replay says that they do not."""
    subject = Subject(trace, catalog, cluster, uneven_batches=False)
    recorded = subject.recorded
    stated = {name: value for name, value in trace.facts.known().items() if name in LAYOUT} | asked.known()
    stated.pop("model", None)
    usual = {name: recorded.values[name] for name in ("gpus", "global_batch")} | {"gpu": recorded.offered_gpu}
    space = usual | recorded.changes(stated) | {name: stated[name] for name in LAYOUT if name in stated}
    gpu = catalog.gpu(space["gpu"])
    precision = stated.get("precision") or trace.facts.precision or ("bf16" if gpu.has_bf16 else "fp16")
    # Layouts are tried in a format that the GPU has units for.
    runs = runs_as(precision, gpu)
    space["precision"] = "fp16" if runs == "bf16" and not gpu.has_bf16 else runs
    if dp := space.pop("dp", None):
        space["gpus"] = stated.get("gpus", dp * stated.get("tp", 1) * stated.get("cp", 1) * stated.get("pp", 1))
    others = (f"dp!={dp}",) if dp else ()
    planner = Planner(subject, Question(objective="time", space=space, exclude=others, prune_slower=True))
    planner.explore(None, None)
    candidate = planner.evaluated[0][0] if planner.evaluated else space | ({"dp": dp} if dp else {})
    candidate = {**candidate, "precision": precision}
    chosen = {name: value for name, value in candidate.items() if name not in stated and name != "global_batch"}
    facts = target_facts(recorded.facts, recorded.what_if(candidate), catalog)
    return facts, [
        *defaults_used(trace.facts),
        *([f"Chosen for what was left open: {describe(chosen)}."] if chosen else []),
    ]
