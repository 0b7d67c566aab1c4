"""From a trial to a plan: the whole run's time, money and energy."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from commtrace.planning.cost.allocation import UNUSED, Allocation, coalesce, total_of
from commtrace.planning.cost.tariff import Tariff
from commtrace.planning.evaluate.trial import Trial
from commtrace.planning.question import Question
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import Candidate, fleet_of
from commtrace.replay.builders.contract import missing_facts_error

DEFAULT_STEPS = 1000


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """One candidate, doing the whole work. None is unknown."""

    settings: dict[str, Any]  # Run facts, and perhaps "scheduler". A mix of GPUs is a/b by stage or a+b by replica.
    step_s: float
    step_low_s: float
    step_high_s: float
    steps: int
    time_s: float  # With start-up, stalls and evictions.
    time_low_s: float  # Cost and energy have the same relative range.
    time_high_s: float
    first_step_s: float | None
    usd: float | None
    kwh: float | None
    billed_gpus: int
    evictions: float
    samples_per_s: float | None
    tokens_per_s: float | None
    memory_bytes: float | None  # Of the fullest GPU. None is unchecked.
    allocation: list[Allocation]


@dataclasses.dataclass(frozen=True)
class Biller:
    """Every plan does the same work, however large its batch. `steps` count batches of `reference_batch`."""

    question: Question
    recorded: Recorded
    reference_batch: int | None

    @cached_property
    def tariff(self) -> Tariff:
        return Tariff(self.question, self.recorded.catalog, self.recorded.facts.startup_s)

    def steps(self, values: Candidate) -> int:
        facts = self.recorded.facts
        batch, seq = values.get("global_batch"), values.get("seq") or facts.seq
        if tokens := self.question.tokens:
            if not (batch and seq):
                raise missing_facts_error("counting tokens", facts.lacks("seq", "global_batch"))
            return int(-(-tokens // (batch * seq)))
        # With the batch unknown, a replay keeps the batch per replica.
        growth = batch / self.reference_batch if batch and self.reference_batch else values["dp"] / self._recorded_dp
        growth *= seq / facts.seq if seq and facts.seq else 1
        return math.ceil(round((self.question.steps or DEFAULT_STEPS) / float(growth), 6))

    @cached_property
    def _recorded_dp(self) -> int:
        return int(self.recorded.complete({})["dp"])

    def plan(self, candidate: Candidate, trial: Trial) -> Plan:
        values, tariff = self.recorded.complete(candidate), self.tariff
        steps, batch, seq = self.steps(values), values.get("global_batch"), values.get("seq") or self.recorded.facts.seq
        shares = fleet_of(values["gpu"]).shares
        nodes = sum(math.ceil(values["gpus"] / len(shares) / self.recorded.node_gpus(gpu, values)) for gpu in shares)

        def time_s(step_s: float, lost_s: Callable[[int, float], float] = tariff.lost_s) -> float:
            training_s = steps * (step_s + trial.stall_s)
            return (tariff.startup_s or 0.0) + training_s + lost_s(nodes, training_s)

        pace_s = trial.step_s + trial.stall_s
        evictions = tariff.evictions(nodes, steps * pace_s)
        first_step_s = tariff.startup_s and tariff.startup_s + trial.step_s
        steps_run = steps + evictions * tariff.redone_s / pace_s
        run_s = time_s(trial.step_s)
        rows = self._allocation(values, trial, steps_run, run_s, first_step_s)
        total = total_of(rows, run_s, first_step_s)
        return Plan(
            settings=values,
            step_s=trial.step_s,
            step_low_s=trial.step_low_s,
            step_high_s=trial.step_high_s,
            steps=steps,
            time_s=total.time_s,
            time_low_s=time_s(trial.step_low_s),
            time_high_s=time_s(trial.step_high_s, tariff.compounded_loss_s),
            first_step_s=first_step_s,
            usd=total.usd,
            kwh=total.kwh,
            billed_gpus=total.gpus,
            evictions=evictions,
            samples_per_s=batch and batch / pace_s,
            tokens_per_s=batch and seq and batch * seq / pace_s,
            memory_bytes=trial.memory_bytes,
            allocation=rows,
        )

    def _allocation(
        self, values: Candidate, trial: Trial, steps: float, time_s: float, first_step_s: float | None
    ) -> list[Allocation]:
        fleet, tariff, rows = fleet_of(values["gpu"]), self.tariff, []
        by_stage, gpus = fleet.across == "stages", values["gpus"] // len(fleet.shares)
        stages = values["pp"] // len(fleet.shares) if by_stage else values["pp"]
        devices = values["tp"] * values["cp"] * stages
        for index, gpu in enumerate(fleet.shares):
            first = index * stages if by_stage else 0
            compute_s, comm_s = steps * trial.compute_s[index], steps * trial.comm_s[index]
            row = Allocation(
                gpu=gpu,
                stage=f"{first}-{first + stages - 1}" if stages > 1 else str(first),
                devices=devices,
                replicas=gpus // devices,
                work=trial.work[index],
                time_s=compute_s + comm_s,
                first_step_s=first_step_s,
                kwh=tariff.kwh(gpu, gpus, time_s, compute_s, comm_s),
                usd=tariff.usd(gpu, gpus, time_s),
            )
            rows.append(row)
            if idle := -gpus % self.recorded.node_gpus(gpu, values):
                kwh, usd = tariff.kwh(gpu, idle, time_s), tariff.usd(gpu, idle, time_s)
                rows.append(Allocation(gpu=gpu, stage=UNUSED, devices=idle, replicas=1, time_s=0.0, kwh=kwh, usd=usd))
        return coalesce(rows) if fleet.across else rows
