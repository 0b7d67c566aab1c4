"""From facts to a Job. What cannot exist is refused here, before anything is built, with the facts that disagree."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from commtrace.runtime.errors import InputError
from commtrace.trace.facts import USUAL_NODE_GPUS, Facts
from commtrace.training.adapters.recompute import MODULES
from commtrace.training.defaults import shape_known, with_defaults
from commtrace.training.frameworks import framework_of, kernels_of
from commtrace.training.job import Job
from commtrace.training.mesh import Mesh, Split, mesh_of
from commtrace.training.model import model_of
from commtrace.training.ops import Recipe
from commtrace.training.precision import Precision, precisions
from commtrace.training.schedules import Pipeline, schedules
from commtrace.training.sharding import Sharding

# The deepest published pipelines have 140 chunks.
MAX_CHUNKS = 2048
_INT8_BYTES = 1


def missing_for_job(facts: Facts) -> list[str]:
    """The facts without a sensible default."""
    shape = [] if shape_known(facts) or facts.params else facts.lacks("layers", "hidden") or ["params"]
    return [*shape, *facts.lacks("seq", "global_batch"), *([] if facts.dp else facts.lacks("gpus"))]


def job_of(facts: Facts) -> Job:
    """Raises InputError if the layout does not fit the GPU count, the batch or the model."""
    kernels, framework = kernels_of(facts), framework_of(facts)
    facts = with_defaults(facts)
    mesh, known = mesh_of(facts), facts.known()
    check_batch(known["global_batch"], known["micro_batch"], mesh.dp)
    pipeline = _pipeline(facts, mesh, known["global_batch"] // (known["micro_batch"] * mesh.dp))
    if objection := next(_objections(facts, mesh, pipeline), None):
        raise InputError(objection)
    precision = precisions()[known["precision"]]
    if facts.comms_logger:
        known |= {"overlap_dp": False, "overlap_gather": False}
    # torch.compile is applied to the layers, and leaves the loss and what autograd keeps of a gather as they are.
    rules, known["eager"] = framework.rules, framework.eager & {"loss", "gather"} if facts.compiled else framework.eager
    derived: dict[str, Any] = {
        "model": model_of(facts),
        "mesh": mesh,
        "split": Split(mesh.tp, mesh.cp, mesh.ep, mesh.etp, mesh.tp if facts.sequence_parallel else 1),
        "recipe": Recipe(**_among(Recipe._fields, known | {"precision": precision}), sequences=known["micro_batch"]),
        "pipeline": pipeline,
        "sharding": Sharding(
            **_among(Sharding.__struct_fields__, known) | _stage_3_only(facts) | _value_sizes(facts, precision),
            rules=rules,
            replicas=(mesh.gradient_axis, mesh.expert_gradient_axis),
            keeps_gathered=facts.zero == 3 and mesh.pp > 1 and rules.pipeline_keeps_gathered,
            quantizing_gpus=(facts.gpus_per_node or USUAL_NODE_GPUS) if _quantises_gradients(facts) else None,
        ),
        "kernels": kernels,
        "chunk_layers": deal_layers(
            facts.chunk_layers,
            known["layers"],
            pipeline.chunks,
            facts.mtp_layers or 0,
            _head_layers(facts) * rules.stages_weigh_head,
        ),
        "recompute_modules": tuple((facts.recompute_modules or "core_attn").split("+")),
    }
    return Job(**_among(Job.__struct_fields__, known) | derived)


def _among(names: tuple[str, ...], values: dict[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values}


def check_batch(global_batch: int, micro_batch: int, dp: int) -> None:
    if global_batch % (micro_batch * dp):
        raise InputError(
            f"micro_batch={micro_batch} x dp={dp} does not divide global_batch={global_batch}; "
            f"use a global batch that is a multiple of {micro_batch * dp}"
        )


def _pipeline(facts: Facts, mesh: Mesh, micro_batches: int) -> Pipeline:
    """One stage has nothing to schedule."""
    pairs = bool(facts.overlap_ep) and mesh.ep > 1
    if mesh.pp == 1:
        return Pipeline(micro_batches=micro_batches, pairs=pairs)
    name = facts.pipeline_schedule or "1f1b"
    vpp = schedules()[name].vpp or facts.vpp or 1
    if facts.vpp not in (None, 1, vpp):
        raise InputError(f"pipeline_schedule={name} has {vpp} chunk(s) on a stage, and vpp={facts.vpp}; leave vpp out")
    if mesh.pp * vpp > MAX_CHUNKS:
        raise InputError(f"pp={mesh.pp} x vpp={vpp} is more than the limit of {MAX_CHUNKS:,} chunks; check both")
    return Pipeline(mesh.pp, vpp, micro_batches, name, pairs)


def _objections(facts: Facts, mesh: Mesh, pipeline: Pipeline) -> Iterator[str]:
    assert facts.layers and facts.heads
    if objection := schedules()[pipeline.schedule].objection(pipeline):
        yield objection
    if pipeline.chunks > facts.layers + 2 + (facts.mtp_layers or 0):
        yield f"pp={mesh.pp} x vpp={pipeline.vpp} is more chunks than {facts.layers} layers fill; use fewer"
    if (facts.experts or 1) % mesh.ep:
        yield f"ep={mesh.ep} does not divide experts={facts.experts or 1}; give the model's experts, or another ep"
    if mesh.tp > facts.heads:
        yield f"tp={mesh.tp} is more than the model's {facts.heads} heads; use a smaller tp"
    if pipeline.pairs and pipeline.schedule == "1f1b" and facts.recompute == "full":
        yield "overlap_ep=true does not work with recompute=full; recompute by module, or turn the overlap off"
    if stray := sorted(set((facts.recompute_modules or "core_attn").split("+")) - set(MODULES)):
        yield f"recompute_modules has {stray[0]!r}, which is no module; known: {', '.join(MODULES)}"
    yield from _sharding_objections(facts, mesh.gradient_axis.size)


def _sharding_objections(facts: Facts, replicas: int) -> Iterator[str]:
    for name, size in (("hpz", facts.hpz), ("shard_size", facts.shard_size)):
        if size and size < replicas and replicas % size:
            yield f"{name}={size} does not divide the {replicas} data-parallel ranks; use a size that does"
    wanting = {
        "hpz": (facts.hpz or 1) > 1,
        "offload": facts.offload == "all",
        "quantized_gradients": facts.quantized_gradients,
    }
    for name in (name for name, wants in wanting.items() if wants and facts.zero != 3):
        yield f"{name}={str(getattr(facts, name)).lower()} is a part of ZeRO-3, and zero={facts.zero}; add --zero 3"


def _stage_3_only(facts: Facts) -> dict[str, Any]:
    return {} if facts.zero == 3 else {"persistent_params": 0, "reused_params": 0}


def _quantises_gradients(facts: Facts) -> bool:
    return bool(facts.quantized_gradients) and facts.zero == 3


def _value_sizes(facts: Facts, precision: Precision) -> dict[str, Any]:
    """A quantised recipe may keep its weights so. ZeRO++ quantises them only for the wire."""
    weight_bytes = gathered_bytes = float(precision.element_bytes)
    if facts.quantized_weights and precision.value_bytes:
        weight_bytes, gathered_bytes = precision.value_bytes, precision.gathered_bytes or precision.value_bytes
    elif facts.quantized_weights and facts.zero == 3 and framework_of(facts).rules.zero3_unit == "tensor":
        gathered_bytes = _INT8_BYTES
    gradient_bytes = 4 if facts.fp32_gradients else precision.element_bytes
    return {
        "weight_bytes": weight_bytes,
        "gathered_bytes": gathered_bytes,
        "gradient_bytes": gradient_bytes,
        "reduced_bytes": precisions()[facts.reduce_precision].element_bytes
        if facts.reduce_precision
        else gradient_bytes,
        "has_master_weights": precision.element_bytes < 4 and facts.master_weights is not False,
        "cached_bytes": 0 if facts.lora_rank else (precision.value_bytes or 0) * (1 if facts.quantized_weights else 2),
    }


def _head_layers(facts: Facts) -> float:
    assert facts.vocab and facts.hidden and facts.ffn
    return facts.vocab / (4 * facts.hidden + 3 * facts.ffn)


@lru_cache(maxsize=1024)
def deal_layers(
    stated: str | None, layers: int, chunks: int, mtp_layers: int, head_layers: float = 0
) -> tuple[int, ...]:
    """Unless stated, as evenly as possible. The chunks with the loss and the embedding get fewer first."""
    if stated:
        counts = tuple(map(int, stated.split("+")))
        if (sum(counts), len(counts)) != (layers, chunks):
            raise InputError(
                f"chunk_layers has {sum(counts)} layers in {len(counts)} chunks, and the job has layers={layers} in "
                f"{chunks}; correct it, or leave it out"
            )
        return counts
    if head_layers:  # A stage takes layers until they pass its share.
        ends = [min(layers, math.floor((layers + head_layers) * chunk / chunks) + 1) for chunk in range(1, chunks)]
        return tuple(end - start for start, end in itertools.pairwise([0, *ends, layers]))
    most = -(-layers // chunks)
    spare = most * chunks - layers
    last = min(spare, most, 1 + 2 * mtp_layers)  # Each of those has an output layer too.
    lighter = set([0, *range(chunks - 2, 0, -1)][: spare - last])
    return (*(most - (chunk in lighter) for chunk in range(chunks - 1)), most - last)
