"""Stand-ins for recorded facts on which a what-if depends only weakly, chosen to agree with the measured step."""

import dataclasses
import math

import msgspec

from commtrace.hardware.catalog import Catalog, Gpu
from commtrace.replay.builders.contract import Setup, missing_facts_error
from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.compute.constants import Constants
from commtrace.replay.compute.rates import is_measured
from commtrace.replay.engine import run
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, Origin
from commtrace.training.build import job_of, missing_for_job
from commtrace.training.mesh import mesh_of

# Of time that is taken for compute without knowing the tokens, the share that may be the host's after all.
GUESSED_WORK_UNCERTAINTY = 0.3
_USUAL_SEQ = 2048
_USUAL_MISS, _SLOWEST_GBPS = 1.1, 0.01


def facts_needed(facts: Facts, to_change_gpu: bool = False) -> list[str]:
    """A step time can stand in for the amount of work or for the GPU, but not for both."""
    missing = missing_for_job(facts)
    work = [name for name in missing if name in ("seq", "global_batch")]
    needed = [name for name in missing if name not in (*work, "layers", "hidden")]
    needed += ["params"] if {"layers", "hidden"} & set(missing) else []
    needed += facts.lacks("gpu") if to_change_gpu or work or not facts.step_s else []
    return needed + ([] if facts.step_s else work)


def with_stand_ins(recorded: Setup, catalog: Catalog, constants: Constants) -> tuple[Setup, list[str]]:
    """The completed setup, and a sentence for each choice."""
    missing, no_gpu = missing_for_job(recorded.facts), recorded.cluster.gpu is None
    if needed := facts_needed(recorded.facts):
        raise missing_facts_error("a replay", needed)
    facts = recorded.facts
    if facts.architecture == "other" and (facts.ep or 1) > 1 and facts.origins["params"] == Origin.DERIVED:
        raise InputError(  # A dense model of as many parameters would do many times the work.
            "these facts do not describe this model's experts; correct its shape with --assume, or if an earlier "
            "release saved this trace, parse the logs again"
        )
    if no_gpu:
        recorded = _with_gpu(recorded, catalog, constants)
        assert recorded.cluster.gpu
        name = recorded.cluster.gpu.name
        return recorded, [f"The GPU is not known; {name} stands in, as the slowest that could run the measured step."]
    if missing:
        recorded = _with_work(recorded, constants)
        return recorded, [f"{' and '.join(missing)} not known; the work per step is what fills the measured step."]
    return _with_sockets_rate(recorded, catalog, constants) or recorded, []


def _step_s(setup: Setup, constants: Constants) -> float:
    return run(Step.of(job_of(setup.facts), setup.cluster, constants).workload(Scaling())).step_s


def _is_usual(gpu: Gpu) -> bool:
    return (is_measured(gpu) or gpu.generation == "volta") and gpu.scale_up != "pcie" and not gpu.is_amd


def _with_sockets_rate(recorded: Setup, catalog: Catalog, constants: Constants) -> Setup | None:
    """Sockets run at anything from 1 to 100 Gb/s, so a step that is far too long tells their rate and is no stall."""
    from scipy.optimize import brentq

    facts, usual_gbps = recorded.facts, recorded.cluster.node_gbps

    def at(log_gbps: float) -> Setup:
        return Setup.of(facts.learn(Origin.DERIVED, node_gbps=float(f"{math.exp(log_gbps):.3g}")), catalog)

    def lateness_s(log_gbps: float) -> float:
        return _USUAL_MISS * _step_s(at(log_gbps), constants) - (facts.step_s or 0)

    ends = math.log(_SLOWEST_GBPS), math.log(usual_gbps)
    if facts.fabric != "ethernet" or facts.node_gbps or not recorded.spans_nodes:
        return None
    return at(brentq(lateness_s, *ends, xtol=0.01)) if lateness_s(ends[1]) < 0 < lateness_s(ends[0]) else None


def _with_gpu(recorded: Setup, catalog: Catalog, constants: Constants) -> Setup:
    measured_s = recorded.facts.step_s or 0
    gpus = [gpu for gpu in catalog.gpus.values() if _is_usual(gpu)]
    setups = [dataclasses.replace(recorded, cluster=msgspec.structs.replace(recorded.cluster, gpu=gpu)) for gpu in gpus]
    timed = [(_step_s(setup, constants), setup) for setup in setups]
    # A GPU that misses by less than the models usually do still counts as fast enough.
    return min(timed, key=lambda pair: (pair[0] > _USUAL_MISS * measured_s, abs(pair[0] - measured_s)))[1]


def _with_work(recorded: Setup, constants: Constants) -> Setup:
    facts, measured_s = recorded.facts, recorded.facts.step_s or 0
    name, unit = ("seq", 64) if facts.global_batch else ("global_batch", mesh_of(facts).dp * (facts.micro_batch or 1))
    facts, units = facts.fill(Origin.ASSUMED, seq=_USUAL_SEQ), 16
    for _ in range(4):
        setup = dataclasses.replace(recorded, facts=facts.learn(Origin.ASSUMED, **{name: units * unit}))
        units = min(4096, max(1, round(units * measured_s / _step_s(setup, constants))))
    return setup
