"""The questions that a report asks unprompted: the usual what-ifs, and a small plan."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from commtrace.hardware.catalog import Catalog
from commtrace.planning.evaluate.runner import Subject
from commtrace.planning.planner import Planner
from commtrace.planning.question import Question
from commtrace.planning.rank.answer import answer_of
from commtrace.replay.prediction import Prediction
from commtrace.replay.replayer import Replay, Replayer
from commtrace.report.contents import Frontier, WhatIf
from commtrace.runtime.errors import CommtraceError, InputError
from commtrace.runtime.garbage import rare_collections
from commtrace.runtime.units import format_number
from commtrace.trace.vocabulary import facts_from

_USUAL_GPUS = ("a100-sxm-80gb", "h100-sxm", "h200", "b200")
_NETWORK_FACTORS = (0.5, 2)
_GPU_FACTORS = (2, 4)
_PLAN_STEPS = 1000
_PLAN_TRIALS = 60
# Each question replays every operation, and past this many a few dozen of them no longer take seconds.
_MOST_OPERATIONS = 150_000


def check_quick(baseline: Replay) -> None:
    if (count := len(baseline.forecast.workload.duration_s)) > _MOST_OPERATIONS:
        raise InputError(f"each would replay {count:,} operations; ask for one with a what-if flag, or run `plan`")


def usual_what_ifs(replayer: Replayer, asked: Prediction | None) -> list[WhatIf]:
    """One change each, for which the facts suffice."""
    what_ifs = []
    for name, facts in _usual_changes(replayer):
        with contextlib.suppress(CommtraceError):
            prediction = replayer.predict(facts_from(facts))
            if prediction.changed and not (asked and asked.target == prediction.target):
                what_ifs.append(WhatIf(name, prediction))
    return what_ifs


def _usual_changes(replayer: Replayer) -> Iterator[tuple[str, Mapping[str, Any]]]:
    facts, cluster = replayer.recorded.facts, replayer.recorded.cluster
    if cluster.gpu:
        yield from ((gpu, {"gpu": gpu}) for gpu in _USUAL_GPUS if gpu != cluster.gpu.name)
    if facts.gpus and facts.gpus > cluster.domain_gpus:
        for gbps in (factor * cluster.node_gbps for factor in _NETWORK_FACTORS):
            speed = "faster" if gbps > cluster.node_gbps else "slower"
            yield f"{speed} network, {format_number(gbps)} Gb/s a node", {"node_gbps": gbps}
    if facts.gpus and cluster.gpu:
        for factor in _GPU_FACTORS:
            yield f"{factor * facts.gpus:,} GPUs, {factor}x the batch", {"gpus": factor * facts.gpus}


def quick_frontier(subject: Subject) -> Frontier:
    """Over GPU types and counts alone: a search of layouts is the job of `plan`."""
    layout = {name: value for name, value in subject.recorded.layout.items() if name != "recompute_layers"}
    planner = Planner(subject, Question(steps=_PLAN_STEPS, space=layout, trials=_PLAN_TRIALS))
    with rare_collections():
        answer = answer_of(planner, planner.explore(None, None))
    assert answer.baseline
    return Frontier(
        steps=_PLAN_STEPS,
        baseline=answer.baseline,
        best=answer.best,
        by_gpu={gpu: plans for gpu, plans in answer.frontiers.time_cost_by_gpu.items() if plans},
        caveats=answer.caveats,
    )


def sources_of(gpus: set[str], catalog: Catalog) -> list[str]:
    """Where the figures and prices of these GPUs come from."""
    named: dict[tuple[str, str], list[str]] = {}
    for kind, entries in (("Figures", catalog.gpus), ("Price", catalog.prices)):
        for name, entry in entries.items():
            if name in gpus:
                source = entry.source.partition("; reserved and spot")[0] + (f" ({entry.date})" if entry.date else "")
                named.setdefault((kind, source), []).append(name)
    return [f"{kind} of {', '.join(names)}: {source}." for (kind, source), names in named.items()]
