"""Large parts of a step in which a GPU does not compute."""

from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Basis, Breakdown, Finding
from commtrace.analysis.wording import call_text, times_a_step
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.trace.operations import Role

_LARGE = 0.25
_REMEDIES = {
    Role.TP.value: "Lower tp, or overlap its traffic with the matmuls (Megatron: --tp-comm-overlap).",
    Role.EP.value: "Keep expert groups within a node, or overlap their all-to-alls with another micro-batch.",
}
_REMEDY = (
    "Overlap it with compute, or do more work per call (a larger micro-batch, gradient accumulation); "
    "`commtrace replay --node-gbps N` prices a faster network."
)


def find(evidence: Evidence) -> Iterator[Finding]:
    breakdown = evidence.accounts.breakdown
    if breakdown is None or breakdown.whole_recording or breakdown.basis == Basis.TIMERS:
        return
    parts, large_s = breakdown.parts, _LARGE * breakdown.step_s
    if (parts.transfer_s or 0) >= large_s:
        yield _exposed_communication(breakdown)
    # On a CPU, compute is the host's own work, and there is no GPU to starve.
    if (parts.idle_s or 0) >= large_s and evidence.run.cluster.backend != "gloo":
        yield Finding(
            kind="idle_gpu",
            message="The GPU often has nothing to run, so the host sets the pace.",
            lost_s=parts.idle_s,
            evidence=[f"No kernel runs in {format_percent((parts.idle_s or 0) / breakdown.step_s)} of the step."],
            remedy="Check the data loader, copies and .item() calls; launch fewer, larger kernels (torch.compile, CUDA "
            "graphs). The profiler itself slows the host, so compare with a step that it did not record.",
        )
    if breakdown.basis == Basis.MODELLED and (parts.unknown_s or 0) >= large_s and evidence.run.stats.median_s:
        yield Finding(
            kind="unexplained_time",
            message="The step is far longer than this model's compute and traffic explain.",
            lost_s=parts.unknown_s,
            evidence=[f"The models account for {format_seconds(breakdown.step_s - (parts.unknown_s or 0))} of it."],
            remedy="Check the assumed GPU and network, and then record a profiler trace of a few steps.",
        )


def _exposed_communication(breakdown: Breakdown) -> Finding:
    top = max(breakdown.collectives, key=lambda call: call.transfer_s)
    message, remedy = "Much of the communication runs with no compute beside it.", _REMEDIES.get(top.group, _REMEDY)
    if breakdown.basis == Basis.MODELLED:
        message = "By the models, much of the communication runs with no compute beside it."
    elif breakdown.may_hide_waiting or breakdown.basis == Basis.LOGGED:
        message = "Much of the step is spent in collectives, either transferring or waiting for other ranks."
        remedy = f"Profile every rank to tell transfer from waiting. If it is transfer: {remedy[0].lower()}{remedy[1:]}"
    return Finding(
        kind="exposed_communication",
        message=message,
        lost_s=breakdown.parts.transfer_s,
        evidence=[
            f"The {top.group} {call_text(top.op, top.size_bytes)}, {times_a_step(top.calls_per_step)}, "
            f"accounts for {format_seconds(top.transfer_s)}."
        ],
        remedy=remedy,
    )
