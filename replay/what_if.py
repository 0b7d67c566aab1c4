"""From the recorded facts and a what-if to the facts of the run as it would be."""

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster import cluster_of
from commtrace.runtime.errors import InputError, UsageError
from commtrace.trace.facts import HARDWARE_FACTS, MODEL_FACTS, SITE_FACTS, Facts, Origin, flag_of
from commtrace.trace.vocabulary import terms
from commtrace.training.defaults import default_settings
from commtrace.training.names import with_names_resolved, without_model
from commtrace.training.schedules import schedules

_NODE_FACTS = tuple(name for name in HARDWARE_FACTS if name not in ("gpu", "gpus", *SITE_FACTS))
_MEASUREMENTS = ("step_s", "steps", "peak_memory_bytes", "accumulation_steps")
# What the recorded run says of each of these holds only while the facts beside it stay.
_DEPENDENT = {
    "chunk_layers": ("pp", "vpp", "layers", "pipeline_schedule"),
    "buckets": ("bucket_bytes",),
    "moment_bytes": ("optimizer",),
    **dict.fromkeys(("hpz", "quantized_gradients", "kept_gathered"), ("zero",)),
}


def in_catalog_names(facts: Facts, catalog: Catalog) -> Facts:
    gpu, fabric = facts.gpu and catalog.gpu(facts.gpu).name, facts.fabric and catalog.fabric(facts.fabric).name
    return facts if (gpu, fabric) == (facts.gpu, facts.fabric) else facts.learn(Origin.ASSUMED, gpu=gpu, fabric=fabric)


def target_facts(recorded: Facts, what_if: Facts, catalog: Catalog) -> Facts:
    """A new GPU brings its usual node and network, and a new GPU count keeps the batch per data-parallel rank."""
    if fixed := [name for name in what_if.known() if not terms()[name].what_if]:
        raise UsageError(f"{fixed[0]} describes the recorded run, so it cannot be a what-if; give it with --assume")
    what_if = with_names_resolved(in_catalog_names(what_if, catalog))
    if what_if.recompute_layers:
        what_if = what_if.fill(Origin.DERIVED, recompute="full")
    if what_if.recompute_modules:
        what_if = what_if.fill(Origin.DERIVED, recompute="selective")
    if what_if.ffn and recorded.expert_ffn and not recorded.dense_layers and (recorded.moe_every or 1) == 1:
        what_if = what_if.fill(Origin.DERIVED, expert_ffn=what_if.ffn)  # No layer has any other.
    changed = {name for name, value in what_if.known().items() if value != getattr(recorded, name)}
    stale = (
        name for name, held_by in _DEPENDENT.items() if name in recorded.origins and not changed.isdisjoint(held_by)
    )
    facts = recorded.forget(*_MEASUREMENTS, "dp", *stale)
    if "model" in changed:
        facts = without_model(facts)
    if what_if.layers and len(letters := set(facts.layer_pattern or "")) == 1:
        facts = facts.learn(Origin.DERIVED, layer_pattern=letters.pop() * what_if.layers)
    if "gpu" in changed:
        facts = facts.forget(*_NODE_FACTS)
    if facts.node_gbps and what_if.gpus_per_node and (growth := what_if.gpus_per_node / _node_gpus(facts, catalog)) > 1:
        facts = facts.learn(Origin.DERIVED, node_gbps=facts.node_gbps * growth)  # Each GPU brings its NICs.
    if "zero" in changed and facts.offload == "all":
        facts = facts.learn(Origin.DERIVED, offload="optimizer")
    if "pipeline_schedule" in changed and any(_fixes_chunks(each) for each in (recorded, what_if)):
        facts = facts.forget("vpp")
    if what_if.tp and recorded.etp == recorded.tp:
        facts = facts.forget("etp")
    if what_if.experts and (recorded.top_k or 1) > what_if.experts:
        facts = facts.forget("top_k")
    if what_if.dp and not what_if.gpus:
        facts = facts.forget("gpus")
    if not changed.isdisjoint(MODEL_FACTS):
        facts = facts.forget("params", "active_params", "model")
    facts = facts.overlay(what_if)
    facts = facts.fill(Origin.DERIVED, gpus=facts.dp and facts.dp * _model_parallel(facts))
    if recorded.gpus and facts.gpus and facts.gpus != recorded.gpus and not what_if.global_batch:
        facts = _with_same_batch_per_rank(recorded, facts)
    return facts.forget("bucket_bytes") if _outgrows_bucket(recorded, facts) else facts


def _outgrows_bucket(recorded: Facts, target: Facts) -> bool:
    """Whether the log's bucket was the framework's default, and that is another one for the target's replicas."""
    if not (recorded.bucket_bytes and target.origins.get("bucket_bytes") == Origin.DERIVED):
        return False
    then, now = (default_settings(facts)["bucket_bytes"] for facts in (recorded, target))
    return bool(now != then and then <= recorded.bucket_bytes < 2 * then)  # Buckets hold whole tensors.


def _node_gpus(facts: Facts, catalog: Catalog) -> int:
    return cluster_of(facts, catalog).gpus_per_node


def _fixes_chunks(facts: Facts) -> bool:
    return schedules()[facts.pipeline_schedule or "1f1b"].vpp is not None


def _model_parallel(facts: Facts) -> int:
    return (facts.tp or 1) * (facts.cp or 1) * (facts.pp or 1)


def _with_same_batch_per_rank(recorded: Facts, target: Facts) -> Facts:
    assert recorded.gpus and target.gpus
    if target.gpus % _model_parallel(target):
        raise InputError(
            f"tp x cp x pp = {_model_parallel(target)} does not divide {target.gpus} GPUs; "
            f"give {flag_of('gpus')} a multiple of it, or change the layout too"
        )
    if not recorded.global_batch:
        return target
    per_rank = recorded.global_batch * _model_parallel(recorded) / recorded.gpus
    return target.learn(Origin.DERIVED, global_batch=max(1, round(per_rank * target.gpus / _model_parallel(target))))


def as_understood(recorded: Facts) -> Facts:
    """With the defaults that a replay takes for granted, so that asking for one of them is no change."""
    unsaid = {term.name: term.unsaid for term in terms().values()}
    return recorded.fill(Origin.ASSUMED, **unsaid | default_settings(recorded))


def changed_facts(understood: Facts, target: Facts) -> list[str]:
    return [name for name, value in target.known().items() if name != "dp" and value != getattr(understood, name)]


def changes_batch_per_gpu(recorded: Facts, target: Facts) -> bool:
    if not (recorded.global_batch and target.global_batch):
        return recorded.global_batch != target.global_batch
    return target.global_batch * (recorded.gpus or 1) != recorded.global_batch * (target.gpus or 1)
