"""What-ifs that a page's reader can choose among. Each is replayed here; the browser only multiplies by a price."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from commtrace.planning.cost.goodput import goodput_of
from commtrace.planning.question import Question
from commtrace.replay.prediction import Prediction
from commtrace.replay.replayer import Replay, Replayer
from commtrace.replay.what_if import in_catalog_names
from commtrace.report import charts
from commtrace.report.document import PREDICTED, Choice, Explorer, Notes, Outcome, Section, Text, section
from commtrace.report.sections.prediction import likely, parts_of, sentence_of, work_of
from commtrace.runtime.errors import CommtraceError
from commtrace.runtime.garbage import rare_collections
from commtrace.runtime.units import SECONDS_PER_HOUR, format_bytes, format_percent, format_seconds
from commtrace.runtime.words import capitalised
from commtrace.trace.facts import Facts, Origin, flag_of, spell

_LABELS = {"gpu": "GPU", "gpus": "GPUs", "node_gbps": "Network, Gb/s a node", "precision": "Precision"}
# The most wanted first. Where replays are slow, the lists are cut from their ends.
_GPUS = ("h100-sxm", "b200", "h200", "gb200", "a100-sxm-80gb", "mi300x")
_SIZES, _NODE_GBPS, _PRECISIONS = (2, 4, 0.5), (3200.0, 800.0, 1600.0, 400.0), ("fp8", "bf16", "nvfp4")
# Operations replayed in all, and what a replay costs before its first, in operations.
_MOST_OPERATIONS, _OVERHEAD_OPERATIONS = 6_000_000, 12_000
_TOKENS_UNIT, _STEPS_UNIT = 1e9, 1000


def explorer_section(replayer: Replayer, baseline: Replay, asked: Facts, command: Sequence[str]) -> Section:
    """`command` reproduces the recorded run. What is `asked` beyond the explorer's own facts holds throughout."""
    asked = in_catalog_names(asked, replayer.catalog)
    base, locked, values = asked.forget(*_LABELS), [], {}
    for name, options in _options(baseline, asked).items():
        try:
            for value in options[1:2]:
                replayer.replay(base.learn(Origin.ASSUMED, **{name: value}))
            values[name] = options
        except CommtraceError as error:
            locked.append(f"Changing {name}: {error}")
    values = _affordable({name: options for name, options in values.items() if options[1:]}, baseline)
    if not values:
        return locked_section(*locked or ["This run has nothing to vary."])
    with rare_collections():
        chosen = (dict(zip(values, each, strict=True)) for each in itertools.product(*values.values()))
        outcomes = [_outcome(replayer, base.learn(Origin.ASSUMED, **facts)) for facts in chosen]
    known = baseline.setup.facts.known()
    explorer = Explorer(
        choices=[_choice(name, options, known.get(name), getattr(asked, name)) for name, options in values.items()],
        outcomes=outcomes,
        command=[*command, *itertools.chain(*((flag_of(name), spell(v)) for name, v in base.known().items()))],
        work=("Billions of tokens", 100) if _counts_tokens(replayer) else ("Thousands of recorded steps", 10),
    )
    note = "More GPUs keep the batch of each replica. The run counts failures and checkpoints as `plan` does."
    return section("Explorer", explorer, Text(note, muted=True), Notes(locked), tag=PREDICTED)


def locked_section(*reasons: str) -> Section:
    return section("Explorer", Notes([capitalised(reason) for reason in reasons], "What would unlock it"))


def _options(baseline: Replay, asked: Facts) -> dict[str, list[Any]]:
    """None leaves the fact alone, and what was asked comes next."""
    facts, cluster = baseline.setup.facts, baseline.setup.cluster
    usual: dict[str, Iterable[Any]] = {
        "gpu": (name for name in _GPUS if name != facts.gpu),
        "gpus": (round(facts.gpus * size) for size in _SIZES if facts.gpus and (facts.gpus * size) % 1 == 0),
        "node_gbps": _NODE_GBPS if max(_SIZES) * (facts.gpus or 1) > cluster.domain_gpus else (),
        "precision": (name for name in _PRECISIONS if name != (facts.precision or "bf16")),
    }
    return {name: list(dict.fromkeys([None, getattr(asked, name), *values])) for name, values in usual.items()}


def _affordable(values: dict[str, list[Any]], baseline: Replay) -> dict[str, list[Any]]:
    most = _MOST_OPERATIONS / (_OVERHEAD_OPERATIONS + len(baseline.forecast.workload.duration_s))
    while math.prod(map(len, values.values())) > most and max(map(len, values.values())) > 2:
        max(reversed(values.values()), key=len).pop()
    return {name: [None, *sorted(options[1:])] for name, options in values.items()}


def _choice(name: str, options: list[Any], recorded: object, asked: object) -> Choice:
    unchanged = "as recorded, or a new GPU's own" if name == "node_gbps" else f"{recorded or ''} as recorded".strip()
    texts = ["" if value is None else spell(value) for value in options]
    return Choice(name, _LABELS[name], flag_of(name), texts, unchanged, texts[options.index(asked)])


def _counts_tokens(replayer: Replayer) -> bool:
    return not replayer.recorded.facts.lacks("seq", "global_batch")


def _outcome(replayer: Replayer, what_if: Facts) -> Outcome:
    try:
        replay = replayer.replay(what_if)
    except CommtraceError as error:
        return Outcome(capitalised(f"{error}."))
    prediction = replayer.prediction_of(replay)
    memory, parts = prediction.memory, parts_of(prediction)
    return Outcome(
        sentence=sentence_of(prediction),
        step=format_seconds(prediction.step_s),
        likely=likely(prediction),
        fit=(memory and memory.verdict) or "unchecked",
        memory=f"{format_bytes(memory.needed_bytes)} of {format_bytes(memory.usable_bytes)}" if memory else "",
        parts=[
            (*charts.PARTS[key], round(share, 4), f"{format_seconds(time_s)}, {format_percent(share)}")
            for key, time_s in parts.items()
            if (share := time_s / prediction.step_s) >= 0.001
        ],
        hours=_hours(prediction, replay, _counts_tokens(replayer)),
        gpu=prediction.target.get("gpu"),
        billed_gpus=prediction.billed_gpus,
        usd_per_gpu_hour=prediction.usd_per_gpu_hour,
        cautions=[line for line in prediction.warnings if line.startswith(("No ", f"{what_if.gpu} has no"))],
    )


def _hours(prediction: Prediction, replay: Replay, counts_tokens: bool) -> list[float]:
    """Of one unit of work: the likeliest, and the ends of its range. Empty if it cannot run, or the work is unknown."""
    work, gpus = prediction.tokens_per_step if counts_tokens else work_of(prediction), prediction.gpus
    if not (work and gpus) or (
        prediction.changed and prediction.memory and prediction.memory.verdict == "does not fit"
    ):
        return []
    nodes = math.ceil(gpus / replay.setup.cluster.gpus_per_node)
    share = goodput_of(Question(), gpus, nodes, replay.setup.facts.startup_s).share
    steps = (_TOKENS_UNIT if counts_tokens else _STEPS_UNIT) / work
    steps_s = (prediction.step_s, prediction.step_low_s, prediction.step_high_s)
    return [steps * (step_s + prediction.stall_s) / share / SECONDS_PER_HOUR for step_s in steps_s]
