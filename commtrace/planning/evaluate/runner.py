"""Running trials: each at most once, within the limits, on the executor, and into the history."""

import dataclasses
import itertools
import pickle
import random
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.planning.evaluate.history import Record
from commtrace.planning.evaluate.trial import Timer, Trial
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import Candidate, Key, dp_of, key_of
from commtrace.planning.unrecorded import is_unrecorded, with_stand_in_run
from commtrace.replay.replayer import Replayer
from commtrace.runtime.executor import executor_for
from commtrace.runtime.garbage import rare_collections
from commtrace.trace.model import Trace

# A worker takes about two seconds to import Numba and load the kernels.
_WORTH_WORKERS_S = 5.0
_SAMPLE_S = 0.5  # Work in this process for this long before judging what is left.
_BATCH_S = 0.25
_MAX_BATCH = 128


@dataclasses.dataclass(frozen=True)
class Subject:
    """All that a worker needs to time any candidate."""

    trace: Trace
    catalog: Catalog
    cluster: ClusterFile
    uneven_batches: bool

    @cached_property
    def replayer(self) -> Replayer:
        trace = (
            self.trace.replace(facts=with_stand_in_run(self.trace.facts)) if is_unrecorded(self.trace) else self.trace
        )
        return Replayer(trace, self.catalog, self.cluster)

    @cached_property
    def recorded(self) -> Recorded:
        facts, on_offer = self.replayer.recorded.facts, self.cluster.facts.forget("gpus")
        return Recorded(facts, self.replayer.catalog, on_offer, is_real=not is_unrecorded(self.trace))

    @cached_property
    def timer(self) -> Timer:
        return Timer(self.replayer, self.recorded, self.uneven_batches)


@lru_cache(maxsize=2)
def _timer_of(subject: bytes) -> Timer:
    """Fits the models once per worker."""
    timer: Timer = pickle.loads(subject).timer
    return timer


@rare_collections()
def _run_batch(task: tuple[bytes, Sequence[Candidate]]) -> list[Trial]:
    subject, batch = task
    return list(map(_timer_of(subject).trial, batch))


@dataclasses.dataclass
class Runner:
    subject: Subject
    limit: int
    stop_at_s: float
    earlier: dict[Key, Trial]
    record: Record
    advance: Callable[[float], None]
    dask: str | None = None
    # A resumed trial counts like a new one, so that a resumed search takes the same path.
    done: dict[Key, tuple[Candidate, Trial]] = dataclasses.field(default_factory=dict)
    resumed: int = 0

    @property
    def left(self) -> int:
        return self.limit - len(self.done)

    @property
    def out_of_time(self) -> bool:
        return bool(self.done) and time.monotonic() >= self.stop_at_s

    @property
    def limit_reached(self) -> str | None:
        return "trial limit" if not self.left else "time limit" if self.out_of_time else None

    def run_one(self, candidate: Candidate) -> Trial:
        if (key := key_of(candidate)) not in self.done:
            self._keep(candidate, self.earlier.get(key) or self.subject.timer.trial(candidate))
        return self.done[key][1]

    def run_all(self, candidates: Iterable[Candidate]) -> None:
        """As many as the limits allow, the first ones first."""
        wanted = {key: candidate for candidate in candidates if (key := key_of(candidate)) not in self.done}
        new = []
        for key, candidate in itertools.islice(wanted.items(), self.left):
            if key in self.earlier:
                self._keep(candidate, self.earlier[key])
            else:
                new.append(candidate)
        pending, started_s = _by_graph(new, self.subject.recorded), time.monotonic()
        for count, candidate in enumerate(pending):
            if self.out_of_time:
                break
            spent_s = time.monotonic() - started_s
            trial_s = spent_s / count if count else 0.0
            left_s = min(trial_s * (len(pending) - count), self.stop_at_s - time.monotonic())
            if (self.dask and count) or (spent_s > _SAMPLE_S and left_s > _WORTH_WORKERS_S):
                size = max(1, min(_MAX_BATCH, int(_BATCH_S / trial_s)))
                self._run_on_workers(pending[count:], size, workers=1 + int(left_s / _WORTH_WORKERS_S))
                break
            self.run_one(candidate)

    def _run_on_workers(self, pending: Sequence[Candidate], size: int, workers: int) -> None:
        subject = pickle.dumps(dataclasses.replace(self.subject))  # A copy, without the fitted models.
        batches = [pending[start : start + size] for start in range(0, len(pending), size)]
        with executor_for(self.dask, workers) as executor:
            results = executor.map(_run_batch, ((subject, batch) for batch in batches))
            for batch, trials in zip(batches, results, strict=True):
                for candidate, trial in zip(batch, trials, strict=True):
                    self._keep(candidate, trial)
                if self.out_of_time:
                    return

    def _keep(self, candidate: Candidate, trial: Trial) -> None:
        key = key_of(candidate)
        if key in self.earlier:
            self.resumed += 1
        else:
            self.record(candidate, trial)
        self.done[key] = (candidate, trial)
        self.advance(1)


def _by_graph(candidates: Iterable[Candidate], recorded: Recorded) -> list[Candidate]:
    """Those that share a cached graph come together. The groups are shuffled, so that any first part is a sample."""
    groups: dict[tuple[object, ...], list[Candidate]] = {}
    for candidate in candidates:
        values = recorded.values | dict(candidate)
        micro_batches = values.get("global_batch", 0) / (dp_of(values) * values.get("micro_batch", 1))
        groups.setdefault((values["pp"], values["vpp"], micro_batches), []).append(candidate)
    return list(itertools.chain(*random.Random(0).sample(list(groups.values()), len(groups))))
