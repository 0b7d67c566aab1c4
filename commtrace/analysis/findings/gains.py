"""What a replay predicts for the remedies of a finding."""

import contextlib
from typing import Any

import msgspec

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding, FindingKind, Gain
from commtrace.runtime.errors import CommtraceError
from commtrace.trace.facts import Facts, Origin
from commtrace.training.frameworks import framework_of

_WORTHWHILE = 0.01
# A replay of a timeline costs as much as all the rest of its analysis, and for one rank says little.
_TIMELINE_RANKS = range(2, 17)


def with_gains(finding: Finding, evidence: Evidence) -> Finding:
    run = evidence.run
    if not (run.facts.gpu and evidence.step_s) or (run.has_timeline and run.ranks.height not in _TIMELINE_RANKS):
        return finding
    gains = filter(None, (_gain(what_if, evidence) for what_if in _what_ifs(finding.kind, evidence)))
    return msgspec.structs.replace(finding, gains=sorted(gains, key=lambda gain: -gain.saved_s))


def _what_ifs(kind: FindingKind, evidence: Evidence) -> list[dict[str, Any]]:
    facts, cluster = evidence.run.facts, evidence.run.cluster
    micro_batch, framework = facts.micro_batch or 1, framework_of(facts)
    match kind:
        case "exposed_communication":
            overlaps: list[dict[str, Any]] = [
                {name: True} for name in ("overlap_dp", "overlap_tp", "overlap_ep") if name in framework.tuned
            ]
            return [*overlaps, {"micro_batch": 2 * micro_batch}, {"node_gbps": 2 * cluster.node_gbps}]
        case "large_bubble":
            return ([{"vpp": 2 * (facts.vpp or 1)}] if "vpp" in framework.splits else []) + [
                {"micro_batch": max(1, micro_batch // 2)}
            ]
        case "tp_across_nodes":
            return [{"tp": cluster.domain_gpus, "pp": (facts.pp or 1) * max(1, (facts.tp or 1) // cluster.domain_gpus)}]
        case "socket_fallback" if cluster.gpu:
            return [{"fabric": cluster.gpu.fabric, "node_gbps": cluster.gpu.node_gbps}]
        case "slow_optimizer" if facts.offload not in (None, "none"):
            return [{"offload": "none"}]
        case "unsupported_precision" if cluster.gpu:
            return [{"precision": "bf16" if cluster.gpu.has_bf16 else "fp16"}]
    return []


def _gain(what_if: dict[str, Any], evidence: Evidence) -> Gain | None:
    """None if the input cannot be replayed so, or the change gains little or would not fit in memory."""
    with contextlib.suppress(CommtraceError):
        replayer = evidence.run.replayer
        replay = replayer.replay(Facts().learn(Origin.ASSUMED, **what_if))
        share, memory = 1 - replay.timeline.step_s / replayer.replay().timeline.step_s, replayer.memory_of(replay)
        if share >= _WORTHWHILE and not (memory and memory.fits is False):
            return Gain(what_if, share * (evidence.step_s or 0))
    return None
