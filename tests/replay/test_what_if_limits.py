"""A what-if keeps to what the hardware can do, the framework runs and the input shows."""

import pytest

from commtrace import api
from commtrace.replay.replayer import Replayer
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Origin
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from
from tests.replay.test_from_facts import RUN, described, replayer


def predicted(what_if=None, cluster=None, catalog=None, **facts):
    known = {name: value for name, value in (RUN | {"step_s": None} | facts).items() if value is not None}
    return api.replay((), what_if or {}, assume=known, cluster=cluster, catalog=catalog)


def test_a_gain_on_the_models_is_not_carried_past_the_peak():
    small = {"layers": 16, "hidden": 2048, "ffn": 8192, "gpus": 8, "seq": 512, "framework": "megatron-core"}
    assert predicted({"micro_batch": 32}, **small, micro_batch=1, step_s=0.45).mfu < 0.9


def test_a_gain_on_the_models_does_not_beat_the_wire():
    slow = predicted({"node_gbps": 25}, gpus=64, global_batch=64, framework="megatron-core", zero=1, step_s=0.76)
    assert slow.step_s > 8.03e9 * 6 * 7 / 8 / (25e9 / 8)


@pytest.mark.parametrize(("gpu", "asked", "runs"), [("a100", "fp8", "bf16"), ("h100", "nvfp4", "fp8")])
def test_a_format_without_units_gains_nothing(gpu, asked, runs):
    one, other = (predicted(gpu=gpu, tp=4, precision=precision) for precision in (asked, runs))
    assert (one.step_s, one.memory.needed_bytes) == (other.step_s, other.memory.needed_bytes)


def test_calibrated_matmuls_leave_attention_as_it_was(write):
    cluster = write('gpu = "h100"\n[kernels]\nbf16_tflops = 687\n', "cluster.toml")
    long = {"seq": 32768, "framework": "torchtitan", "recompute": "full"}
    assert predicted(cluster=cluster, **long).step_s == pytest.approx(predicted(**long).step_s, rel=0.03)


def test_a_power_cap_slows_matmuls_and_a_measured_draw_does_not(write):
    capped, drawn = (write(f"[gpus.h100-sxm]\n{key} = 350\n", f"{key}.toml") for key in ("power_limit_w", "power_w"))
    assert predicted(catalog=capped).step_s > 1.3 * predicted().step_s == 1.3 * predicted(catalog=drawn).step_s


def test_ffn_is_the_experts_width_where_no_layer_is_dense():
    experts = {"experts": 8, "expert_ffn": 1024, "ep": 8}
    assert (
        predicted(**experts).step_s < replayer(**experts, step_s=None).predict(facts_from({"ffn": 4096})).step_s / 1.3
    )


def test_other_layers_need_their_pattern():
    with pytest.raises(InputError, match="layer_pattern has 32 letters"):
        predicted({"layers": 16}, layer_pattern="M-*-" * 8)
    whole, half = (predicted({"layers": layers}, layer_pattern="M" * 32) for layers in (32, 16))
    assert half.step_s < 0.7 * whole.step_s


def test_a_layout_that_cannot_start_says_so():
    assert "28 heads cannot be split 8 ways" in predicted({"tp": 8}, heads=28, kv_heads=4, hidden=3584).warnings[0]
    assert "its FSDP does not work with a pipeline" in predicted({"pp": 2, "zero": 3}).warnings[0]


def test_a_tensor_group_routes_each_token_once():
    def sent_bytes(**facts):
        rows = api.parse(Trace.of(), assume=RUN | {"experts": 8, "top_k": 2, "tp": 4, "ep": 8} | facts).rows
        return max(row.size_bytes for row in rows if row.op == "all_to_all")

    assert sent_bytes(sequence_parallel=False) == sent_bytes(sequence_parallel=True) == 8192 // 4 * 2 * 4096 * 2


def test_an_unmeasured_network_is_named_without_a_measured_step():
    usual, rails = (predicted(gpus=256, **network) for network in ({}, {"topology": "rail-only"}))
    assert any("No measurement" in warning for warning in rails.warnings)
    assert rails.step_high_s / rails.step_s > usual.step_high_s / usual.step_s


def test_megatrons_default_bucket_grows_with_the_replicas():
    def buckets_bytes(facts, what_if):
        return Replayer(facts, api.hardware()).replay(facts_from(what_if)).forecast.job.sharding.bucket_bytes

    core = described(framework="megatron-core", overlap_dp=True, step_s=None)
    logged = core.replace(facts=core.facts.learn(Origin.DERIVED, bucket_bytes=160_000_000))
    stated = core.replace(facts=core.facts.learn(Origin.ASSUMED, bucket_bytes=160_000_000))
    assert buckets_bytes(core, {}) == 4 * 40_000_000
    assert [buckets_bytes(run, {"gpus": 1024}) for run in (core, logged, stated)] == [4 * 1024 * 10**6] * 2 + [
        16 * 10**7
    ]


def test_each_depth_of_multi_token_prediction_costs_the_same():
    none, one, three = (predicted(mtp_layers=depth or None).step_s for depth in (0, 1, 3))
    assert three - one == pytest.approx(2 * (one - none), rel=0.02) and one > 1.05 * none


def test_the_baseline_has_the_sockets_rate_that_was_fitted():
    faster = predicted({"node_gbps": 100}, fabric="ethernet", framework="megatron-core", step_s=60)
    assert faster.baseline_step_s == pytest.approx(60, rel=0.01) and faster.step_s < 30
    moved = predicted({"gpu": "a100"}, fabric="ethernet", framework="megatron-core", step_s=60)
    saved_s = {effect.change: effect.saved_s for effect in moved.effects}
    assert saved_s["gpu"] < 0 < saved_s["network"]


def test_a_length_that_only_stands_in_cannot_be_changed():
    with pytest.raises(InputError, match="changing seq needs facts"):
        replayer(seq=None).replay(facts_from({"seq": 2048}))


def test_megatron_runs_a_plain_pipeline_that_is_not_full():
    assert not predicted({"pp": 4, "global_batch": 8}).warnings


def test_no_dense_model_stands_in_for_experts():
    trace = described(experts=8, ep=8)
    undescribed = trace.replace(facts=trace.facts.learn(Origin.DERIVED, architecture="other"))
    with pytest.raises(InputError, match="do not describe this model's experts"):
        Replayer(undescribed, api.hardware()).replay()
