"""The values that a dimension takes when the user leaves it to the planner."""

import math
from collections.abc import Iterable
from typing import Any

from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import SCHEDULER
from commtrace.replay.builders.contract import missing_facts_error
from commtrace.replay.compute.rates import is_measured
from commtrace.replay.schedulers import SCHEDULER_NAMES
from commtrace.runtime.errors import UsageError
from commtrace.training.frameworks import framework_named, framework_of
from commtrace.training.job import Job
from commtrace.training.names import choices_of
from commtrace.training.totals import params_of

# As a value of `recompute` or `recompute_layers`: as little as fits in memory. More would only be slower.
LEAST = "least"

EVERY_REPLICA = 2**20  # As a value of `shard_size`.
# Where each of the settings that a framework `varies` changes anything.
APPLIES = {
    "token_dispatcher": "ep>1",
    "overlap_ep": "ep>1",
    "pipeline_schedule": "pp>1",
    "shard_size": "zero=3 dp>64",
    "hpz": "zero=3 dp>8",
}

_MIN_CONTEXT_TOKENS = 4096  # With fewer per rank, attention is too short to hide the ring.
# Matmuls are at their best well before this. Experts hold each token several times over, and get half.
_MAX_MICRO_BATCH_TOKENS = 32_768
_USUAL_MOST_STAGES = 16  # Llama 3 405B ran on 16.
_PARAMS_PER_STAGE = 16e9  # What eight 40 GB GPUs hold with their optimizer state; larger models get more stages.
_FIXED = {
    "node_gbps": [100.0 * 2**power for power in range(6)],
    "bucket_bytes": [2**power for power in range(24, 31)],
    "oversubscription": [1.0, 2.0, 4.0],
    "etp": [1],
    "recompute": [LEAST],
    "recompute_layers": [LEAST],
}


def default_dimensions(recorded: Recorded) -> list[str]:
    """What the grid varies unasked: whatever the input can answer and the framework can switch."""
    names = ["gpu", "gpus"] if recorded.facts.global_batch else ["gpu"]
    if not recorded.job:
        return names
    splits = {
        *framework_named(recorded.facts.framework).splits,
        *(name for name in ("vpp", "cp") if recorded.values[name] > 1),
    }
    names += ["micro_batch", "zero", "recompute", *(name for name in ("tp", "pp", "vpp", "cp") if name in splits)]
    has_experts, varies = recorded.values.get("experts", 1) > 1, framework_of(recorded.facts).varies
    names += [name for name in varies if has_experts or APPLIES[name] != "ep>1"]
    # Experts are small, so where nothing speaks for splitting them, they are not.
    names += (
        ["ep", *(["etp"] if "token_dispatcher" in varies and recorded.values["tp"] == 1 else [])] if has_experts else []
    )
    return names + (["precision"] if not recorded.is_real and recorded.facts.precision is None else [])


def automatic_values(name: str, recorded: Recorded) -> list[Any]:
    """Of any dimension but the GPU count, which depends on the question."""
    if name == "gpu":
        return _gpus(recorded)
    if name == "fabric":
        return list(recorded.catalog.fabrics)
    if name == SCHEDULER:
        return list(SCHEDULER_NAMES)
    if name == "zero":
        stage = recorded.values.get("zero") or 0
        framework = framework_named(recorded.facts.framework)
        stages = framework.zero_stages or [stage or framework.defaults["zero"] or 1]
        return sorted({*stages, *([stage] if stage else [])})
    if name in (varies := framework_of(recorded.facts).varies):
        own = [recorded.values[name]] if name in recorded.values else []
        return list(
            dict.fromkeys([*(EVERY_REPLICA if name == "shard_size" and not v else v for v in varies[name]), *own])
        )
    if name == "precision" and not recorded.is_real:
        return ["bf16", "fp8"]
    if name == "global_batch" and (batch := recorded.facts.global_batch):
        return _doublings(batch, batch / 4, batch * 8)
    if values := _FIXED.get(name) or choices_of(name):
        return list(values)
    if name not in ("tp", "pp", "vpp", "cp", "ep", "micro_batch", "global_batch"):
        raise UsageError(f"{name} has no automatic values; give a list or a range, as in {name}=1,2,4")
    if not recorded.job:
        lacking = recorded.facts.lacks("layers", "hidden", "seq", "global_batch")
        raise missing_facts_error(f"choosing {name}", lacking)
    return sorted({*_sizes(name, recorded.job, recorded.values.get("experts", 1)), recorded.values[name]})


def gpu_counts(recorded: Recorded, low: float, high: float) -> list[int]:
    """Doublings of the recorded count, in whole nodes. Below its last whole half, doublings of one node."""
    gpus, node = recorded.values["gpus"], recorded.node_gpus(recorded.gpu.name, {})
    counts = [count for count in _doublings(gpus, low, high) if count % node == 0 or count == gpus]
    if gpus % node:  # A part of a node costs as much as all of it.
        counts += _doublings(node, node, max(node, high))
    counts += [count for count in _doublings(node, max(low, node), high) if count < min(counts, default=math.inf)]
    return sorted(set(counts))


def balanced_layout(gpus: int) -> dict[str, int]:
    """tp, pp and what is left for dp, each near the cube root: a start for a run that has no layout yet."""
    dp = max(size for size in _divisors(gpus) if size <= round(gpus ** (1 / 3)))
    tp = max(size for size in _divisors(gpus // dp) if size <= round(math.sqrt(gpus // dp)))
    return {"tp": tp, "pp": gpus // dp // tp}


def _gpus(recorded: Recorded) -> list[str]:
    """The recorded type, and those with a price, a switched node and measurements behind their model."""
    catalog = recorded.catalog
    if recorded.on_offer.known():
        return [recorded.offered_gpu]
    return [
        name
        for name, gpu in catalog.gpus.items()
        if gpu == recorded.gpu or (name in catalog.prices and gpu.scale_up == "switch" and is_measured(gpu))
    ]


def _sizes(name: str, job: Job, experts: int) -> Iterable[int]:
    layers, seq = len(job.model.layers), job.recipe.seq
    match name:
        case "tp":
            return (1, 2, 4, 8)
        case "pp":
            most = max(_USUAL_MOST_STAGES, job.mesh.pp, params_of(job.model).total / _PARAMS_PER_STAGE)
            return [size for size in (*_divisors(layers), *_doublings(1, 1, layers / 2)) if size <= most]
        case "vpp":  # Five chunks leave a fifth of the bubble, at five times the sends.
            return (1, 2, 3, 4, 5)
        case "cp":
            return _doublings(1, 1, max(1, seq / _MIN_CONTEXT_TOKENS))
        case "ep":
            return _divisors(experts)
        case _:
            tokens = _MAX_MICRO_BATCH_TOKENS / (2 if experts > 1 else 1)
            return _doublings(1, 1, max(2 * job.recipe.sequences, tokens / seq))


def _divisors(number: int) -> list[int]:
    return [size for size in range(1, number + 1) if number % size == 0]


def _doublings(start: int, low: float, high: float) -> list[int]:
    """The whole numbers `start` x 2^k from `low` to `high`."""
    values = (start * 2.0**power for power in range(-24, 25))
    return [int(value) for value in values if low <= value <= high and value.is_integer()]
