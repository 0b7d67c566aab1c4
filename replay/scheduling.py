"""One job's prediction under a scheduler, or under each in turn."""

import functools
from typing import Any, ClassVar

import msgspec

from commtrace.replay import engine
from commtrace.replay.advice import Advice, advice_for
from commtrace.replay.engine.alone import effect_alone, run_alone
from commtrace.replay.engine.policy import Policy
from commtrace.replay.prediction import Prediction
from commtrace.replay.replayer import Replay, Replayer
from commtrace.replay.schedulers import ALL, DEFAULT, Options, alike_alone, policies_for
from commtrace.runtime.result import Result
from commtrace.trace.facts import Facts


class Scheduled(msgspec.Struct, frozen=True):
    """The step under schedulers that cannot differ for this job alone."""

    schedulers: tuple[str, ...]
    ordering: str
    chunk_bytes: int | None
    step_s: float
    saved_s: float  # Against the default.
    exposed_comm_s: float


class ScheduledPrediction(Result, Prediction, frozen=True, kw_only=True):
    command: ClassVar[str] = "replay"

    scheduler: str  # That of the figures above: the default, if all were compared.
    scheduler_settings: dict[str, Any]
    comparison: list[Scheduled]  # The default first. Empty unless a scheduler was asked for.
    scheduler_notes: list[str]
    advice: list[Advice]


def predict_scheduled(replayer: Replayer, what_if: Facts, scheduler: str, options: Options) -> ScheduledPrediction:
    policies = policies_for(scheduler, options)
    name = DEFAULT if scheduler == ALL else scheduler
    run, asked = functools.partial(run_alone, policy=policies[name]), scheduler != DEFAULT or any(options)
    replay, prediction = replayer.replay(what_if, run), replayer.predict(what_if, run)
    comparison = _compared(replay, scheduler, policies, options) if asked else []
    fields = msgspec.structs.asdict(prediction)
    if comparison:
        effect_s = prediction.step_s - comparison[0].step_s
        fields["step_low_s"] -= max(0.0, effect_s)
        fields["step_high_s"] -= min(0.0, effect_s)
    return ScheduledPrediction(
        **fields,
        scheduler=name,
        scheduler_settings=policies[name].settings(),
        comparison=comparison,
        scheduler_notes=_notes(replay, policies, options) if asked else [],
        advice=advice_for(replayer, what_if, replay, run, try_chunks=asked),
    )


def _compared(replay: Replay, scheduler: str, policies: dict[str, Policy], options: Options) -> list[Scheduled]:
    workload, default = replay.forecast.workload, policies_for(DEFAULT)[DEFAULT]
    if scheduler == ALL:
        groups = [(names, policies[names[0]]) for names in alike_alone(workload, options)]
    elif effect_alone(workload, policies[scheduler]) == effect_alone(workload, default):
        groups = [(tuple(dict.fromkeys((DEFAULT, scheduler))), default)]
    else:
        groups = [((DEFAULT,), default), ((scheduler,), policies[scheduler])]
    steps_s = [run_alone(workload, policy).step_s for _, policy in groups]
    unhindered_s = engine.without_communication(replay.timeline).step_s
    return [
        Scheduled(
            names,
            *effect_alone(workload, policy),
            step_s=step_s,
            saved_s=steps_s[0] - step_s,
            exposed_comm_s=max(0.0, step_s - unhindered_s),
        )
        for (names, policy), step_s in zip(groups, steps_s, strict=True)
    ]


def _notes(replay: Replay, policies: dict[str, Policy], options: Options) -> list[str]:
    if not replay.forecast.workload.transfers.movable.any():
        fix = "--comms-logger false" if replay.setup.facts.comms_logger else "--overlap-dp true"
        return [
            "Every collective of this run blocks, so no scheduler can move one and none can differ. If the run can "
            f"overlap its traffic, add {fix}."
        ]
    notes = ["No measurement backs a scheduler's effect, so the range also covers its having none."]
    if any(policy.rank for policy in policies.values()) or options.admission:
        notes.append(
            "With one job, priorities, weights, admission and compression have nothing to decide, so schedulers that "
            "share a row cannot differ. `commtrace contend` replays several jobs."
        )
    if by_need := [policy for policy in policies.values() if policy.ordering == "need"]:
        notes.append(
            f"Need order sends asynchronous collectives {by_need[0].within_job}. Dependencies stay: an optimizer that "
            "waits for all gradients gains nothing from their order, and every chunk pays a collective's latency."
        )
    return notes
