"""The group of each call. Stock DeepSpeed names none, so it is inferred from the layout, the caller and the size."""

import math
from typing import Any, NamedTuple

import polars as pl

from commtrace.parsers.dtypes import SIZE_ROUNDING
from commtrace.parsers.formats.deepspeed.members import NamedGroup
from commtrace.parsers.formats.deepspeed.sizes import expert_sizes, scaled_copies
from commtrace.parsers.formats.deepspeed.steps import SCALAR_BYTES
from commtrace.trace.facts import USUAL_NODE_GPUS, Facts, Origin
from commtrace.trace.operations import POINT_TO_POINT, Op, Role
from commtrace.trace.schema import Phase
from commtrace.training.mesh import Mesh

# Groups that are no Role: the ranks that hold the same experts, ZeRO++'s second copy, and all of one replica.
EXPERT_DP, HPZ, MODEL = "expert_dp", "hpz", "model"
# ZeRO++ sends a gradient's 4-bit values and then their scales round a node, and then both round one rank of each node.
QUANTISED_CALLS, WITHIN_NODE, ACROSS_NODES = 4, "within_node", "across_nodes"

_LAYER_CALLERS = (
    "^(?:forward|backward|_reduce|_gather|_reduce_scatter_along[a-z_]*|_gather_along[a-z_]*|full|__init__)$"
)
_MODEL_CALLERS = "^(?:_model_parallel_all_reduce|get_global_norm_of_tensors|get_weight_norm|get_grad_norm)$"
_OP, _BYTES, _CALLER = pl.col("op"), pl.col("printed_bytes"), pl.col("caller").cast(pl.String)
_TRAINING = pl.col("phase") == Phase.TRAINING


class Inference(NamedTuple):
    layout: Mesh | None  # None while the number of ranks is unknown.
    facts: Facts
    logs_tp: bool  # AutoTP's calls go through DeepSpeed. Megatron's go straight to PyTorch and have no line.
    micro_batches: int | None


def with_inferred_roles(calls: pl.DataFrame, inference: Inference) -> pl.DataFrame:
    """`calls` with the `role` that each would have if its line named no group."""
    layout = inference.layout or Mesh(1)
    rules = [
        ((_OP == Op.BARRIER) | pl.col("by_logger"), Role.WORLD),
        (_OP.is_in(POINT_TO_POINT), Role.PP),
        *_pipeline_rules(calls, inference.facts, layout),
        *_quantised_rules(calls, inference.facts, layout),
        *_tensor_rules(calls, inference, layout),
        *_expert_rules(calls, inference, layout),
        *_model_rules(layout),
    ]
    if (hpz := inference.facts.hpz or 1) > 1 and hpz < layout.dp:  # Fewer ranks share the second copy.
        rules.append(
            (
                _TRAINING
                & (_OP == Op.ALL_GATHER)
                & _BYTES.is_in(scaled_copies(calls.filter(_OP == Op.ALL_GATHER), layout.dp // hpz)),
                HPZ,
            )
        )
    role = pl.coalesce(*(pl.when(rule).then(pl.lit(str(role))) for rule, role in rules), pl.lit(Role.DP.value))
    return calls.with_columns(role=role)


def _pipeline_rules(calls: pl.DataFrame, facts: Facts, layout: Mesh) -> list[tuple[pl.Expr, str]]:
    """The loss is broadcast from the last stage, and at start-up the stages add up their parameter counts."""
    if layout.pp == 1:
        return []
    rules: list[tuple[pl.Expr, str]] = [
        (_CALLER.str.contains("tied"), Role.EMBEDDING),
        ((_OP == Op.BROADCAST) & (pl.col("phase") != Phase.STARTUP), Role.PP),
        ((_OP == Op.ALL_REDUCE) & (pl.col("phase") == Phase.STARTUP), _model_role(layout)),
    ]
    if layout.tp > 1:  # Stages exchange a slice of their activations, which the tensor group then gathers.
        slices = calls.filter(_OP.is_in(POINT_TO_POINT), _BYTES > SCALAR_BYTES)["printed_bytes"].unique()
        rules.append(((_OP == Op.ALL_GATHER) & _BYTES.is_in(slices.implode()), Role.TP))
    if facts.tied_embeddings and facts.vocab and facts.hidden:
        values = _BYTES / (facts.vocab * facts.hidden / layout.tp)
        is_table = pl.any_horizontal((values / value_bytes - 1).abs() <= SIZE_ROUNDING for value_bytes in (2, 4))
        rules.append(((_OP == Op.ALL_REDUCE) & _CALLER.is_null() & is_table, Role.EMBEDDING))
    return rules


def _quantised_rules(calls: pl.DataFrame, facts: Facts, layout: Mesh) -> list[tuple[pl.Expr, str]]:
    """The calls across nodes are smaller than those two before them by the GPUs of a node."""
    node_gpus = _node_gpus(layout, facts)
    if not facts.quantized_gradients or layout.ep > 1 or layout.cp > 1 or node_gpus == layout.dp:
        return []
    exchanges = _OP == Op.ALL_TO_ALL
    is_across = (exchanges & pl.col("in_order")).cum_sum().sub(1) % QUANTISED_CALLS >= 2
    smaller = scaled_copies(calls.filter(exchanges), 1 / node_gpus)
    is_across = pl.when("in_order").then(is_across).otherwise(_BYTES.is_in(smaller))
    return [(exchanges & is_across, ACROSS_NODES), (exchanges, WITHIN_NODE)]


def _node_gpus(layout: Mesh, facts: Facts) -> int:
    return math.gcd(layout.dp, facts.gpus_per_node or USUAL_NODE_GPUS)


def _tensor_rules(calls: pl.DataFrame, inference: Inference, layout: Mesh) -> list[tuple[pl.Expr, str]]:
    if layout.tp == 1:
        return []
    in_layer = _CALLER.str.contains(_LAYER_CALLERS) & (_OP != Op.ALL_TO_ALL) & (pl.col("phase") != Phase.STARTUP)
    rules: list[tuple[pl.Expr, str]] = [(in_layer | (_CALLER == "broadcast_and_check"), Role.TP)]
    if inference.logs_tp and calls["caller"].count() == 0:
        # Every layer all-reduces activations of one size several times, far more often than any bucket is reduced.
        large = calls.filter(_TRAINING, _OP == Op.ALL_REDUCE, _BYTES > SCALAR_BYTES)
        commonest = (
            large.group_by("printed_bytes").agg(pl.col("repeats").sum()).sort("repeats", "printed_bytes").tail(1)
        )
        rules.append(((_OP == Op.ALL_REDUCE) & _BYTES.is_in(commonest["printed_bytes"].to_list()), Role.TP))
    return rules


def _expert_rules(calls: pl.DataFrame, inference: Inference, layout: Mesh) -> list[tuple[pl.Expr, str]]:
    rules: list[tuple[pl.Expr, str]] = []
    if layout.cp > 1:
        rules.append(((_OP == Op.ALL_TO_ALL) & ((layout.ep == 1) | (_CALLER == "single_all_to_all")), Role.CP))
    if layout.ep > 1:
        reductions_per_gather = inference.micro_batches if inference.facts.zero == 2 else 1
        buckets, shards = expert_sizes(calls.filter(_TRAINING), layout, reductions_per_gather)
        reduces = _OP.is_in([Op.ALL_REDUCE, Op.REDUCE]) & _BYTES.is_in(buckets)
        gathers = (_OP == Op.ALL_GATHER) & _BYTES.is_in(shards)
        rules += [(_OP == Op.ALL_TO_ALL, Role.EP), (reduces | gathers | _CALLER.str.contains("expert"), EXPERT_DP)]
    return rules


def _model_rules(layout: Mesh) -> list[tuple[pl.Expr, str]]:
    """The gradient norm and the overflow flag are each reduced over the replicas, and then within one."""
    if layout.tp == layout.pp == 1:
        return []
    scalar = (_OP == Op.ALL_REDUCE) & (_BYTES <= SCALAR_BYTES) & pl.col("in_order")
    second = scalar & (scalar.cum_sum().over(scalar.rle_id()) % 2 == 0)
    return [(_CALLER.str.contains(_MODEL_CALLERS) | (_CALLER.is_null() & second), _model_role(layout))]


def _model_role(layout: Mesh) -> str:
    return Role.TP if layout.pp == 1 else Role.PP if layout.tp == 1 else MODEL


def inferred_group(role: str, inference: Inference) -> dict[str, Any]:
    """A row of `schema.GROUPS` without its number. Only a job with no other group leaves no doubt."""
    layout, facts = inference.layout, inference.facts
    ranks = _ranks(role, layout, facts) if layout else None
    if role == Role.PP and ranks == [0]:  # It sent, yet nothing shows how long its pipeline is.
        ranks = None
    undivided = facts.tp == facts.pp == 1 and (facts.ep or 1) == (facts.hpz or 1) == 1
    origin = Origin.DERIVED if role == Role.WORLD or (undivided and role == Role.DP) else Origin.ASSUMED
    return {
        "name": Role.DP.value if role in (EXPERT_DP, WITHIN_NODE, ACROSS_NODES) else role,
        "size": ranks and len(ranks),
        "ranks": ranks,
        "origin": origin.value,
    }


def named_group(group: NamedGroup, role: str) -> dict[str, Any]:
    return {"name": str(role), "size": len(group.ranks), "ranks": list(group.ranks), "origin": Origin.MEASURED.value}


def _ranks(role: str, layout: Mesh, facts: Facts) -> list[int]:
    """Rank 0's group."""
    if role == HPZ:
        return list(range(facts.hpz or 1))
    if role in (WITHIN_NODE, ACROSS_NODES):
        replicas, node_gpus = list(layout.gradient_axis.offsets), _node_gpus(layout, facts)
        return replicas[:node_gpus] if role == WITHIN_NODE else replicas[::node_gpus]
    if role == MODEL:
        return [stage + rank for stage in layout.axis(Role.PP).offsets for rank in range(layout.tp)]
    if role == EXPERT_DP:
        return list(layout.expert_gradient_axis.offsets)
    return list((layout.gradient_axis if role == Role.DP else layout.axis(Role(role))).offsets)
