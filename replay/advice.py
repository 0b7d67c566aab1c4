"""Settings that would shorten the step without new hardware or a new layout. Each saving is replayed, not estimated."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from commtrace.replay.replayer import Engine, Replay, Replayer
from commtrace.replay.schedulers import engine_for
from commtrace.runtime.errors import CommtraceError
from commtrace.runtime.units import format_bytes
from commtrace.trace.facts import Facts, Origin
from commtrace.training.build import job_of
from commtrace.training.frameworks import Framework, framework_named

# Less than this is within the noise between two runs of one job.
_WORTHWHILE = 0.01
_BUCKET_FACTORS = (1 / 16, 1 / 4, 4, 16)
_CHUNK_BYTES = tuple(mib * 2**20 for mib in (1024, 256, 64, 16, 4))
_USUAL_FRAMEWORKS = ("megatron-core", "deepspeed")
_MOST_CHUNKS = 1_000_000
_OVERLAPS = {
    "overlap_dp": "Overlap gradient reductions with the backward pass",
    "overlap_gather": "Overlap weight gathers with compute",
    "overlap_tp": "Overlap tensor-parallel traffic with its matmuls",
}


class Advice(msgspec.Struct, frozen=True):
    """Each builds on those before it."""

    change: str
    settings: dict[str, str]  # By framework: the run's own, or the usual ones if that is not known.
    what_if: dict[str, Any]  # The facts, or the scheduler's options, with which it was replayed.
    step_s: float
    saved_s: float


def advice_for(replayer: Replayer, what_if: Facts, replay: Replay, run: Engine, try_chunks: bool) -> list[Advice]:
    """`replay` is that of `what_if` on the engine `run`. Trying chunks needs the schedulers' kernels."""
    adviser = _Adviser(replayer, what_if, replay, run)
    if replay.setup.facts.comms_logger:
        off = {"DeepSpeed": 'remove the "comms_logger" section; "enabled": false leaves it on'}
        adviser.take_best([("Turn off the logger, which blocks every collective", off, {"comms_logger": False})], 0.0)
    for fact, change in _OVERLAPS.items():
        if settings := _settings(adviser.facts, fact):
            # No framework overlaps its gathers without its reductions.
            adviser.take_best(
                [(change, settings, {fact: True} | ({"overlap_dp": True} if fact == "overlap_gather" else {}))]
            )
    adviser.take_best(list(_buckets(adviser.replay)))
    return adviser.advice + (chunking_advice(adviser.replay) if try_chunks else [])


_Candidate = tuple[str, dict[str, str], dict[str, Any]]


class _Adviser:
    def __init__(self, replayer: Replayer, what_if: Facts, replay: Replay, run: Engine) -> None:
        self._replayer, self._what_if, self._run, self.replay = replayer, what_if, run, replay
        self.advice: list[Advice] = []

    @property
    def facts(self) -> Facts:
        return self.replay.setup.facts

    def take_best(self, candidates: list[_Candidate], worthwhile: float = _WORTHWHILE) -> None:
        """Moves on to the quickest candidate if it is worth advising, or if `worthwhile` is 0."""
        tried = [(replay, candidate) for candidate in candidates if (replay := self._tried(candidate[2]))]
        if not tried:
            return
        best, candidate = min(tried, key=lambda pair: pair[0].timeline.step_s)
        before_s, step_s = self.replay.timeline.step_s, best.timeline.step_s
        if step_s < (1 - _WORTHWHILE) * before_s:
            self.advice.append(Advice(*candidate, step_s, before_s - step_s))
        elif worthwhile:
            return
        self.replay, self._what_if = best, self._what_if.learn(Origin.ASSUMED, **candidate[2])

    def _tried(self, facts: dict[str, Any]) -> Replay | None:
        """None for a change that the same builder cannot replay, as two builders' steps differ by their errors."""
        if self.replay.builder.name == "events" and not set(facts) <= (self._replayer.event_what_ifs or set()):
            return None
        if all(getattr(self.facts, name) == value for name, value in facts.items()):
            return None
        with contextlib.suppress(CommtraceError):
            return self._replayer.replay(self._what_if.learn(Origin.ASSUMED, **facts), self._run)
        return None


def _settings(facts: Facts, fact: str, **values: object) -> dict[str, str]:
    """Empty if the run's framework cannot do it."""
    frameworks = map(framework_named, [facts.framework] if facts.framework else _USUAL_FRAMEWORKS)
    return {
        framework.title: framework.settings[fact].format(**values)
        for framework in frameworks
        if fact in framework.settings and _allows(framework, fact, facts)
    }


def _allows(framework: Framework, fact: str, facts: Facts) -> bool:
    """DeepSpeed overlaps reductions only under ZeRO and outside its pipeline engine, and gathers only at stage 3."""
    if "deepspeed" in framework.engines:
        return facts.zero == 3 if fact == "overlap_gather" else facts.zero != 0 and (facts.pp or 1) == 1
    return fact != "overlap_tp" or bool(facts.sequence_parallel)


def _bucket_settings(replay: Replay, size_bytes: int) -> dict[str, str]:
    facts = replay.setup.facts
    wide = facts.fp32_gradients or facts.precision == "fp32"
    element_bytes = job_of(facts).sharding.gradient_bytes if replay.builder.name == "facts" else 4 if wide else 2
    return _settings(facts, "bucket_bytes", elements=size_bytes // element_bytes, mib=f"{size_bytes / 2**20:.4g}")


def _buckets(replay: Replay) -> Iterator[_Candidate]:
    if replay.builder.name != "facts" or not (sharding := job_of(replay.setup.facts).sharding).overlap_dp:
        return
    for size_bytes in (max(1, round(sharding.bucket_bytes * factor)) for factor in _BUCKET_FACTORS):
        if settings := _bucket_settings(replay, size_bytes):
            change = f"Use gradient buckets of {format_bytes(size_bytes)}, not {format_bytes(sharding.bucket_bytes)}"
            yield change, settings, {"bucket_bytes": size_bytes}


def chunking_advice(replay: Replay) -> list[Advice]:
    """Of equal steps, the largest chunks win. Those that split nothing leave only the new order."""
    workload, before_s = replay.forecast.workload, replay.timeline.step_s
    movable_bytes = workload.transfers.size_bytes[workload.transfers.movable]
    sizes = [size for size in _CHUNK_BYTES if 0 < movable_bytes.sum() < _MOST_CHUNKS * size]
    steps_s = {size: engine_for("bytescheduler", size)(workload).step_s for size in sizes}
    if not steps_s or min(steps_s.values()) > (1 - _WORTHWHILE) * before_s:
        return []
    size = min(steps_s, key=steps_s.__getitem__)
    change, settings = "Send what is needed earliest first. That takes a scheduler such as ByteScheduler", {}
    if size < movable_bytes.max():
        change += f", with chunks of {format_bytes(size)}: the framework's own setting splits, but does not reorder"
        settings = _bucket_settings(replay, size)
    what_if = {"scheduler": "bytescheduler", "chunk_bytes": size}
    return [Advice(change, settings, what_if, steps_s[size], before_s - steps_s[size])]
