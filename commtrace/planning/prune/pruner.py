"""Sorting a space into candidates worth a replay and candidates pruned, each with its reason."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from commtrace.planning.prune import rules
from commtrace.planning.prune.memory import MemoryChecker, memory_per_copy
from commtrace.planning.prune.patterns import pattern_of
from commtrace.planning.prune.rules import Rule
from commtrace.planning.question import Question
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.automatic import EVERY_REPLICA
from commtrace.planning.space.candidate import Candidate, Key, dp_of, key_of
from commtrace.planning.space.dimensions import Space
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_bytes, format_percent
from commtrace.training.conditions import Settings
from commtrace.training.launch import implied_by
from commtrace.training.launch import key_of as setting_key

# The memory model is an estimate, and a search would otherwise settle right at its edge.
_HEADROOM = 0.1
_RECOMPUTATION = {"recompute", "recompute_layers"}


class Pruned(msgspec.Struct, frozen=True):
    """It stands for `count` candidates: all those that have these settings, whatever their others."""

    settings: dict[str, Any]
    rule: str
    reason: str
    count: int = 1
    excess: float | None = None  # Needed over allowed, where the rule is a limit.


class Pruner:
    def __init__(self, question: Question, recorded: Recorded, space: Space) -> None:
        self._recorded, self._space, listed = recorded, space, question.mode == "shortlist"
        # The recorded node belongs to the recorded GPU type, so a candidate does not inherit it.
        self._base = {name: value for name, value in recorded.values.items() if name != "gpus_per_node"}
        self._base["recorded_tp"] = recorded.values["tp"]
        self.implied_facts = [
            name for name in map(setting_key, recorded.framework.implied) if name not in space.dimensions
        ]
        self._pruned: dict[Key, Pruned] = {}
        self.headroom = question.headroom if question.headroom is not None else 0.0 if listed else _HEADROOM
        self._checker = MemoryChecker(recorded, self.headroom)
        self._grows = question.mode == "scale" and "global_batch" not in space.dimensions
        patterns = [rules.pattern_rule(pattern_of(text, recorded.catalog)) for text in question.exclude]
        limits = (
            rules.framework_limits(recorded, self.implied_facts) if question.framework_limits and not listed else []
        )
        # How much to recompute is settled last, with the memory.
        self._late = [rule for rule in (*patterns, *limits) if _RECOMPUTATION.intersection(rule.reads)]
        early = (
            *rules.necessary_rules(recorded),
            *patterns,
            *([] if listed else rules.grid_rules(recorded, space)),
            *limits,
        )
        self._rules = [rule for rule in early if rule not in self._late]
        # Hardware that the user names is not pruned for a fit that cannot be checked, only marked.
        self._named = {name: recorded.values[name] for name in ("gpu", "gpus") if listed or name in space.chosen}

    @property
    def pruned(self) -> list[Pruned]:
        return list(self._pruned.values())

    def prune(self, settings: Candidate, rule: str, reason: str, count: int = 1, excess: float | None = None) -> None:
        self._pruned[key_of(settings)] = Pruned(dict(settings), rule, reason, count, excess)

    def forget(self) -> None:
        self._pruned.clear()

    def admit(self, candidate: Candidate) -> Candidate | None:
        """The candidate with nothing left open, or None if it is pruned."""
        return None if self._objects(self._rules, candidate) else self.settled(candidate)

    def walk(self) -> Iterator[tuple[Candidate, bool]]:
        """Each point of the space and whether it is still open, but a rule cuts a branch off as soon as it can."""
        names, choices = list(self._space.dimensions), list(self._space.dimensions.values())
        due: list[list[Rule]] = [[] for _ in names]
        for rule in self._rules:
            due[max((names.index(name) for name in rule.reads if name in names), default=0)].append(rule)
        below = [math.prod(map(len, choices[depth + 1 :])) for depth in range(len(names))]

        def branch(chosen: dict[str, Any]) -> Iterator[tuple[Candidate, bool]]:
            depth = len(chosen)
            for value in choices[depth]:
                candidate = chosen | {names[depth]: value}
                if self._objects(due[depth], candidate, below[depth]):
                    yield candidate, False
                elif depth + 1 < len(names):
                    yield from branch(candidate)
                else:
                    yield candidate, True

        return branch({})

    def _values(self, candidate: Candidate) -> Settings:
        values = Settings(self._base, **candidate)
        if self._grows and (batch := self._recorded.facts.global_batch):
            dp = values["gpus"] / (values["tp"] * values["cp"] * values["pp"])
            values["global_batch"] = max(1, round(batch * dp / self._recorded.complete({})["dp"]))
        return values

    def _objects(self, due: Iterable[Rule], candidate: Candidate, count: int = 1) -> bool:
        values = None
        for rule in due:
            if reason := rule.objection(values := values or self._values(candidate)):
                self.prune(candidate, rule.kind, reason, count)
                return True
        return False

    def with_implied(self, candidate: Candidate) -> Candidate:
        implied = implied_by(self._recorded.framework, self._values(candidate))
        return {name: implied[name] for name in self.implied_facts if name in implied} | dict(candidate)

    def settled(self, candidate: Candidate) -> Candidate | None:
        """An open point with all that follows from it, or None if it does not fit."""
        candidate = self.with_implied(candidate) if self._recorded.job else candidate
        values = self._values(candidate)
        if candidate.get("shard_size") == EVERY_REPLICA:
            candidate = {**candidate, "shard_size": dp_of(values) * values["cp"]}
        if self._grows and "global_batch" in values:
            candidate = {**candidate, "global_batch": values["global_batch"]}
        if values["pp"] == 1 and values["vpp"] > 1:
            candidate = {**candidate, "vpp": 1}
        if "zero" in candidate and "zero" not in self._space.chosen and dp_of(values) * values["cp"] == 1:
            candidate = {**candidate, "zero": self._base.get("zero", values["zero"])}  # There is nothing to shard over.
        settled = self._fitted(candidate) if self._recorded.job else self._unchecked(candidate, values)
        return None if settled is None or self._objects(self._late, settled) else settled

    def _fitted(self, candidate: Candidate) -> Candidate | None:
        try:
            fit = self._checker.fit(candidate, lambda c: any(rule.objection(self._values(c)) for rule in self._late))
        except InputError as error:
            self.prune(candidate, rules.DIVISIBILITY, str(error))
            return None
        if fit.fits:
            return fit.candidate
        needed = ("over " if fit.is_floor else "") + format_bytes(fit.needed_bytes)
        reason = f"needs {needed} per GPU, and the limit is {format_bytes(fit.limit_bytes)}"
        self.prune(
            fit.candidate, rules.MEMORY, reason, excess=None if fit.is_floor else fit.needed_bytes / fit.limit_bytes
        )
        return None

    def _unchecked(self, candidate: Candidate, values: dict[str, Any]) -> Candidate | None:
        if len(self._named) < 2 and (share := memory_per_copy(values | self._named, self._recorded)) < 1:
            reason = f"has {format_percent(share)} of the recorded memory per model copy, and the fit cannot be checked"
            self.prune(candidate, rules.UNCHECKED_MEMORY, reason, excess=1 / share)
            return None
        return candidate
