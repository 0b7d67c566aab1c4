import pytest

from commtrace.trace.vocabulary import facts_from
from commtrace.training.job import job_of
from commtrace.training.memory import layer_activation_bytes, peak_memory, state_bytes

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


def test_parameter_counts_are_the_published_ones():
    assert job(**GPT3).model.params == pytest.approx(174.6e9, rel=0.002)
    assert job(**GPT3 | LLAMA_70B | {"layers": 80}).model.params == pytest.approx(70.55e9, rel=0.002)
    mixtral = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "ffn": 14336, "gated_mlp": True, "experts": 8}
    assert job(**GPT3 | mixtral).model.params == pytest.approx(46.7e9, rel=0.002)


@pytest.mark.parametrize(("zero", "gigabytes"), [(0, 120), (1, 31.4), (2, 16.6), (3, 1.9)])
def test_state_is_that_of_the_zero_paper(zero, gigabytes):
    sharded = job(params=7_500_000_000, seq=2048, gpus=64, global_batch=64, zero=zero)
    assert state_bytes(sharded, 0) / 1e9 == pytest.approx(gigabytes, abs=0.05)


def test_activations_are_those_of_korthikanti_et_al():
    sbh = 2048 * 12288
    assert layer_activation_bytes(job(**GPT3, tp=8)) == sbh * (10 + 24 / 8 + 5 * 96 * 2048 / (12288 * 8))
    assert layer_activation_bytes(job(**GPT3, tp=8, sequence_parallel=True, recompute="selective")) == 106_954_752


# Peaks published with MooreThreads/SimuMax for twelve layers of Llama 3 70B on 8 B200s.
@pytest.mark.parametrize(
    ("layout", "peak_gib"),
    [({"pp": 2}, 71.46), ({"tp": 2}, 65.15), ({"tp": 8}, 30.38), ({"tp": 2, "cp": 4, "seq": 131072}, 120.98)],
)
def test_peak_memory_is_close_to_measured_peaks(layout, peak_gib):
    facts = GPT3 | LLAMA_70B | {"layers": 12, "seq": 4096, "zero": 1, "sequence_parallel": True} | layout
    assert peak_memory(job(**facts)).total_bytes / 2**30 == pytest.approx(peak_gib, rel=0.05)


def test_recomputing_some_layers_lies_between_none_and_all():
    settings = [{"recompute": "full"}, {"recompute": "full", "recompute_layers": 48}, {"recompute": "none"}]
    full, half, none = (peak_memory(job(**GPT3, **each)).activation_bytes for each in settings)
    assert half == pytest.approx((full + none) / 2, rel=0.02)


def test_uneven_layers_lighten_the_chunks_with_the_embedding_and_the_output():
    assert job(**GPT3 | {"layers": 126}, pp=8, vpp=8).chunk_layers == (1, *[2] * 62, 1)
