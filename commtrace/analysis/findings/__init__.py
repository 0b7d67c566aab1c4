"""What is wrong, one small module per family. Each has `find(evidence)`, which yields what it finds."""

from commtrace.analysis.findings import (
    exposed,
    flagged,
    hang,
    links,
    pace,
    parallelism,
    settings,
    straggler,
    tiny,
    transport,
)
from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.findings.gains import with_gains
from commtrace.analysis.results import Finding

__all__ = ["Evidence", "findings_of"]

_FAMILIES = (hang, flagged, transport, straggler, links, parallelism, tiny, pace, settings, exposed)
# Faults that outweigh any loss that can be priced.
_FIRST = ("hang", "crash", "wrong_results", "separate_jobs", "socket_fallback", "unsupported_precision")


def findings_of(evidence: Evidence) -> list[Finding]:
    found = [with_gains(finding, evidence) for family in _FAMILIES for finding in family.find(evidence)]
    return sorted(found, key=lambda finding: (_place(finding.kind), -(finding.lost_s or 0)))


def _place(kind: str) -> int:
    return _FIRST.index(kind) if kind in _FIRST else len(_FIRST)
