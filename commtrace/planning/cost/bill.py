"""From a trial to a plan: the whole run's time, money and energy."""

import dataclasses
import math
from functools import cached_property
from typing import Any

import msgspec

from commtrace.planning.cost.allocation import UNUSED, Allocation, coalesce, total_of
from commtrace.planning.cost.goodput import goodput_of
from commtrace.planning.cost.network_price import surcharge_usd_per_gpu_hour
from commtrace.planning.cost.tariff import Tariff
from commtrace.planning.evaluate.trial import Trial
from commtrace.planning.question import Question
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import Candidate, fleet_of
from commtrace.replay.builders.contract import missing_facts_error
from commtrace.trace.facts import MODEL_FACTS
from commtrace.training.totals import flops_per_sequence

DEFAULT_STEPS = 1000
_OF_FLOPS = frozenset((*MODEL_FACTS, "seq", "lora_rank"))


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """One candidate, doing the whole work. None is unknown."""

    settings: dict[str, Any]  # Run facts, and perhaps "scheduler". A mix of GPUs is a/b by stage or a+b by replica.
    step_s: float
    step_low_s: float
    step_high_s: float
    steps: int
    time_s: float  # With start-up, stalls, checkpoints and failures.
    time_low_s: float  # Cost and energy have the same relative range.
    time_high_s: float
    first_step_s: float | None
    usd: float | None
    usd_low: float | None
    usd_high: float | None
    kwh: float | None
    billed_gpus: int
    goodput: float  # The share of the time after start-up that trains.
    checkpoint_interval_s: float
    failures: float
    evictions: float
    samples_per_s: float | None
    tokens_per_s: float | None  # While it trains, as are the next two.
    tokens_per_s_per_gpu: float | None
    flops_per_s_per_gpu: float | None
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
        return Tariff(self.question, self.recorded.catalog)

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

    @cached_property
    def _flops_per_sequence(self) -> float | None:
        return flops_per_sequence(self.recorded.job) if self.recorded.job else None

    def plan(self, candidate: Candidate, trial: Trial) -> Plan:
        values = self.recorded.complete(candidate)
        steps, batch, seq = self.steps(values), values.get("global_batch"), values.get("seq") or self.recorded.facts.seq
        shares = fleet_of(values["gpu"]).shares
        nodes = sum(math.ceil(values["gpus"] / len(shares) / self.recorded.node_gpus(gpu, values)) for gpu in shares)

        startup_s = self.recorded.facts.startup_s
        goodput = goodput_of(self.question, values["gpus"], nodes, startup_s)

        def time_s(step_s: float) -> float:
            return (startup_s or 0.0) + steps * (step_s + trial.stall_s) / goodput.share

        pace_s, run_s = trial.step_s + trial.stall_s, time_s(trial.step_s)
        first_step_s = startup_s and startup_s + trial.step_s
        # A stop falls, on average, half-way between two checkpoints, and that work is done again.
        redone = (goodput.failures_per_s + goodput.evictions_per_s) * goodput.checkpoint_interval_s / 2
        rows = self._allocation(values, trial, steps * min(1 + redone, 1 / goodput.share), run_s, first_step_s)
        sequences_per_gpu_s = batch and batch / pace_s / values["gpus"]
        flops = None if _OF_FLOPS & self.recorded.changes(candidate).keys() else self._flops_per_sequence
        total = total_of(rows, run_s, first_step_s)
        return Plan(
            settings=values,
            step_s=trial.step_s,
            step_low_s=trial.step_low_s,
            step_high_s=trial.step_high_s,
            steps=steps,
            time_s=total.time_s,
            time_low_s=time_s(trial.step_low_s),
            time_high_s=time_s(trial.step_high_s),
            first_step_s=first_step_s,
            usd=total.usd,
            usd_low=total.usd and total.usd * time_s(trial.step_low_s) / run_s,
            usd_high=total.usd and total.usd * time_s(trial.step_high_s) / run_s,
            kwh=total.kwh,
            billed_gpus=total.gpus,
            goodput=goodput.share,
            checkpoint_interval_s=goodput.checkpoint_interval_s,
            failures=goodput.failures_per_s * run_s,
            evictions=goodput.evictions_per_s * run_s,
            samples_per_s=batch and batch / pace_s,
            tokens_per_s=batch and seq and batch * seq / pace_s,
            tokens_per_s_per_gpu=seq and sequences_per_gpu_s and seq * sequences_per_gpu_s,
            flops_per_s_per_gpu=flops and sequences_per_gpu_s and flops * sequences_per_gpu_s,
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
        surcharge = surcharge_usd_per_gpu_hour(values, self.recorded, tariff)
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
                usd=tariff.usd(gpu, gpus, time_s, surcharge),
            )
            rows.append(row)
            if idle := -gpus % self.recorded.node_gpus(gpu, values):
                kwh, usd = tariff.kwh(gpu, idle, time_s), tariff.usd(gpu, idle, time_s, surcharge)
                rows.append(Allocation(gpu=gpu, stage=UNUSED, devices=idle, replicas=1, time_s=0.0, kwh=kwh, usd=usd))
        return coalesce(rows) if fleet.across else rows
