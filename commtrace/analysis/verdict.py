"""The diagnosis in a few sentences."""

from collections import Counter
from collections.abc import Iterator

from commtrace.analysis.findings import Evidence
from commtrace.analysis.findings.exposed import LARGE
from commtrace.analysis.results import BandwidthRow, Basis, Breakdown, Finding, Health, Judgement
from commtrace.analysis.stragglers.blame import outside_the_sample
from commtrace.analysis.wording import PART_NAMES, time_and_share
from commtrace.runtime.units import format_bandwidth, format_percent, format_seconds
from commtrace.runtime.words import counted, listed

_SHOWN_FROM = 0.01
_FINDINGS_TOLD = 3
# Of the step. With more than this not accounted for, a fault could hide in it.
_MOST_UNSEEN = 0.5
# Smaller messages say next to nothing of a link's bandwidth.
_BULK_BYTES = 2**20
_AGAINST = {"calibrated": "your calibrated cluster", "stated": "this hardware", "default": "a default cluster"}


def verdict_of(evidence: Evidence, breakdown: Breakdown | None, findings: list[Finding]) -> tuple[Judgement, list[str]]:
    if evidence.hang:
        return "fault", [findings[0].message]
    sentences = [*_worst(evidence, findings), *_step(evidence, breakdown), *_network(evidence, findings)]
    if findings:
        return "fault", sentences
    if reason := next(_doubts(evidence, breakdown), None):
        return "cannot judge", [f"Cannot judge whether this run is well: {reason}.", *sentences]
    return "no fault", [*sentences, "No fault shows in what this input holds."]


def _doubts(evidence: Evidence, breakdown: Breakdown | None) -> Iterator[str]:
    """Why the lack of a finding proves nothing."""
    run, rows = evidence.run, [each.row for each in evidence.bandwidth]
    if any(row.verdict == Health.TOO_FAST for row in rows):
        yield "its calls do not agree with the assumed hardware"
    if breakdown is None:
        if run.stats.median_s:
            yield "it shows how long a step takes, but not where that goes"
        elif not rows:
            yield "it holds too few times"
        elif max(row.size_bytes for row in rows) < _BULK_BYTES:
            yield "its messages are too small to say anything of bandwidth"
        elif not any(row.verdict == Health.HEALTHY for row in rows):
            known = any(row.reference for row in rows)
            yield "no call shows the links' rate" if known else "there is no expected bandwidth for its hardware"
        return
    parts, unseen_s = breakdown.parts, _MOST_UNSEEN * breakdown.step_s
    if breakdown.basis == Basis.MODELLED and not run.stats.median_s:
        yield "it has no measured step"
    if (parts.idle_s or 0) > unseen_s or (breakdown.basis != Basis.LOGGED and (parts.unknown_s or 0) > unseen_s):
        yield "most of the step is neither compute nor communication"
    if (parts.waiting_s or 0) >= LARGE * breakdown.step_s:
        yield "ranks wait for much of the step, and nothing shows for whom"


def _worst(evidence: Evidence, findings: list[Finding]) -> Iterator[str]:
    for finding in findings[:_FINDINGS_TOLD]:
        verb = "would save" if finding.kind == "overlap_setting" else "costs"
        cost = f" That {verb} {time_and_share(finding.lost_s, evidence.step_s)}." if finding.lost_s else ""
        yield finding.message + cost


def _step(evidence: Evidence, breakdown: Breakdown | None) -> Iterator[str]:
    if breakdown is None:
        if median_s := evidence.run.stats.median_s:
            yield f"A step takes {format_seconds(median_s)}; where it goes is not measurable from this log."
        return
    stats = evidence.run.stats
    with_stalls = stats.stall_s and breakdown.step_s > (stats.median_s or 0) + stats.stall_s / 2
    subject = "The recording" if breakdown.whole_recording else "The mean step" if with_stalls else "A step"
    parts = sorted(breakdown.parts.known().items(), key=lambda part: (part[0] == "unknown", -part[1]))
    shares = [
        f"{format_percent(time_s / breakdown.step_s)} {PART_NAMES[name].partition(' (')[0]}"
        for name, time_s in parts
        if time_s >= _SHOWN_FROM * breakdown.step_s
    ]
    step_s = stats.median_s if subject == "A step" and stats.median_s else breakdown.step_s
    if breakdown.basis == Basis.MODELLED and not stats.median_s:
        yield f"{evidence.by_the_models}, a step would take {format_seconds(step_s)}: {listed(shares)}."
    else:
        by = {Basis.MODELLED: f". {evidence.by_the_models}", Basis.TIMERS: " by its timers"}.get(breakdown.basis, "")
        yield f"{subject} takes {format_seconds(step_s)}{by}: {listed(shares)}."
    if breakdown.free_speedup and breakdown.free_speedup >= 1 + _SHOWN_FROM:
        bound = "at most " if breakdown.may_hide_waiting or breakdown.basis == Basis.LOGGED else ""
        yield f"With instant transfers it would run {bound}{breakdown.free_speedup:.2f} times as fast."


def _network(evidence: Evidence, findings: list[Finding]) -> Iterator[str]:
    rows, straggling = [each.row for each in evidence.bandwidth], evidence.straggling
    one_rank_timed = evidence.accounts.comm is not None and evidence.accounts.comm["lower_bound"].any()
    if (straggling and not straggling.complete) or (not straggling and one_rank_timed):
        yield outside_the_sample(evidence.run)
    elif (
        straggling
        and not straggling.suspects
        and all(finding.kind not in ("uneven_work", "stage_imbalance") for finding in findings)
    ):
        yield "No rank straggles."
    if rows and evidence.run.is_benchmark:
        yield from _benchmark(rows)
    if any(row.verdict == Health.TOO_FAST for row in rows):
        yield "Some calls are quicker than the assumed links allow; check gpu, scale_up and node_gbps."


def _benchmark(rows: list[BandwidthRow]) -> Iterator[str]:
    peak = max(rows, key=lambda row: row.busbw_bytes_per_s)
    reached = f"Peak busbw is {format_bandwidth(peak.busbw_bytes_per_s)} ({peak.op})"
    if peak.reference is None:
        yield f"{reached}."
        return
    expected = format_bandwidth(peak.expected_busbw_bytes_per_s)
    counts = [f"{count} {verdict}" for verdict, count in Counter(row.verdict for row in rows).most_common()]
    yield f"{reached}, where {expected} is expected of {_AGAINST[peak.reference]}."
    yield f"Of {counted(len(rows), 'size')}: {listed(counts)}."
