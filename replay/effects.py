"""To what a change in the step is due: the what-if's facts are applied kind after kind."""

import contextlib
from collections.abc import Callable, Iterator

import msgspec

from commtrace.replay.builders.contract import Setup
from commtrace.runtime.errors import CommtraceError
from commtrace.trace.facts import HARDWARE_FACTS, MODEL_FACTS, Facts, Origin

_NETWORK = tuple(name for name in HARDWARE_FACTS if name not in ("gpu", "gpus", "backend"))
_KINDS = {
    **dict.fromkeys(("gpu", "backend"), "gpu"),
    **dict.fromkeys(_NETWORK, "network"),
    "precision": "precision",
    **dict.fromkeys(("gpus", "dp", "global_batch"), "scale"),
    **dict.fromkeys((*MODEL_FACTS, "seq"), "model"),
}
_LAYOUT = "layout"
_ORDER = ("gpu", "network", "precision", _LAYOUT, "scale", "model")


class Effect(msgspec.Struct, frozen=True):
    change: str
    saved_s: float  # After those before it.


def network_changes(recorded: Setup, target: Setup) -> list[str]:
    """What matters of the node and the network and is not as recorded, whether it was asked for or came with a GPU."""
    between_nodes = recorded.spans_nodes or target.spans_nodes
    names = _NETWORK if between_nodes else (("scale_up",) if (target.facts.gpus or 1) > 1 else ())
    then, now = recorded.cluster.facts(), target.cluster.facts()
    return [name for name in names if name in then and then[name] != now[name]]


def effects_of(
    recorded: Setup, what_if: Facts, changed: list[str], step_of: Callable[[Facts], float]
) -> Iterator[tuple[str, float | None]]:
    """Each kind of change with the step after it, which is None for the last. One that cannot be made yet waits."""
    pending = [kind for kind in _ORDER if any(_KINDS.get(name, _LAYOUT) == kind for name in changed)]
    asked, done = what_if.known(), list[str]()
    while len(pending) > 1:
        for kind in pending:
            values = {name: value for name, value in asked.items() if _KINDS.get(name, _LAYOUT) in (*done, kind)}
            if "network" in pending and kind != "network":
                values |= {name: value for name, value in recorded.cluster.facts().items() if name in _NETWORK}
            with contextlib.suppress(CommtraceError):
                yield kind, step_of(Facts().learn(Origin.ASSUMED, **values))
                break
        else:  # As a layout that only the new GPU count divides.
            yield _LAYOUT if _LAYOUT in pending else pending[-1], None
            return
        pending.remove(kind)
        done.append(kind)
    yield from ((kind, None) for kind in pending)
