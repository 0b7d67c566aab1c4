"""From the recorded facts and a what-if to the facts of the run as it would be."""

from commtrace.hardware.catalog import Catalog
from commtrace.runtime.errors import InputError, UsageError, unknown_name
from commtrace.trace.facts import Facts, Origin, flag_of
from commtrace.trace.vocabulary import terms
from commtrace.training.defaults import default_settings, frameworks

MODEL_FACTS = ("layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated_mlp", "vocab", "experts", "top_k")
_NODE_FACTS = ("gpus_per_node", "scale_up", "fabric", "node_gbps", "backend", "nodes_per_rack", "oversubscription")
_MEASUREMENTS = ("step_s", "steps", "peak_memory_bytes")
# Facts whose absence means one plain thing, so that asking for it changes nothing.
_NEUTRAL = dict.fromkeys(("tp", "pp", "vpp", "cp", "ep", "hpz", "experts", "oversubscription"), 1) | {
    "offload": "none",
    "pipeline_schedule": "1f1b",
    "comms_logger": False,
    "rank_order": "tp-cp-ep-dp-pp",
}


def in_catalog_names(facts: Facts, catalog: Catalog) -> Facts:
    gpu, fabric = facts.gpu and catalog.gpu(facts.gpu).name, facts.fabric and catalog.fabric(facts.fabric).name
    return facts if (gpu, fabric) == (facts.gpu, facts.fabric) else facts.learn(Origin.ASSUMED, gpu=gpu, fabric=fabric)


def target_facts(recorded: Facts, what_if: Facts, catalog: Catalog) -> Facts:
    """A new GPU brings its usual node and network, and a new GPU count keeps the batch per data-parallel rank."""
    if fixed := [name for name in what_if.known() if not terms()[name].what_if]:
        raise UsageError(f"{fixed[0]} describes the recorded run, so it cannot be a what-if; give it with --assume")
    if what_if.framework not in (None, recorded.framework, *frameworks()):
        raise UsageError(unknown_name("framework", what_if.framework or "", frameworks()))
    what_if = in_catalog_names(what_if, catalog)
    if what_if.recompute_layers:
        what_if = what_if.fill(Origin.DERIVED, recompute="full")
    if (what_if.hpz or 1) > 1 and (recorded.zero if what_if.zero is None else what_if.zero) != 3:
        raise InputError("hpz is a part of ZeRO-3; add --zero 3")
    facts = recorded.forget(*_MEASUREMENTS, "dp")
    if what_if.gpu and what_if.gpu != recorded.gpu:
        facts = facts.forget(*_NODE_FACTS)
    if what_if.tp and recorded.etp == recorded.tp:
        facts = facts.forget("etp")
    if what_if.experts and (recorded.top_k or 1) > what_if.experts:
        facts = facts.forget("top_k")
    if what_if.dp and not what_if.gpus:
        facts = facts.forget("gpus")
    if any(getattr(what_if, name) not in (None, getattr(recorded, name)) for name in MODEL_FACTS):
        facts = facts.forget("params")
    facts = facts.overlay(what_if)
    facts = facts.fill(Origin.DERIVED, gpus=facts.dp and facts.dp * _model_parallel(facts))
    if recorded.gpus and facts.gpus and facts.gpus != recorded.gpus and not what_if.global_batch:
        facts = _with_same_batch_per_rank(recorded, facts)
    return facts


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
    return recorded.fill(Origin.ASSUMED, **_NEUTRAL | default_settings(recorded))


def changed_facts(understood: Facts, target: Facts) -> list[str]:
    return [name for name, value in target.known().items() if name != "dp" and value != getattr(understood, name)]


def changes_batch_per_gpu(recorded: Facts, target: Facts) -> bool:
    if not (recorded.global_batch and target.global_batch):
        return recorded.global_batch != target.global_batch
    return target.global_batch * (recorded.gpus or 1) != recorded.global_batch * (target.gpus or 1)
