"""Settings that would shorten the step without new hardware or a new layout. Each saving is replayed, not estimated."""

from typing import Any

import msgspec

from commtrace.replay.replayer import Engine, Replay, Replayer
from commtrace.replay.schedulers import engine_for
from commtrace.replay.tuner import WORTHWHILE, Tuner
from commtrace.runtime.units import format_bytes
from commtrace.trace.facts import Facts, Origin, describe
from commtrace.training.launch import launcher_of, settings_of, texts_of

_CHUNK_BYTES = tuple(mib * 2**20 for mib in (1024, 256, 64, 16, 4))
_MOST_CHUNKS = 1_000_000
_CHANGES = {
    "comms_logger": "Turn off the logger, which blocks every collective",
    "overlap_dp": "Overlap gradient reductions with the backward pass",
    "overlap_gather": "Overlap weight gathers with compute",
    "overlap_tp": "Overlap tensor-parallel traffic with its matmuls",
    "overlap_ep": "Overlap the experts' traffic with another micro-batch",
    "token_dispatcher": "Send each token only once to a node, with DeepEP",
    "bucket_bytes": "Use gradient buckets of {size}",
    "hpz": "Keep a second copy of the weights within each node (hpZ)",
    "prefetch_bytes": "Gather {size} of weights ahead",
    "persistent_params": "Keep more of the small weights gathered",
    "reshard": "Keep the weights gathered for the backward pass",
    "shard_size": "Shard over {value} ranks, and replicate beyond them",
    "compiled": "Compile the layers",
}


class Advice(msgspec.Struct, frozen=True):
    """Each builds on those before it."""

    change: str
    settings: dict[str, str]  # By framework: the run's own, or one that would run it if that is not known.
    what_if: dict[str, Any]  # The facts, or the scheduler's options, with which it was replayed.
    step_s: float
    saved_s: float


def advice_for(replayer: Replayer, what_if: Facts, replay: Replay, run: Engine, try_chunks: bool) -> list[Advice]:
    """`replay` is that of `what_if` on the engine `run`. Trying chunks needs the schedulers' kernels."""
    advice = []
    for step in Tuner(replayer, what_if, replay, run).steps():
        (fact, value), *_ = step.facts.items()
        text = _CHANGES.get(fact, f"Set {describe(step.facts)}")
        change = text.format(value=value, size=format_bytes(value) if "{size}" in text else "")
        advice.append(Advice(change, words_for(replay.setup.facts, step.facts), step.facts, step.step_s, step.saved_s))
        replay = step.replay
    return advice + (chunking_advice(replay) if try_chunks else [])


def words_for(facts: Facts, change: dict[str, Any]) -> dict[str, str]:
    if "comms_logger" in change:
        return {"DeepSpeed": 'remove the "comms_logger" section; "enabled": false leaves it on'}
    framework = launcher_of(facts)
    before, after = (
        list(texts_of(framework.arguments | framework.config, settings_of(each)))
        for each in (facts, facts.learn(Origin.ASSUMED, **change))
    )
    added = [text for text in after if text not in before]
    return {framework.title: ", ".join(added)} if added else {}


def chunking_advice(replay: Replay) -> list[Advice]:
    """Of equal steps, the largest chunks win. Those that split nothing leave only the new order."""
    workload, before_s = replay.forecast.workload, replay.timeline.step_s
    movable_bytes = workload.transfers.size_bytes[workload.transfers.movable]
    sizes = [size for size in _CHUNK_BYTES if 0 < movable_bytes.sum() < _MOST_CHUNKS * size]
    steps_s = {size: engine_for("bytescheduler", size)(workload).step_s for size in sizes}
    if not steps_s or min(steps_s.values()) > (1 - WORTHWHILE) * before_s:
        return []
    size = min(steps_s, key=steps_s.__getitem__)
    change, settings = "Send what is needed earliest first. That takes a scheduler such as ByteScheduler", {}
    if size < movable_bytes.max():
        change += f", with chunks of {format_bytes(size)}: the framework's own setting splits, but does not reorder"
        settings = words_for(replay.setup.facts, {"bucket_bytes": size})
    what_if = {"scheduler": "bytescheduler", "chunk_bytes": size}
    return [Advice(change, settings, what_if, steps_s[size], before_s - steps_s[size])]
