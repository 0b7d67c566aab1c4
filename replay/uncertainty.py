"""How far a prediction may be off: independent errors, in log step time, added in quadrature.

The errors of the three kinds of change that have measurements are fitted. The others are judgements, stated here.
"""

import math
from collections.abc import Collection, Sequence

from commtrace.hardware.catalog import Gpu
from commtrace.replay.builders.contract import Setup
from commtrace.replay.collectives.caveats import caveats_of
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.roofline import is_measured
from commtrace.trace.facts import MODEL_FACTS, Facts, Kind, Origin, facts_of_kind
from commtrace.trace.operations import Op
from commtrace.training.defaults import shape_known

_RERUN = 0.01  # The same job differs by this much from one day to the next.
_UNANCHORED = 0.25
_LONGEST_MEASURED_LEAP = 3.2  # In peak FLOP/s: from the A100 to the H100.
_UNMEASURED_GPU = 0.2
_UNKNOWN_SHAPE = 0.05
_PER_DEFAULT = 0.015
_NEW_MODEL = 0.12
_EXPERTS = 0.1  # No run with experts is among those that the constants were fitted to.
# Of the exposed communication that a what-if adds or removes; twice that on links unstated or unmeasured.
_COLLECTIVE_MODEL = 0.2

# A run that the models miss by more than their usual tenth differs in some way that a what-if may not keep.
_USUAL_MISS, _POOR_FIT, _POOREST_FIT = 0.1, 0.3, 0.12

_SIZES = (*facts_of_kind(Kind.SPLIT), "micro_batch")
_SWITCHES = frozenset(facts_of_kind(Kind.SETTING, Kind.LAYER_SETTING))


def _doublings(recorded: Setup, target: Setup, name: str) -> float:
    def size(facts: Facts) -> float:
        """Experts are split as tp says unless they have a size of their own, and only that counts for them."""
        return (facts.etp or facts.tp or 1) / (facts.tp or 1) if name == "etp" else getattr(facts, name) or 1

    return abs(math.log2(size(target.facts) / size(recorded.facts)))


def _leap(gpus: Sequence[Gpu]) -> float:
    """How much further apart the GPUs are than those of any measured pair."""
    peaks = [gpu.bf16_tflops for gpu in gpus] or [1.0]
    return math.sqrt(max(1.0, math.log(max(peaks) / min(peaks), _LONGEST_MEASURED_LEAP)))


def _links_uncertain(recorded: Setup, target: Setup) -> bool:
    unstated = recorded.facts.origins.get("node_gbps", Origin.DERIVED) == Origin.DERIVED
    if unstated and (recorded.facts.gpus or 1) > recorded.cluster.domain_gpus:
        return True
    return bool(caveats_of(target.cluster, Op.ALL_REDUCE, target.world))


def errors_of(
    recorded: Setup, target: Setup, changed: Collection[str], comm_shift: float, constants: Constants
) -> dict[str, float]:
    """Each source of error by name. `comm_shift` is the change in exposed communication's share of the step."""
    facts, spread = recorded.facts, constants.spread
    errors = {"no measured step": _UNANCHORED * (facts.step_s is None)}
    if changed or facts.step_s is None:
        errors["experts"] = _EXPERTS * ((target.facts.experts or 1) > 1)
    if changed:
        gpus = [gpu for gpu in (recorded.cluster.gpu, target.cluster.gpu, *target.stage_gpus) if gpu]
        distance = sum(_doublings(recorded, target, name) for name in _SIZES) + len(_SWITCHES.intersection(changed))
        new_kernels = "gpu" in changed or "precision" in changed
        unmeasured = new_kernels and not all(is_measured(gpu, constants) for gpu in gpus)
        errors |= {
            "run-to-run noise": _RERUN,
            "a new GPU or precision": spread.gpu * new_kernels * _leap(gpus),
            "a GPU without measurements": _UNMEASURED_GPU * unmeasured,
            "an unknown model shape": _UNKNOWN_SHAPE * new_kernels * (not shape_known(facts)),
            "a new layout": spread.layout * distance**0.25,
            "a new GPU count": spread.scale * math.sqrt(_doublings(recorded, target, "gpus")),
            "a new model": _NEW_MODEL * any(name in changed for name in (*MODEL_FACTS, "seq")),
            "the collective model": _COLLECTIVE_MODEL * abs(comm_shift) * (1 + _links_uncertain(recorded, target)),
            "defaults": _PER_DEFAULT * math.sqrt(len(facts.lacks("gpu", "zero", "vocab", "recompute", "precision"))),
        }
    return {name: error for name, error in errors.items() if error}


def poor_fit(unfitted_step_s: float | None, baseline_step_s: float, measured_step_s: float | None) -> dict[str, float]:
    if measured_step_s and baseline_step_s > (1 + _USUAL_MISS) * measured_step_s:
        return {"no fit": _UNANCHORED}
    miss = abs(math.log(unfitted_step_s / measured_step_s)) if unfitted_step_s and measured_step_s else 0.0
    return {"a poor fit": min(_POOREST_FIT, _POOR_FIT * (miss - _USUAL_MISS))} if miss > _USUAL_MISS else {}


def half_width(errors: dict[str, float]) -> float:
    return math.hypot(*errors.values())
