import pytest

from commtrace.replay.memory_fit import MemoryAnchor
from commtrace.trace.vocabulary import facts_from
from commtrace.training.build import job_of
from commtrace.training.memory import peak_memory, stage_memories
from commtrace.training.program import program_of
from commtrace.training.state import state_of

GPT3 = {
    "layers": 96,
    "hidden": 12288,
    "heads": 96,
    "seq": 2048,
    "framework": "megatron-lm",
    "gpus": 8,
    "global_batch": 64,
}
LLAMA_70B = {"hidden": 8192, "heads": 64, "kv_heads": 8, "ffn": 28672, "gated_mlp": True, "vocab": 128256}


def job(**facts):
    return job_of(facts_from(facts))


def layer_activation_bytes(job):
    return next(unit.usage.kept_bytes for unit, _ in program_of(job).chunks[0].units if unit.position == "layer")


@pytest.mark.parametrize(("zero", "gigabytes"), [(0, 120), (1, 31.4), (2, 16.6), (3, 1.9)])
def test_state_is_that_of_the_zero_paper(zero, gigabytes):
    sharded = job(params=7_500_000_000, seq=2048, gpus=64, global_batch=64, zero=zero, framework="deepspeed")
    weights, gradients, optimizer, *_ = state_of(sharded.sharding, program_of(sharded).stages[0].units)
    assert (weights + gradients + optimizer) / 1e9 == pytest.approx(gigabytes, abs=0.05)


def test_activations_are_those_of_korthikanti_et_al():
    sbh = 2048 * 12288
    assert layer_activation_bytes(job(**GPT3, tp=8)) == sbh * (10 + 24 / 8 + 5 * 96 * 2048 / (12288 * 8))
    assert layer_activation_bytes(job(**GPT3, tp=8, sequence_parallel=True, recompute="selective")) == 106_954_752


# Peaks, which may be reserved memory, published with MooreThreads/SimuMax for twelve layers of Llama 3 70B on 8 B200s.
@pytest.mark.parametrize(
    ("layout", "peak_gib"),
    [({"pp": 2}, 71.46), ({"tp": 2}, 65.15), ({"tp": 8}, 30.38), ({"tp": 2, "cp": 4, "seq": 131072}, 120.98)],
)
def test_peak_memory_is_close_to_measured_peaks(layout, peak_gib):
    facts = GPT3 | LLAMA_70B | {"layers": 12, "seq": 4096, "zero": 1, "sequence_parallel": True} | layout
    fit = MemoryAnchor().fit(job(**facts), None)
    assert 0.88 * peak_gib < fit.allocated_bytes / 2**30 < peak_gib < 1.05 * fit.needed_bytes / 2**30


def test_recomputing_some_layers_lies_between_none_and_all():
    settings = [{"recompute": "full"}, {"recompute": "full", "recompute_layers": 48}, {"recompute": "none"}]
    full, half, none = (peak_memory(job(**GPT3, **each)).activation_bytes for each in settings)
    assert half == pytest.approx((full + none) / 2, rel=0.02)


def test_uneven_layers_lighten_the_chunks_with_the_embedding_and_the_output():
    assert job(**GPT3 | {"layers": 126}, pp=8, vpp=8).chunk_layers == (1, *[2] * 62, 1)


SMALL = {"layers": 4, "hidden": 1024, "heads": 8, "vocab": 8192, "seq": 1024, "gpus": 8, "global_batch": 8}
MOE = SMALL | {"experts": 8, "gated_mlp": True, "ffn": 512, "balanced_routing": True}


def test_each_routed_copy_of_a_token_keeps_its_activations():
    one, three = (layer_activation_bytes(job(**MOE, top_k=k)) for k in (1, 3))
    # A copy keeps the expert's input, both projections and their product.
    assert three - one == 2 * 1024 * 2 * (1024 + 3 * 512)


def test_the_experts_optimizer_is_shared_only_among_their_own_replicas():
    plain, sharded = (peak_memory(job(**MOE, ep=4, zero=zero)).state_bytes for zero in (0, 1))
    experts, dense = 4 * 2 * 3 * 1024 * 512, 4 * (4 * 1024**2 + 10 * 1024) + (2 * 8192 + 1) * 1024
    assert plain - sharded == pytest.approx(12 * (experts * 1 / 2 + dense * 7 / 8))


def test_zero_3_holds_the_layer_in_use_and_the_next():
    two, three = (
        state_of(each.sharding, program_of(each).stages[0].units).gathered
        for each in (job(**SMALL, zero=2), job(**SMALL, zero=3))
    )
    assert three - two == 2 * 2 * (12 * 1024**2 + 2 * 1024)


def test_the_fullest_stage_decides():
    large_vocabulary = job(**SMALL | {"vocab": 500_000}, pp=2)
    assert peak_memory(large_vocabulary) == stage_memories(large_vocabulary)[1]


def test_offloaded_layers_keep_nothing():
    kept, offloaded = (peak_memory(job(**GPT3, offloaded_layers=n)).activation_bytes for n in (0, 48))
    assert kept - offloaded == pytest.approx((48 - 2) * layer_activation_bytes(job(**GPT3)), rel=0.01)


def test_frozen_weights_have_no_gradients_or_moments():
    assert peak_memory(job(**GPT3, lora_rank=1)).state_bytes == pytest.approx(2 * 174.6e9, rel=0.002)
