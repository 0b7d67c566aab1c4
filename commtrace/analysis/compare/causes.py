"""To what a change in the step is due."""

import math
from collections import defaultdict

from commtrace.analysis.compare.results import CallChange, Cause
from commtrace.analysis.results import Breakdown, CallTime

_ROUNDING = 1e-6
_Pair = tuple[CallTime | None, CallTime | None]


def causes_of(a: Breakdown, b: Breakdown, change_s: float | None, noise_s: float | None) -> list[Cause]:
    """`change_s` is that of the median step. Breakdowns are of the mean, and the difference is put down to outliers."""
    then, now = a.parts.known(), b.parts.known()
    changes_s = {name: now.get(name, 0) - then.get(name, 0) for name in then | now}
    split_s: dict[str, float] = defaultdict(float)
    for pair in _paired(a, b).values():
        for name, time_s in _split(*pair).items():
            split_s[name] += time_s
    changes_s["communication"] = changes_s.pop("transfer", 0) - sum(split_s.values())
    changes_s["outliers"] = 0 if change_s is None else change_s - (b.step_s - a.step_s)
    causes = [
        Cause(name, time_s, None if noise_s is None else abs(time_s) > noise_s)
        for name, time_s in (changes_s | split_s).items()
        if abs(time_s) > _ROUNDING * a.step_s
    ]
    return sorted(causes, key=lambda cause: -abs(cause.change_s))


def _paired(a: Breakdown, b: Breakdown) -> dict[tuple[str, str], _Pair]:
    then, now = ({(call.group, call.op): call for call in side.collectives} for side in (a, b))
    return {key: (then.get(key), now.get(key)) for key in then | now}


def _whole_s(call: CallTime) -> float:
    return call.transfer_s + (call.hidden_s or 0)


def _split(a: CallTime | None, b: CallTime | None) -> dict[str, float]:
    """Exposed time is count x size x time per byte x the share exposed. Each factor gets its part of the change.

    This is the logarithmic mean Divisia index (Ang, Energy Policy 33, 2005), which leaves no remainder.
    """
    if a is None or b is None:
        return {"count": (b.transfer_s if b else 0) - (a.transfer_s if a else 0)}
    change_s = b.transfer_s - a.transfer_s
    if not (a.transfer_s and b.transfer_s and a.calls_per_step and b.calls_per_step):
        return {"overlap": change_s}
    exposed, whole = math.log(b.transfer_s / a.transfer_s), math.log(_whole_s(b) / _whole_s(a))
    count = math.log(b.calls_per_step / a.calls_per_step)
    size = math.log(b.size_bytes / a.size_bytes) if a.size_bytes and b.size_bytes else 0.0
    weight_s = change_s / exposed if abs(exposed) > _ROUNDING else a.transfer_s
    factors = {"count": count, "size": size, "bandwidth": whole - count - size, "overlap": exposed - whole}
    return {name: weight_s * factor for name, factor in factors.items()}


def call_changes(a: Breakdown, b: Breakdown) -> list[CallChange]:
    def algbw(call: CallTime | None) -> float | None:
        return (
            call.size_bytes * call.calls_per_step / _whole_s(call)
            if call and call.size_bytes and _whole_s(call)
            else None
        )

    def exposed_s(call: CallTime | None) -> float | None:
        return call.transfer_s + (call.waiting_s or 0) if call else None

    changes = [
        CallChange(
            group=group,
            op=op,
            calls_per_step=(then.calls_per_step if then else 0, now.calls_per_step if now else 0),
            size_bytes=(then.size_bytes if then else None, now.size_bytes if now else None),
            algbw_bytes_per_s=(algbw(then), algbw(now)),
            exposed_s=(exposed_s(then), exposed_s(now)),
        )
        for (group, op), (then, now) in _paired(a, b).items()
    ]
    return sorted(changes, key=lambda change: -abs((change.exposed_s[1] or 0) - (change.exposed_s[0] or 0)))
