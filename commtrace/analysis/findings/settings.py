"""Settings that cost time: DeepSpeed's logger, and overlap that is switched off. Each saving is replayed."""

import contextlib
from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Basis, Finding
from commtrace.runtime.errors import CommtraceError
from commtrace.runtime.units import format_seconds
from commtrace.trace.facts import Facts, Origin


def find(evidence: Evidence) -> Iterator[Finding]:
    breakdown = evidence.accounts.breakdown
    if evidence.run.facts.comms_logger and breakdown and breakdown.basis == Basis.LOGGED:
        yield from _logger_cost(evidence)
    elif evidence.accounts.replay:
        yield from _overlap_settings(evidence)


def _logger_cost(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.run.comm["asynchronous"].any():
        return
    with contextlib.suppress(CommtraceError):
        replayer = evidence.run.replayer
        logged_s = replayer.replay().timeline.step_s
        unlogged_s = replayer.replay(Facts().learn(Origin.ASSUMED, comms_logger=False)).timeline.step_s
        if not evidence.negligible(logged_s - unlogged_s):
            yield Finding(
                kind="logger_cost",
                message="DeepSpeed's logger blocks on every call, which removes the overlap that this run would have.",
                lost_s=logged_s - unlogged_s,
                evidence=[
                    f"Modelled: {format_seconds(logged_s)} with the logger, {format_seconds(unlogged_s)} without."
                ],
                remedy='Remove the comms_logger section for real runs; "enabled": false may not be enough.',
            )


def _overlap_settings(evidence: Evidence) -> Iterator[Finding]:
    from commtrace.replay import engine
    from commtrace.replay.advice import advice_for

    assert evidence.accounts.replay
    for advice in advice_for(evidence.run.replayer, Facts(), evidence.accounts.replay, engine.run, try_chunks=False):
        if not evidence.negligible(advice.saved_s):
            before, after = (format_seconds(step_s) for step_s in (advice.step_s + advice.saved_s, advice.step_s))
            yield Finding(
                kind="overlap_setting",
                message=f"{evidence.by_the_models}, this would help: {advice.change[0].lower()}{advice.change[1:]}.",
                lost_s=advice.saved_s,
                evidence=[f"Modelled: the step goes from {before} to {after}."],
                remedy="; ".join(f"{framework}: {setting}" for framework, setting in advice.settings.items()) + ".",
            )
