"""Works out all that a report shows. Only a what-if that was asked for may stop it."""

import dataclasses

from commtrace.analysis.results import Diagnosis
from commtrace.planning.evaluate.runner import Subject
from commtrace.planning.unrecorded import is_unrecorded
from commtrace.replay.replayer import Replay, Replayer
from commtrace.replay.schedulers import ALL, DEFAULT, Options
from commtrace.replay.scheduling import ScheduledPrediction, predict_scheduled
from commtrace.report import outlook
from commtrace.report.contents import LeftOut, Report, optional
from commtrace.runtime.errors import InputError
from commtrace.trace.calls import collectives
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace

# Scheduling a workload costs several times what replaying it does.
_MOST_SCHEDULED_TRANSFERS = 50_000
_NO_RUN = "the input has a model but no run; add --assume gpu=... --assume gpus=..., or use `plan -o` for a page"


@dataclasses.dataclass(frozen=True)
class Gathered:
    """The report, and what is drawn beside it but is too large to be a part of it."""

    report: Report
    trace: Trace
    baseline: Replay | None
    what_if: Replay | None
    replayer: Replayer
    asked: Facts


def gather(subject: Subject, diagnosis: Diagnosis, what_if: Facts) -> Gathered:
    trace, replayer, left_out = subject.trace, subject.replayer, list[LeftOut]()
    if what_if.known() and is_unrecorded(trace):
        raise InputError(_NO_RUN)
    asked = replayer.replay(what_if) if what_if.known() else None
    recorded, baseline, usual, frontier = None, None, [], None
    with optional("The replay", left_out):
        if diagnosis.hang:
            raise InputError("the job hung, so it has no whole step to replay")
        if is_unrecorded(trace):
            raise InputError(_NO_RUN)
        unasked = replayer.replay()
        # A cluster file is a what-if in itself, where it describes other hardware.
        asked = asked or (unasked if unasked.changed else None)
        recorded = replayer.baseline((asked or unasked).builder)
        if not unasked.changed:
            baseline = _predicted(replayer, Facts(), unasked, compare_schedulers=not asked)
    prediction = _predicted(replayer, what_if, asked, compare_schedulers=True) if asked else None
    if (shown := prediction or baseline) and not shown.comparison:
        left_out.append(LeftOut("Schedulers", "the run has very many transfers; run `replay --scheduler all`"))
    if recorded:
        with optional("The usual what-ifs and the cost frontier", left_out):
            if not baseline:
                raise InputError("the cluster file describes other hardware than the run's; give it to `plan`")
            outlook.check_quick(recorded)
            usual = outlook.usual_what_ifs(replayer, prediction)
            with optional("The cost frontier", left_out):
                frontier = outlook.quick_frontier(subject)
    predictions = [each for each in (baseline, prediction, *(one.prediction for one in usual)) if each]
    gpus = {trace.facts.gpu, *(each.target.get("gpu") for each in predictions), *(frontier.by_gpu if frontier else ())}
    report = Report(
        path=None,
        inputs=list(trace.inputs),
        diagnosis=diagnosis,
        collectives=collectives(trace),
        baseline=baseline,
        what_if=prediction,
        usual_what_ifs=usual,
        frontier=frontier,
        sources=outlook.sources_of({gpu for gpu in gpus if gpu}, subject.catalog),
        left_out=left_out,
        warnings=list(dict.fromkeys([*diagnosis.warnings, *(shown.warnings if shown else ())])),
    )
    return Gathered(report, trace, recorded, asked, replayer, what_if)


def _predicted(replayer: Replayer, what_if: Facts, replay: Replay, compare_schedulers: bool) -> ScheduledPrediction:
    quick = len(replay.forecast.workload.transfers.route) <= _MOST_SCHEDULED_TRANSFERS
    return predict_scheduled(replayer, what_if, ALL if compare_schedulers and quick else DEFAULT, Options())
