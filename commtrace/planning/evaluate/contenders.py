"""Finding the layouts that are nearly the quickest on each kind of hardware, without replaying those that cannot be."""

import contextlib
import dataclasses
import heapq
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from commtrace.planning.evaluate.runner import Runner
from commtrace.planning.prune import rules
from commtrace.planning.prune.pruner import Pruner
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import SCHEDULER, Candidate, Key, fleet_of, key_of
from commtrace.replay.builders.program.bound import LayerTimes, Loads
from commtrace.replay.replayer import Replayer
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import HARDWARE_FACTS, MODEL_FACTS
from commtrace.training.build import deal_layers
from commtrace.training.frameworks import framework_of
from commtrace.training.schedules import Pipeline, schedules

# A layout this much slower than the quickest on the same hardware is no contender: it is no cheaper either.
MARGIN = 0.02
_PRICED_BY = frozenset((*HARDWARE_FACTS, *MODEL_FACTS, "precision", "global_batch", "seq", SCHEDULER))
_MANY_SHARDS = 32  # From here on, a rank's own shard hardly shows in a layer's time.
_OF_PIPELINE = ("pp", "vpp", "pipeline_schedule")
_NOT_OF_LAYERS = frozenset(
    (*_OF_PIPELINE, "gpus", "global_batch", "recompute", "recompute_layers", "hpz", "shard_size")
)


class Bounder:
    """Prices each kind of layer once, for the first candidate that has it. That must be one with the fewest GPUs."""

    def __init__(self, replayer: Replayer, recorded: Recorded, pruner: Pruner, names: Iterable[str]) -> None:
        self._replayer, self._recorded, self._pruner = replayer, recorded, pruner
        self._of_layers = operator.itemgetter(*(name for name in names if name not in _NOT_OF_LAYERS))
        self._times: dict[Any, LayerTimes] = {}
        self._loads: dict[Any, Loads] = {}
        # These depend on more than the layers and the pipeline.
        weighs_head = framework_of(recorded.facts).rules.stages_weigh_head
        self._applies = not (replayer.event_what_ifs is not None or weighs_head or set(names) & set(MODEL_FACTS))

    def least_step_s(self, candidate: Candidate) -> float:
        """0 where nothing can be said."""
        v = {**self._recorded.values, **candidate}
        if not self._applies or fleet_of(v["gpu"]).across:
            return 0.0
        pp, schedule = v["pp"], v.get("pipeline_schedule", "1f1b") if v["pp"] > 1 else "1f1b"
        shards = min(v["gpus"] // (v["tp"] * pp), _MANY_SHARDS) if v["zero"] > 1 else 0
        kind = self._of_layers(v), pp > 1 and v["zero"] == 3, shards
        if kind not in self._times:
            with contextlib.suppress(InputError):
                plain = self._pruner.with_implied({name: v[name] for name in candidate if "recompute" not in name})
                self._times[kind] = self._replayer.layer_times(self._recorded.what_if(plain))
        if (times := self._times.get(kind)) is None:
            return 0.0
        recomputed = _recomputed_layers(candidate, v["layers"] * pp)
        if (key := (kind, pp, v["vpp"], schedule, recomputed)) not in self._loads:
            pipeline = Pipeline(pp, (schedules()[schedule].vpp or v["vpp"]) ** (pp > 1), 1, schedule)
            keeps_stages = all(v.get(name) == self._recorded.values.get(name) for name in _OF_PIPELINE)
            stated = v.get("chunk_layers") if keeps_stages else None
            chunk_layers = deal_layers(stated, v["layers"], pipeline.chunks, v.get("mtp_layers", 0))
            self._loads[key] = times.loads(pipeline, chunk_layers, recomputed // (len(pipeline.places) // pp))
        micro_batches = v["global_batch"] * v["tp"] * v["cp"] * pp // (v["gpus"] * v["micro_batch"])
        return self._loads[key].least_step_s(micro_batches)


def _recomputed_layers(candidate: Candidate, every: int) -> int:
    """Of a stage. None while it is open how many."""
    layers = candidate.get("recompute_layers") or every
    return layers if candidate.get("recompute") == "full" and isinstance(layers, int) else 0


@dataclasses.dataclass
class _Race:
    """The candidates on one kind of hardware. `waiting` is a heap of (bound, number, is settled, candidate)."""

    waiting: list[tuple[float, int, bool, Candidate]] = dataclasses.field(default_factory=list)
    best_s: float = math.inf

    @property
    def limit_s(self) -> float:
        return (1 + MARGIN) * self.best_s


def contenders(points: Sequence[Candidate], bounder: Bounder, pruner: Pruner, runner: Runner) -> set[Key] | None:
    """Of `points`, whose memory is still unchecked. None if a limit ended the search."""
    races: dict[Key, _Race] = {}
    names = [name for name in points[0] if name in _PRICED_BY] if points else []
    by_values: dict[Any, _Race] = {}
    hardware_of = operator.itemgetter(*names, "gpu")
    for number, point in enumerate(sorted(points, key=operator.itemgetter("gpus"))):
        if (race := by_values.get(hardware_of(point))) is None:
            race = by_values[hardware_of(point)] = races[key_of({name: point[name] for name in names})] = _Race()
        race.waiting.append((bounder.least_step_s(point), number, False, point))
    for race in races.values():
        heapq.heapify(race.waiting)
    ran: list[tuple[_Race, Key]] = []
    count = 1
    while wave := [(race, each) for race in races.values() for each in _next(race, count, bounder, pruner)]:
        runner.run_all(candidate for _, candidate in wave)
        for race, candidate in wave:
            if (done := runner.done.get(key := key_of(candidate))) is None:
                return None
            race.best_s = race.best_s if done[1].refusal else min(race.best_s, done[1].step_s)
            ran.append((race, key))
        count *= 2  # Early trials tighten the limits most, and large waves repay workers.
    for hardware, race in races.items():
        if race.waiting:
            reason = f"cannot come within {MARGIN:.0%} of the quickest layout on this hardware"
            pruner.prune(dict(sorted(hardware)), rules.SLOWER, reason, len(race.waiting))
    return {key for race, key in ran if runner.done[key][1].step_s <= race.limit_s}


def _next(race: _Race, count: int, bounder: Bounder, pruner: Pruner) -> list[Candidate]:
    """Those with the lowest bounds. What must be recomputed is known once memory is checked, and raises a bound."""
    chosen: list[Candidate] = []
    while race.waiting and len(chosen) < count and race.waiting[0][0] <= race.limit_s:
        bound_s, number, is_settled, candidate = heapq.heappop(race.waiting)
        if is_settled:
            chosen.append(candidate)
        elif settled := pruner.settled(candidate):
            raised_s = bounder.least_step_s({**candidate, **settled}) if settled.get("recompute") == "full" else bound_s
            heapq.heappush(race.waiting, (raised_s, number, True, settled))
    return chosen
