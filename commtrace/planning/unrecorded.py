"""A job that has not been run yet: the defaults that stand in for a recording. All are judgements."""

import math

from commtrace.planning.question import Question
from commtrace.planning.recorded import Recorded
from commtrace.trace.facts import USUAL_NODE_GPUS, Facts, Origin, describe
from commtrace.trace.model import Trace
from commtrace.trace.steps import step_stats
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.model import model_of
from commtrace.training.totals import params_of

USUAL_DEADLINE_S = 90 * 86400.0
_FRAMEWORK, _GPU, _SEQ = "megatron-core", "h100-sxm", 4096
_WELL_TUNED = {"zero": 1, "overlap_dp": True, "overlap_gather": True, "overlap_tp": True}
# Tokens in a step: Llama 3 began with 4M and ended with 16M.
_BATCH_TOKENS, _LARGE_BATCH_TOKENS, _LARGE_PARAMS = 2**22, 2**24, 100e9
# What a GPU of 80 GB holds with room for activations, and what it computes.
_PARAMS_PER_GPU, _FLOPS_PER_S = 1.5e9, 4e14
_OF_A_RECORDING = ("The input has no step", "Defaults for what the input")


def is_unrecorded(trace: Trace) -> bool:
    if not (shape_known(trace.facts) and trace.facts.lacks("gpu", "gpus")):
        return False
    return not (step_stats(trace).median_s or trace.events["duration_ns"].count())


def with_stand_in_run(facts: Facts) -> Facts:
    """On as many GPUs as hold the model, if the batch divides so far."""
    params = params_of(model_of(with_defaults(facts))).total
    facts = facts.fill(
        Origin.ASSUMED, **({} if facts.framework else _WELL_TUNED), framework=_FRAMEWORK, seq=_SEQ, gpu=_GPU
    )
    tokens = _LARGE_BATCH_TOKENS if params > _LARGE_PARAMS else _BATCH_TOKENS
    facts = facts.fill(Origin.ASSUMED, global_batch=max(1, tokens // (facts.seq or _SEQ)))
    gpus = max(USUAL_NODE_GPUS, 2 ** math.ceil(math.log2(params / _PARAMS_PER_GPU)))
    split = (facts.tp or 1) * (facts.cp or 1) * (facts.pp or 1)
    replicas = math.gcd(max(gpus // split, facts.ep or 1), (facts.global_batch or 1) // (facts.micro_batch or 1))
    return facts.fill(Origin.ASSUMED, gpus=split * (facts.dp or replicas))


def defaults_used(stated: Facts) -> list[str]:
    filled = with_stand_in_run(stated)
    names = stated.lacks("framework", "seq", "global_batch", *(name for name in _WELL_TUNED if not stated.framework))
    used = describe({name: getattr(filled, name) for name in names})
    return [f"Nothing was recorded, so these are defaults; change them with --assume: {used}."] if names else []


def without_recording(assumptions: list[str]) -> list[str]:
    """A replay's own, less those about the run that stands in."""
    return [line.replace("recorded cluster", "cluster") for line in assumptions if not line.startswith(_OF_A_RECORDING)]


def gpus_for(question: Question, recorded: Recorded) -> float:
    """About as many as end the work in time."""
    assert recorded.job
    tokens = question.tokens or (question.steps or 0) * recorded.values["global_batch"] * recorded.values["seq"]
    flops = 6 * params_of(recorded.job.model).active * tokens
    return float(max(recorded.values["gpus"], flops / _FLOPS_PER_S / (question.deadline or USUAL_DEADLINE_S)))
