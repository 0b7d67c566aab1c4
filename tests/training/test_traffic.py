"""Counts worked by hand for 4 layers of width 1024, 1024 tokens a micro-batch and 3 micro-batches a step."""

from collections import Counter

import pytest

from commtrace.trace.facts import Facts
from commtrace.training.build import job_of
from commtrace.training.program import program_of
from commtrace.training.totals import stage_calls

A = 1024 * 1024 * 2  # One micro-batch's activations.
LOSS = 4 * 1024
NORM = 1024
LAYER, TABLE = 12 * 1024**2 + 2 * NORM, 8192 * 1024
PARAMS = 4 * LAYER + TABLE + NORM
SHAPE = {"layers": 4, "hidden": 1024, "heads": 8, "vocab": 8192, "seq": 1024, "micro_batch": 1, "overlap_dp": False}
SHAPE |= {"bucket_bytes": 10**9}


def traffic(role, stage=0, dp=1, **facts):
    """Calls per step by group size, operation and bytes."""
    job = job_of(Facts(**SHAPE | facts, dp=dp, global_batch=3 * dp))
    rows = [row for row in stage_calls(program_of(job), stage) if row.role == role]
    return {(row.axis.size, row.op.value, row.size_bytes): row.calls for row in rows}


def test_tensor_parallelism_reduces_twice_each_way_and_once_at_each_end():
    assert traffic("tp", tp=2) == {(2, "all_reduce", A): 3 * (4 * 4 + 2), (2, "all_reduce", LOSS): 3 * 3}


@pytest.mark.parametrize(
    ("recompute", "repeated"),
    [({"recompute": "full"}, 4), ({"recompute": "full", "recompute_layers": 1}, 1), ({"recompute": "selective"}, 0)],
)
def test_recomputed_layers_repeat_their_forward_collectives(recompute, repeated):
    assert traffic("tp", tp=2, **recompute)[2, "all_reduce", A] == 3 * (4 * 4 + 2 + 2 * repeated)


def test_sequence_parallelism_gathers_six_times_and_scatters_four():
    assert traffic("tp", tp=2, sequence_parallel=True) == {
        (2, "all_gather", A): 3 * (4 * 6 + 1 + 2),
        (2, "reduce_scatter", A): 3 * (4 * 4 + 1 + 1),
        (2, "all_reduce", LOSS): 3 * 3,
    }


@pytest.mark.parametrize(("pp", "vpp"), [(4, 1), (2, 2)])
def test_a_pipeline_has_one_transfer_each_way_per_boundary_and_micro_batch(pp, vpp):
    sends = sum(traffic("pp", stage, pp=pp, vpp=vpp)[pp, "send", A] for stage in range(pp))
    assert sends == 2 * 3 * (pp * vpp - 1)


@pytest.mark.parametrize(("stage", "hops"), [(0, 3), (1, 6), (3, 3)])
def test_scatter_gather_sends_a_slice_and_gathers_what_arrives(stage, hops):
    facts = {"tp": 4, "pp": 4, "scatter_gather": True}
    assert traffic("pp", stage, **facts) == {(4, "send", A // 4): hops, (4, "recv", A // 4): hops}
    assert traffic("tp", stage, **facts)[4, "all_gather", A] == hops


def test_each_kind_of_context_parallelism():
    keys, queries = 256 * 2 * 128 * 2, 256 * 1024 * 2  # Of a quarter of the tokens, with 2 key heads.
    passes = 3 * 4
    assert traffic("cp", cp=4, kv_heads=2) == {
        (4, "send_recv", 2 * keys): passes * (3 + 2),
        (4, "send_recv", 4 * keys): passes * 2,
    }
    assert traffic("cp", cp=4, kv_heads=2, cp_comm="all_gather") == {
        (4, "all_gather", 4 * keys): passes * 4,
        (4, "reduce_scatter", 4 * keys): passes * 2,
    }
    assert traffic("cp", cp=4, kv_heads=2, cp_comm="a2a") == {
        (4, "all_to_all", queries): passes * 4,
        (4, "all_to_all", keys): passes * 4,
    }


def test_each_token_dispatcher():
    moe = {"dp": 4, "ep": 4, "experts": 8, "top_k": 2}
    probabilities = {(4, "all_to_all", 2 * 2 * 1024): 3 * 4 * 2}
    assert traffic("ep", **moe) == {(4, "all_to_all", 2 * A): 3 * 4 * 4} | probabilities
    assert traffic("ep", **moe, capacity_factor=1.5)[4, "all_to_all", 3 * A] == 3 * 4 * 4
    assert traffic("ep", **moe, expert_hidden=256)[4, "all_to_all", A // 2] == 3 * 4 * 4
    assert traffic("ep", **moe, recompute="selective", recompute_modules="moe")[4, "all_to_all", 2 * A] == 3 * 4 * 6
    # A rank has 2 of the 8 experts, so a token misses it in 15 of its 28 choices.
    assert traffic("ep", **moe, token_dispatcher="deepep") == {(4, "all_to_all", round(4 * 13 / 28 * A)): 3 * 4 * 4}
    assert traffic("ep", **moe, token_dispatcher="allgather") == {
        (4, "all_gather", 4 * A): 3 * 4 * 2,
        (4, "reduce_scatter", 4 * A): 3 * 4 * 2,
    }


def test_gradients_reduce_over_data_and_context_ranks_together():
    assert traffic("dp", dp=2, cp=2) == {(4, "all_reduce", 2 * PARAMS): 1}


def test_experts_reduce_over_their_own_smaller_group():
    attention, expert = 4 * 1024**2 + 2 * NORM + 8 * 1024, 8 * 1024**2  # With the router.
    assert traffic("dp", dp=8, ep=4, experts=8) == {
        (8, "all_reduce", 2 * (4 * attention + TABLE + NORM)): 1,
        (2, "all_reduce", 2 * 4 * 2 * expert): 1,
    }


def moved(**facts):
    """A step's data-parallel bytes by group size and operation, in units of the weights' size."""
    sums = Counter()
    for (size, op, size_bytes), calls in traffic("dp", **{"dp": 16, "tied_embeddings": True} | facts).items():
        sums[size, op] += size_bytes * calls / (2 * PARAMS)
    return pytest.approx(dict(sums), rel=1e-3)


def test_fp32_gradients_make_the_reduce_scatter_twice_the_all_gather():
    assert moved(zero=1, fp32_gradients=True) == {(16, "reduce_scatter"): 2, (16, "all_gather"): 1}


DEEPSPEED = {"framework": "deepspeed", "zero": 3, "persistent_params": 0, "reused_params": 0}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (DEEPSPEED | {"zero": 1}, {(16, "all_reduce"): 1, (16, "all_gather"): 1}),
        (DEEPSPEED | {"zero": 2}, {(16, "all_reduce"): 3, (16, "all_gather"): 1}),
        (DEEPSPEED, {(16, "all_gather"): 6, (16, "reduce_scatter"): 3}),
        (DEEPSPEED | {"persistent_params": 10**9}, {(16, "all_gather"): 1, (16, "reduce_scatter"): 3}),
        (DEEPSPEED | {"reused_params": PARAMS // 2}, {(16, "all_gather"): 4.5, (16, "reduce_scatter"): 3}),
        (DEEPSPEED | {"hpz": 8}, {(16, "all_gather"): 3, (8, "all_gather"): 3, (16, "reduce_scatter"): 3}),
        (DEEPSPEED | {"shard_size": 8}, {(8, "all_gather"): 6, (8, "reduce_scatter"): 3, (2, "all_reduce"): 1 / 8}),
        (
            DEEPSPEED | {"quantized_weights": True, "quantized_gradients": True},
            {(16, "all_gather"): 3, (8, "all_to_all"): 3 / 4, (2, "all_to_all"): 3 / 32},
        ),
        ({"zero": 3, "reshard": False}, {(16, "all_gather"): 3, (16, "reduce_scatter"): 3}),
        ({"zero": 3, "shard_size": 4}, {(4, "all_gather"): 6, (4, "reduce_scatter"): 3, (4, "all_reduce"): 3 / 4}),
        (
            {"framework": "megatron-core", "zero": 1, "shard_size": 8},
            {(8, "all_gather"): 1, (8, "reduce_scatter"): 2, (2, "all_reduce"): 2 / 8},
        ),
        (
            {"framework": "megatron-core", "zero": 1, "precision": "fp8", "quantized_weights": True},
            {(16, "all_gather"): 1 / 2, (16, "reduce_scatter"): 2},
        ),
    ],
)
def test_each_way_of_sharding_moves_what_its_framework_does(facts, expected):
    assert expected == moved(**facts)


def test_lora_reduces_only_its_adapters_and_still_gathers_the_rest():
    adapters = 4 * 4 * 16 * 2 * 1024 / PARAMS
    assert moved(zero=3, lora_rank=16) == {(16, "all_gather"): 6 * (1 + adapters), (16, "reduce_scatter"): 3 * adapters}


def test_megatron_buckets_only_the_first_chunk():
    facts = {"framework": "megatron-lm", "dp": 2, "pp": 2, "bucket_bytes": 2 * 10**7, "overlap_dp": True}
    assert traffic("dp", 0, **facts) == {(2, "all_reduce", 2 * (2 * LAYER + TABLE) // 4): 4}
    assert traffic("dp", 1, **facts) == {(2, "all_reduce", 2 * (2 * LAYER + TABLE + NORM)): 1}
    assert list(traffic("dp", 0, **facts, buckets=3).values()) == [3]


def test_only_the_ends_of_a_pipeline_reduce_a_tied_embedding():
    found = [traffic("embedding", stage, tp=2, pp=4) for stage in range(4)]
    assert found == [{(2, "all_reduce", TABLE): 1}, {}, {}, {(2, "all_reduce", TABLE): 1}]
    assert traffic("embedding", pp=4, tied_embeddings=False) == {}
