"""The search for a framework's own settings that shorten a step, on fixed hardware and with a fixed global batch."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from commtrace.replay.replayer import Engine, Replay, Replayer
from commtrace.runtime.errors import CommtraceError
from commtrace.trace.facts import Facts, Origin
from commtrace.training.launch import implied_by, launcher_of, settings_of, texts_of

Change = dict[str, Any]

# Less than this is within the noise between two runs of one job.
WORTHWHILE = 0.01
# A setting may fill this much of the card, unless the run already fills more. Memory is an estimate.
_FULLEST = 0.92
_FACTORS = (1 / 16, 1 / 4, 4, 16)
_MOST_BUCKET_BYTES, _PERSISTENT_PARAMS = 2**32, (10**6, 10**7)
_MOST_MICRO_BATCH_TOKENS = 2**16
_SWITCHES = ["overlap_tp", "overlap_ep", "compiled"]
_QUANTIZED = ["quantized_weights", "quantized_gradients"]


class Step(NamedTuple):
    """One change, on top of those before it."""

    facts: Change
    replay: Replay
    saved_s: float

    @property
    def step_s(self) -> float:
        return self.replay.timeline.step_s


class Tuner:
    """Takes the best of one group of settings after another, and then drops the changes that do not pay.

    With `deep` it also tries what trades memory for time, in every combination. With `numerics` it also tries what
    changes the results of training.
    """

    def __init__(
        self, replayer: Replayer, what_if: Facts, start: Replay, run: Engine, deep: bool = False, numerics: bool = False
    ) -> None:
        self._replayer, self._what_if, self._start, self._run = replayer, what_if, start, run
        self._deep, self._numerics, self._facts = deep, numerics, start.setup.facts
        self._framework, self._settings = launcher_of(self._facts), settings_of(self._facts)
        # A limit that the run breaks is evidently not one of its framework.
        self._limits = {t: c for t, c in self._framework.limits.items() if not any(texts_of({t: c}, self._settings))}
        memory = replayer.memory_of(start)
        self._checks_memory = bool(memory and memory.usable_bytes)
        self._most_bytes = max(memory.needed_bytes, _FULLEST * (memory.usable_bytes or 0)) if memory else math.inf
        self._tried: dict[frozenset[tuple[str, Any]], Replay | None] = {frozenset(): start}

    @property
    def trials(self) -> int:
        return len(self._tried) - 1

    def steps(self) -> list[Step]:
        """The largest saving first, as far as a change does not need another. The savings add up to the whole."""
        chosen: Change = {}
        for group in [*self._groups()] * (1 + self._deep):
            chosen = min([chosen, *(chosen | option for option in group)], key=self._fitting_step_s)
        for fact in reversed([*chosen]):
            rest = {name: value for name, value in chosen.items() if name != fact}
            if (1 - WORTHWHILE) * self._fitting_step_s(rest) <= self._fitting_step_s(chosen):
                chosen = rest
        return list(self._one_by_one(chosen))

    def _one_by_one(self, chosen: Change) -> Iterator[Step]:
        """Changes that gain nothing alone, or are rejected alone, go together."""
        done: Change = {}
        while left := [item for item in chosen.items() if item[0] not in done]:
            before_s = self._step_s(done)
            for count in range(1, len(left) + 1):
                change = min(map(dict, itertools.combinations(left, count)), key=lambda c: self._step_s(done | c))
                if self._step_s(done | change) < (1 - WORTHWHILE) * before_s:
                    break
            done |= change
            replay = self._replay(done)
            assert replay
            yield Step(change, replay, before_s - replay.timeline.step_s)

    def _groups(self) -> Iterator[list[Change]]:
        now, tuned = self._settings, self._framework.tuned
        yield [{"comms_logger": False}] if now["comms_logger"] else []
        yield [{"overlap_dp": True}, {"overlap_dp": True, "overlap_gather": True}] if "overlap_dp" in tuned else []
        yield from ([{name: True}] for name in _SWITCHES if name in tuned)
        yield [{"token_dispatcher": "deepep"}] if "token_dispatcher" in tuned and now["ep"] > 1 else []
        if self._checks_memory:
            yield self._memory_options()
            for name in ("bucket_bytes", "prefetch_bytes"):
                sizes = [round((now[name] or 0) * factor) for factor in _FACTORS] if name in tuned else []
                yield [{name: size} for size in sizes if 0 < size <= _MOST_BUCKET_BYTES]
            yield [{"persistent_params": count} for count in _PERSISTENT_PARAMS] if "persistent_params" in tuned else []
        if self._numerics:
            yield from ([{name: True}] for name in _QUANTIZED if name in tuned)
            yield [{"precision": "fp8"}] if (gpu := self._start.setup.cluster.gpu) and gpu.fp8_tflops else []

    def _memory_options(self) -> list[Change]:
        now, framework, node = self._settings, self._framework, self._start.setup.cluster.gpus_per_node
        choices: dict[str, list[Any]] = {"hpz": [node], "reshard": [False], "shard_size": [node, 8 * node]}
        if self._deep:
            choices |= {"zero": list(framework.zero_stages or [1]), "offload": ["none", "optimizer"], "hpz": [1, node]}
        choices = {name: values for name, values in choices.items() if name in framework.tuned}
        if self._deep:
            choices["micro_batch"] = [2**n for n in range(8) if 2**n * now["seq"] <= _MOST_MICRO_BATCH_TOKENS]
            choices["recompute"] = ["none", *(["selective"] if "modules" in framework.recomputes else []), "full"]
        options = ([{}, *({name: value} for value in values if value != now[name])] for name, values in choices.items())
        return [{name: value for one in each for name, value in one.items()} for each in itertools.product(*options)]

    def _step_s(self, change: Change) -> float:
        replay = self._replay(change)
        return replay.timeline.step_s if replay else math.inf

    def _fitting_step_s(self, change: Change) -> float:
        replay = self._replay(change)
        memory = self._replayer.memory_of(replay) if replay and change else None
        return math.inf if memory and memory.needed_bytes > self._most_bytes else self._step_s(change)

    def _replay(self, change: Change) -> Replay | None:
        key = frozenset(item for item in change.items() if item[1] != self._settings[item[0]])
        if key not in self._tried:
            self._tried[key] = self._new_replay(dict(key))
        return self._tried[key]

    def _new_replay(self, change: Change) -> Replay | None:
        """None for what the framework rejects, or the input cannot answer."""
        settings = settings_of(self._facts.learn(Origin.ASSUMED, **change), recorded_tp=self._facts.tp)
        change = change | implied_by(self._framework, settings)
        is_of_events = self._start.builder.name == "events"
        if is_of_events and not self._deep and not set(change) <= (self._replayer.event_what_ifs or set()):
            return None
        with contextlib.suppress(CommtraceError):
            replay = self._replayer.replay(self._what_if.learn(Origin.ASSUMED, **change), self._run)
            return None if any(texts_of(self._limits, settings_of(replay.setup.facts))) else replay
        return None
