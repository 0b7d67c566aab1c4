"""How far a prediction may be off: independent errors, in log step time, added in quadrature on each side.

A kind of change that has measurements has a fitted spread. The others are judgements, stated here.
"""

import math
from collections.abc import Collection, Mapping

from commtrace.hardware.catalog import Gpu
from commtrace.replay.builders.contract import Setup
from commtrace.replay.collectives.caveats import caveats_of
from commtrace.replay.compute.constants import Constants, Spread
from commtrace.replay.compute.rates import is_measured, relative_of
from commtrace.trace.facts import MODEL_FACTS, Facts, Kind, Origin, facts_of_kind
from commtrace.trace.operations import Op
from commtrace.training.defaults import shape_known

NEW_GPU, VENDOR, EXPERTS, PRECISION = "a new GPU", "another vendor", "experts on new kernels", "a new precision"
LAYOUT, SCHEDULE, SCALE, UNANCHORED = "a new layout", "a new schedule", "a new GPU count", "no measured step"
FITTED = (NEW_GPU, VENDOR, EXPERTS, PRECISION, LAYOUT, SCHEDULE, SCALE, UNANCHORED)

_RERUN = 0.01  # The same job differs by this much from one day to the next.
_BORROWED_GPU = 0.12  # For twice the power or peak of the GPU that it borrows from, or another generation.
_UNKNOWN_SHAPE = 0.05
_PER_DEFAULT = 0.01
_NEW_MODEL = 0.12
# Of the exposed communication that a what-if adds or removes; twice that on links unstated or unmeasured.
_COLLECTIVE_MODEL = 0.2
_NEW_NETWORK, _SITE_MODEL = 0.03, 0.3  # Where nothing was measured: of the step, and of what is newly exposed.
# A run that the models miss by more than they usually do differs in some way that a what-if may not keep.
_USUAL_MISS, _POOR_FIT, _POOREST_FIT, _NO_FIT = 0.15, 0.2, 0.1, 0.25

_SIZES = (*(name for name in facts_of_kind(Kind.SPLIT) if name != "vpp"), "micro_batch")
_SCHEDULES = frozenset(("vpp", "pipeline_schedule", "chunk_layers"))
_SWITCHES = frozenset(facts_of_kind(Kind.SETTING, Kind.LAYER_SETTING)) - _SCHEDULES


def _doublings(recorded: Setup, target: Setup, name: str) -> float:
    def size(facts: Facts) -> float:
        """Experts are split as tp says unless they have a size of their own, and only that counts for them."""
        return (facts.etp or facts.tp or 1) / (facts.tp or 1) if name == "etp" else getattr(facts, name) or 1

    return abs(math.log2(size(target.facts) / size(recorded.facts)))


def _leap(one: Gpu, other: Gpu) -> float:
    """About 1 from one generation to the next."""
    names = ("bf16_tflops", "memory_tb_per_s", "limit_w")
    pairs = [(getattr(one, name), getattr(other, name)) for name in names]
    return math.sqrt(sum(abs(math.log2(a / b)) for a, b in pairs if a and b) / 3)


def _borrowed(gpu: Gpu) -> float:
    relative = relative_of(gpu)
    return (
        0.0
        if is_measured(gpu)
        else _BORROWED_GPU * (_leap(gpu, relative) + (relative.generation != gpu.generation) / 2)
    )


def _links_uncertain(recorded: Setup, target: Setup) -> bool:
    unstated = recorded.facts.origins.get("node_gbps", Origin.DERIVED) == Origin.DERIVED
    return (unstated and recorded.spans_nodes) or bool(caveats_of(target.cluster, Op.ALL_REDUCE, target.world))


def amounts_of(
    recorded: Setup, target: Setup, changed: Collection[str], comm_shares: tuple[float, float]
) -> dict[str, float]:
    """Each source of error by name: how many of its spread a fitted one has, and any other's own size.

    `comm_shares` are exposed communication's shares of the step, as recorded and on the target.
    """
    comm_share, comm_shift = comm_shares[1], comm_shares[1] - comm_shares[0]
    facts, has_experts, then = recorded.facts, (target.facts.experts or 1) > 1, recorded.cluster.gpu
    gpus = [gpu for gpu in (then, target.cluster.gpu, *target.stage_gpus) if gpu]
    if facts.step_s is None:  # Nothing is carried over, so no change adds to the models' own error.
        own = [_borrowed(gpu) for gpu in gpus[bool(then and target.cluster.gpu) :]]
        amounts = {UNANCHORED: 1.0 + has_experts, "a GPU without measurements": max(own, default=0.0)}
    elif changed:
        leap = max((_leap(then, gpu) for gpu in gpus), default=0.0) if then else 0.0
        distance = sum(_doublings(recorded, target, name) for name in _SIZES) + len(_SWITCHES.intersection(changed))
        new_kernels = "gpu" in changed or "precision" in changed
        amounts = {
            "run-to-run noise": _RERUN,
            NEW_GPU: leap,
            VENDOR: not target.same_vendor(recorded),
            PRECISION: "precision" in changed,
            EXPERTS: has_experts * new_kernels * max(leap, 0.5),
            "a GPU without measurements": max(map(_borrowed, gpus), default=0.0) * ("gpu" in changed),
            "an unknown model shape": _UNKNOWN_SHAPE * new_kernels * (not shape_known(facts)),
            LAYOUT: distance**0.25,
            SCHEDULE: not _SCHEDULES.isdisjoint(changed),
            SCALE: math.sqrt(_doublings(recorded, target, "gpus")),
            "a new model": _NEW_MODEL * (any(name in changed for name in MODEL_FACTS) or ("seq" in changed) / 2),
            "the collective model": _COLLECTIVE_MODEL * abs(comm_shift) * (1 + _links_uncertain(recorded, target)),
            "defaults": _PER_DEFAULT * math.sqrt(len(facts.lacks("gpu", "zero", "vocab", "recompute", "precision"))),
        }
    else:
        amounts = {}
    unanchored = facts.step_s is None
    if unanchored and target.spans_nodes and caveats_of(target.cluster, Op.ALL_REDUCE, target.world):
        amounts["links without measurements"] = _NEW_NETWORK + _COLLECTIVE_MODEL * comm_share
    if target.cluster.sites != recorded.cluster.sites or (unanchored and target.cluster.sites):
        amounts["several sites"] = _NEW_NETWORK + _SITE_MODEL * (comm_share if unanchored else abs(comm_shift))
    if target.cluster.topology != ("clos" if unanchored else recorded.cluster.topology) and target.spans_nodes:
        amounts["another topology"] = _NEW_NETWORK
    return {name: float(amount) for name, amount in amounts.items() if amount}


def poor_fit(unfitted_step_s: float | None, baseline_step_s: float, measured_step_s: float | None) -> dict[str, float]:
    if measured_step_s and baseline_step_s > (1 + _USUAL_MISS) * measured_step_s:
        return {"no fit": _NO_FIT}
    miss = abs(math.log(unfitted_step_s / measured_step_s)) if unfitted_step_s and measured_step_s else 0.0
    return {"a poor fit": min(_POOREST_FIT, _POOR_FIT * (miss - _USUAL_MISS))} if miss > _USUAL_MISS else {}


def spreads_of(amounts: Mapping[str, float], constants: Constants) -> dict[str, Spread]:
    units = {name: constants.spreads.get(name, Spread(1.0, 1.0)) for name in amounts}
    return {name: Spread(unit.shorter * amounts[name], unit.longer * amounts[name]) for name, unit in units.items()}


def combined(spreads: Collection[Spread]) -> Spread:
    return Spread(math.hypot(*(each.shorter for each in spreads)), math.hypot(*(each.longer for each in spreads)))
