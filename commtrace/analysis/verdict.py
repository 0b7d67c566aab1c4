"""The diagnosis in a few sentences."""

from collections import Counter
from collections.abc import Iterator

from commtrace.analysis.findings import Evidence
from commtrace.analysis.results import BandwidthRow, Basis, Breakdown, Finding, Health
from commtrace.analysis.stragglers.blame import outside_the_sample
from commtrace.analysis.wording import PART_NAMES, time_and_share
from commtrace.runtime.units import format_bandwidth, format_percent, format_seconds
from commtrace.runtime.words import counted, listed

_SHOWN_FROM = 0.01
_FINDINGS_TOLD = 2
_UNTIMED = "This input shows no fault, but it holds too few times to say where a step goes."
_BY = {Basis.MODELLED: " by the models", Basis.TIMERS: " by its timers"}
_AGAINST = {"calibrated": "your calibrated cluster", "stated": "this hardware", "default": "a default cluster"}


def verdict_of(evidence: Evidence, breakdown: Breakdown | None, findings: list[Finding]) -> list[str]:
    if evidence.stuck:
        return [findings[0].message]
    sentences = [*_worst(evidence, findings), *_step(evidence, breakdown), *_network(evidence, findings)]
    if not findings and all(each.row.verdict != Health.TOO_FAST for each in evidence.bandwidth):
        timed = breakdown or evidence.bandwidth or evidence.run.stats.median_s
        sentences.append("No fault shows in what this input holds." if timed else _UNTIMED)
    return sentences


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
    yield f"{subject} takes {format_seconds(step_s)}{_BY.get(breakdown.basis, '')}: {listed(shares)}."
    if breakdown.free_speedup and breakdown.free_speedup >= 1 + _SHOWN_FROM:
        bound = "at most " * (breakdown.may_hide_waiting or breakdown.basis == Basis.LOGGED)
        yield f"With instant transfers it would run {bound}{breakdown.free_speedup:.2f} times as fast."


def _network(evidence: Evidence, findings: list[Finding]) -> Iterator[str]:
    rows, straggling = [each.row for each in evidence.bandwidth], evidence.straggling
    one_rank_timed = evidence.accounts.comm is not None and evidence.accounts.comm["lower_bound"].any()
    if (straggling and not straggling.complete) or (not straggling and one_rank_timed):
        yield outside_the_sample(evidence.run)
    elif straggling and not straggling.suspects and all(finding.kind != "uneven_work" for finding in findings):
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
