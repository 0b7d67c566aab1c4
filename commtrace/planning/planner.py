"""From a question about a recorded run to the trials that answer it."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from commtrace.planning.cost.bill import Biller, Plan
from commtrace.planning.evaluate import history
from commtrace.planning.evaluate.contenders import Bounder, contenders
from commtrace.planning.evaluate.runner import Runner, Subject
from commtrace.planning.evaluate.search import Optimisation, distinct, points_of, search_space
from commtrace.planning.evaluate.trial import Trial
from commtrace.planning.prune import rules
from commtrace.planning.prune.pruner import Pruner
from commtrace.planning.question import GRID_TRIALS, SEARCH_TRIALS, Question
from commtrace.planning.rank.goal import goal_of
from commtrace.planning.rank.remarks import counts_by_rule
from commtrace.planning.recorded import unsaid
from commtrace.planning.results import Effort
from commtrace.planning.space.candidate import Candidate, Key, fleet_of, key_of, label_of
from commtrace.planning.space.dimensions import read_shortlist, space_of
from commtrace.planning.unrecorded import gpus_for
from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.output import Output
from commtrace.runtime.progress import progress
from commtrace.search.cache import write_cache
from commtrace.search.optimisers import find_optimiser

_SETTLED_BY_PRUNER = ("global_batch", "vpp", "recompute", "recompute_layers")
# A smaller space is replayed whole, so that every plan in it can be seen.
_BOUNDED_FROM, _MOST_WALKED = 500, 1_500_000
_NOT_WHOLE = "--save-space needs a grid that is evaluated in full; raise --trials, or narrow the space"


class Planner:
    """Sets the question up. After `explore`, `evaluated` holds each plan beside its candidate."""

    def __init__(self, subject: Subject, question: Question) -> None:
        self._stop_at_s = time.monotonic() + (question.time_limit or math.inf)
        self.subject, self.question, self.recorded = subject, question, subject.recorded
        if question.optimiser:
            find_optimiser(question.optimiser)
        batches = space_of(question, self.recorded).dimensions.get("global_batch", [])
        self.biller = Biller(
            question, self.recorded, batches[0] if len(batches) == 1 else self.recorded.facts.global_batch
        )
        self.baseline = self._baseline() if self.recorded.is_real else None
        if self.baseline:
            speed_up = self.baseline.time_s / (question.deadline or self.baseline.time_s)
        else:
            speed_up = gpus_for(question, self.recorded) / self.recorded.values["gpus"]
        self.space = space_of(question, self.recorded, speed_up)
        self.pruner = Pruner(question, self.recorded, self.space)
        self._listed = read_shortlist(Path(question.shortlist), self.recorded) if question.shortlist else []
        self.gpus = [row["gpu"] for row in self._listed] or self.space.dimensions["gpu"]
        priced = any(all(map(self.biller.tariff.usd_per_gpu_hour, fleet_of(gpu).types)) for gpu in self.gpus)
        self.goal = goal_of(question, self.baseline, priced)
        self.evaluated: list[tuple[Candidate, Plan]] = []
        self.warnings: list[str] = []

    def _baseline(self) -> Plan:
        # A cluster file describes the hardware on offer, which the recorded run may not have had.
        own = self.recorded.values | self.subject.replayer.recorded.cluster.facts()
        pinned = {name: own.get(name, unsaid(name)) for name in self.recorded.on_offer.known()}
        trial = self.subject.timer.trial(self.recorded.candidate | pinned)
        if trial.refusal:
            raise InputError(trial.refusal)
        return self.biller.plan(self.recorded.candidate, trial)

    def explore(self, history_path: Path | None, dask: str | None, to_save: bool = False) -> Effort:
        question, optimiser, kept = self.question, None, None
        first = self._listed or (self.space.with_recorded_layout(self.recorded) if self.baseline else ())
        admitted = list(distinct(map(self.pruner.admit, first)))
        points = None if self._listed else self._points()
        is_bounded = points is not None and not to_save and self._repays_a_bound(len(points))
        candidates = admitted if self._listed else None if is_bounded else self._whole_grid(admitted, points)
        if to_save and (candidates is None or self._listed):
            raise UsageError(_NOT_WHOLE)
        limit = question.trials or (GRID_TRIALS if is_bounded else len(candidates or ()) or SEARCH_TRIALS)
        expected = limit if candidates is None else min(limit, len(candidates))
        with self._history(history_path) as (earlier, record), progress("Evaluating plans", expected) as advance:
            runner = Runner(self.subject, limit, self._stop_at_s, earlier, record, advance, dask)
            if is_bounded and points is not None:
                runner.run_all(admitted)
                bounder = Bounder(self.subject.replayer, self.recorded, self.pruner, self.space.dimensions)
                kept = contenders(points, bounder, self.pruner, runner)
            elif candidates is None:
                optimiser = self._optimise(runner, admitted)
            else:
                runner.run_all(candidates)
        self._collect(runner, kept and kept | set(map(key_of, admitted)))
        counts = counts_by_rule(self.pruner.pruned)
        complete = kept is not None or (candidates is not None and len(runner.done) == len(candidates))
        untried = counts.total() - counts[rules.REFUSED]
        return Effort(
            mode=question.mode,
            dimensions={} if self._listed else self.space.dimensions,
            candidates=len(candidates or runner.done) + untried if complete or candidates else self.space.size,
            trials=len(runner.done),
            resumed=runner.resumed,
            pruned=dict(counts.most_common()),
            exact=complete,
            optimiser=optimiser,
            stopped_by=None if complete else runner.limit_reached,
        )

    def _points(self) -> list[Candidate] | None:
        """None if it is for an optimiser to search."""
        self.pruner.forget()  # The walk meets the same objections again.
        points = None if self.question.optimiser else points_of(self.pruner, _MOST_WALKED)
        if points is None:
            self.pruner.forget()  # A walk that was cut short has seen only a corner of the space.
        return points

    def _repays_a_bound(self, points: int) -> bool:
        """The quickest layout is the cheapest on its hardware, but need not use the least energy."""
        question = self.question
        is_large = question.prune_slower or (points > _BOUNDED_FROM and not question.trials)
        return bool(is_large and question.mode == "grid" and self.recorded.job and "energy" not in self.goal.objective)

    def _whole_grid(self, familiar: list[Candidate], points: list[Candidate] | None) -> list[Candidate] | None:
        """None if there are more than may be tried."""
        limit = self.question.trials or GRID_TRIALS
        settled = distinct(itertools.chain(familiar, map(self.pruner.settled, points or ())))
        if points is not None and len(candidates := list(itertools.islice(settled, limit + 1))) <= limit:
            return candidates
        self.pruner.forget()
        return None

    @contextlib.contextmanager
    def _history(self, path: Path | None) -> Iterator[tuple[dict[Key, Trial], history.Record]]:
        if not path:
            yield {}, lambda candidate, trial: None
            return
        subject = self.subject
        stamp = history.stamp_of(subject.trace, subject.catalog, (subject.cluster, subject.uneven_batches))
        earlier, is_stale, other_inputs = history.read_history(path, subject.catalog, stamp)
        if earlier and is_stale:
            earlier = {key: subject.timer.trial(dict(key)) for key in earlier}
            self.warnings.append(f"{path} was begun by another release, so its trials were timed again.")
            if other_inputs:
                copy = history.kept_copy(path, other_inputs)
                self.warnings.append(f"It may be of another run, so {copy.name} keeps it as it was.")
        names = [
            *self.space.dimensions,
            *itertools.chain(*self._listed),
            *_SETTLED_BY_PRUNER,
            *self.pruner.implied_facts,
        ]
        with history.appending(path, stamp, names, earlier) as record:
            yield earlier, record

    def _optimise(self, runner: Runner, familiar: list[Candidate]) -> str | None:
        runner.run_all(familiar[: runner.left // 10])
        start = {
            name: value if (value := self.recorded.values.get(name)) in values else values[0]
            for name, values in self.space.dimensions.items()
        }
        optimisation = Optimisation(self.space, self.pruner, runner, self.biller)
        return optimisation.run(self.goal, start, self.question.optimiser, self.question.seed)

    def _collect(self, runner: Runner, kept: set[Key] | None) -> None:
        """In an order that does not depend on which trials were resumed. Of equals, the least changed is first."""
        for key, (candidate, trial) in runner.done.items():
            if trial.refusal:
                self.pruner.prune(candidate, rules.REFUSED, trial.refusal)
            elif not kept or key in kept:
                self.evaluated.append((candidate, self.biller.plan(candidate, trial)))
        self.evaluated.sort(key=lambda pair: (pair[1].time_s, len(self.recorded.changes(pair[0])), label_of(pair[0])))
        if self.goal.implied and not self.goal.best(plan for _, plan in self.evaluated):
            self.goal = msgspec.structs.replace(self.goal, deadline_s=None, implied=False)

    def save_space(self, output: Output, effort: Effort) -> None:
        """Every point's fitness under the goal, for `search bench` and `search landscape`."""
        if not effort.exact:
            raise UsageError(_NOT_WHOLE)
        plans = {key_of(candidate): plan for candidate, plan in self.evaluated}
        settled = ((point, self.pruner.settled(point)) for point, is_open in self.pruner.walk() if is_open)
        timed = ((point, plans.get(key_of(candidate))) for point, candidate in settled if candidate)
        results = ((point, self.goal.fitness(plan) if plan else math.inf) for point, plan in timed)
        write_cache(output, search_space(self.space), results, self.goal.objective)
