"""Large parts of a step in which a GPU does not train."""

from collections.abc import Iterator

from commtrace.analysis.breakdown.timers import timer_times
from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Basis, Breakdown, Finding
from commtrace.analysis.wording import call_text, plain_group, plain_kernel, times_a_step
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.notes import Code
from commtrace.trace.operations import Role
from commtrace.trace.schema import TimerKind

LARGE = 0.25
# A recording without steps may include a start, in which any GPU idles.
_MOSTLY = 0.5


def find(evidence: Evidence) -> Iterator[Finding]:
    yield from _slow_optimizer(evidence)
    if (breakdown := evidence.accounts.breakdown) is None:
        return
    parts, large_s = breakdown.parts, (_MOSTLY if breakdown.whole_recording else LARGE) * breakdown.step_s
    if (parts.transfer_s or 0) >= large_s:
        yield _exposed_communication(evidence, breakdown)
    # On a CPU, compute is the host's own work, and there is no GPU to starve.
    if (parts.idle_s or 0) >= large_s and evidence.run.cluster.backend != "gloo":
        yield _idle_gpu(evidence, parts.idle_s or 0)
    if breakdown.basis == Basis.MODELLED and (parts.unknown_s or 0) >= large_s and evidence.run.stats.median_s:
        yield Finding(
            kind="unexplained_time",
            message="The step is far longer than this model's compute and traffic explain.",
            lost_s=parts.unknown_s,
            evidence=[f"The models account for {format_seconds(breakdown.step_s - (parts.unknown_s or 0))} of it."],
            remedy="Check the assumed GPU and network, and then record a profiler trace of a few steps.",
        )
    elif breakdown.basis == Basis.MODELLED and (timed_s := _timed_transfer_s(evidence)) >= large_s > (
        parts.transfer_s or 0
    ):
        yield _by_timers(evidence, timed_s)


def _idle_gpu(evidence: Evidence, idle_s: float) -> Finding:
    gaps = [note.text for note in evidence.run.trace.notes if note.code is Code.HOST_GAPS][:1]
    if "DataLoader" in "".join(gaps):
        remedy = "Give the data loader more workers and pinned memory, and prefetch."
    elif any(name in "".join(gaps) for name in ("aten::item", "aten::is_nonzero", "aten::nonzero", "aten::to ")):
        remedy = "Remove the calls that make the host wait for the GPU, such as .item() and copies to the CPU."
    else:
        remedy = f"Launch fewer, larger kernels: a larger micro-batch, or CUDA graphs{evidence.how('cuda_graphs')}."
    return Finding(
        kind="idle_gpu",
        message="The GPU often has nothing to run, so the host sets the pace.",
        lost_s=idle_s,
        evidence=[f"No kernel runs for {format_percent(idle_s / (evidence.step_s or 1))} of the time.", *gaps],
        remedy=f"{remedy} The profiler itself slows the host, so compare with a step that it did not record.",
    )


def _slow_optimizer(evidence: Evidence) -> Iterator[Finding]:
    """Its timer less that of its all-gather, on the quickest rank: the others' may hold waiting."""
    times_s = {timer.name: timer.min_s or timer.max_s for timer in timer_times(evidence.run)}
    whole_s = next((times_s[name] for name in ("optimizer", "step", "optimizer_step") if name in times_s), 0.0)
    gather_s = sum(times_s.get(name, 0.0) for name in ("optimizer_allgather", "params-all-gather"))
    own_s = max(whole_s - gather_s, times_s.get("optimizer_step", 0.0))
    if evidence.step_s and own_s >= LARGE * evidence.step_s:
        yield Finding(
            kind="slow_optimizer",
            message="The optimizer takes a large part of the step.",
            lost_s=min(own_s, evidence.step_s),
            evidence=[f"Its timer gives {format_seconds(own_s)} without its all-gather."],
            remedy=f"If it runs on the CPU, move it to the GPU{evidence.how('offload')} or give each rank more cores. "
            "Otherwise use a fused optimizer, or accumulate over more micro-batches.",
        )


def _timed_transfer_s(evidence: Evidence) -> float:
    return sum(timer.min_s or timer.max_s for timer in timer_times(evidence.run) if timer.kind == TimerKind.COMM)


def _by_timers(evidence: Evidence, lost_s: float) -> Finding:
    top = next(timer for timer in timer_times(evidence.run) if timer.kind == TimerKind.COMM)
    return Finding(
        kind="exposed_communication",
        message="By the framework's timers, much of the step is spent in collectives.",
        lost_s=lost_s,
        evidence=[f"The longest is {top.name}, with {format_seconds(top.max_s)}. A timer includes waiting for others."],
        remedy=_remedy(evidence, Role.DP),
    )


def _remedy(evidence: Evidence, group: str) -> str:
    if group == Role.TP:
        return f"Lower tp, or overlap its traffic with the matmuls{evidence.how('overlap_tp')}."
    if group == Role.EP:
        return f"Keep expert groups within a node, or overlap their all-to-alls{evidence.how('overlap_ep')}."
    overlap = "" if evidence.run.facts.overlap_dp else f"Overlap it with compute{evidence.how('overlap_dp')}. "
    return (
        f"{overlap}Do more work for each call, with a larger micro-batch or more accumulation, or speed up the network."
    )


def _exposed_communication(evidence: Evidence, breakdown: Breakdown) -> Finding:
    if breakdown.basis == Basis.TIMERS:
        return _by_timers(evidence, breakdown.parts.transfer_s or 0)
    top = max(breakdown.collectives, key=lambda call: call.transfer_s)
    message, remedy = "Much of the communication runs with no compute beside it.", _remedy(evidence, top.group)
    if breakdown.basis == Basis.MODELLED:
        message = f"{evidence.by_the_models}, much of the communication runs with no compute beside it."
    elif breakdown.may_hide_waiting:
        message = "Much of the step is spent in collectives, either transferring or waiting for other ranks."
        remedy = f"Profile every rank to tell transfer from waiting. If it is transfer: {remedy[0].lower()}{remedy[1:]}"
    call = f"{plain_group(top.group)} {call_text(plain_kernel(top.op), top.size_bytes)}"
    return Finding(
        kind="exposed_communication",
        message=message,
        lost_s=breakdown.parts.transfer_s,
        evidence=[f"The {call}, {times_a_step(top.calls_per_step)}, accounts for {format_seconds(top.transfer_s)}."],
        remedy=remedy,
    )
