from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from commtrace import api
from commtrace.replay.builders.program.graph import LOCAL, Duty
from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.compute.constants import fitted_constants
from commtrace.replay.engine import run
from commtrace.replay.replayer import Replayer
from commtrace.replay.workload import Link
from commtrace.runtime.errors import InputError
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from
from commtrace.training.build import job_of
from commtrace.training.program import program_of
from commtrace.training.schedules import schedules
from commtrace.training.slots import slots_of

LLAMA_8B = {"layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "ffn": 14336, "gated_mlp": True, "vocab": 128256}
RUN = LLAMA_8B | {"seq": 8192, "gpu": "h100", "gpus": 32, "global_batch": 256, "framework": "nemo", "step_s": 6.3}


def described(**facts):
    return api.load(Trace.of(), assume={name: value for name, value in (RUN | facts).items() if value is not None})


def replayer(**facts):
    return Replayer(described(**facts), api.hardware())


def step_of(**facts):
    setup = replayer(**facts).recorded
    return Step.of(job_of(setup.facts), setup.cluster, fitted_constants())


def hand_priced(prices, places=slice(None), **facts):
    """The step if only the given duties cost anything, for each phase, or once where they are of a whole stage."""
    step = step_of(**facts)
    step.table[..., :3] = 0
    for row, kind in enumerate(slots_of(step.job.pipeline).kinds):
        for at, column in enumerate(step.columns):
            time_s = prices.get(column.duty, 0)
            time_s = sum(time_s[phase] for phase in kind.phases) if isinstance(time_s, tuple) else time_s
            own = slice(None) if column.duty is Duty.COMPUTE else places
            step.table[own, row, at, 0 if column.duty in LOCAL else 2] = time_s
    return run(step.workload(Scaling())).step_s


PASSES = {Duty.COMPUTE: (1, 1, 1)}
F, B, W = 1.0, 1.2, 0.8  # For a stage's whole share of the model.


@pytest.mark.parametrize(
    ("schedule", "vpp", "bubble"),
    [
        ("gpipe", 1, lambda p: (p - 1) * (F + B + W)),
        ("1f1b", 1, lambda p: (p - 1) * (F + B + W)),
        ("1f1b", 4, lambda p: (p - 1) * (F + B + W) / 4),
        ("zb-1p", 1, lambda p: (p - 1) * (F + B - W)),
    ],
)
@pytest.mark.parametrize(("pp", "m"), [(2, 8), (4, 8), (8, 32)])
def test_bubbles_are_their_closed_forms(schedule, vpp, bubble, pp, m):
    prices = {Duty.COMPUTE: (F / vpp, B / vpp, W / vpp)}
    step_s = hand_priced(prices, gpus=pp, pp=pp, vpp=vpp, global_batch=m, pipeline_schedule=schedule)
    assert step_s == pytest.approx(m * (F + B + W) + bubble(pp))


@pytest.mark.parametrize(
    ("schedule", "chunks", "bubble"),
    [
        ("zb-2p", 1, lambda p: p - 1),  # The stages meet for the gradient norm.
        ("zbv", 2, lambda p: (p - 1) / 2),
        ("dualpipe", 1, lambda p: (p / 2 - 1) * (3 + 1 - 2)),
        ("dualpipev", 2, lambda p: (p - 1) * (3 + 1 - 2) / 2),
    ],
)
@pytest.mark.parametrize(("pp", "m"), [(2, 8), (4, 8), (8, 32)])
def test_bubbles_are_their_closed_forms_where_all_phases_take_as_long(schedule, chunks, bubble, pp, m):
    step_s = hand_priced({Duty.COMPUTE: (1 / chunks,) * 3}, gpus=pp, pp=pp, global_batch=m, pipeline_schedule=schedule)
    assert step_s == pytest.approx(3 * m + bubble(pp))


def test_every_optimizer_waits_for_the_gradient_norm():
    # The last of two stages ends its passes 2 s early, and then waits for the first.
    assert hand_priced(PASSES | {Duty.OPTIMIZER: 5}, places=1, gpus=2, pp=2, global_batch=1) == pytest.approx(6 + 5)


def test_a_gradient_goes_back_over_the_hop_that_its_activations_came():
    step = step_of(gpus=16, tp=4, pp=4, global_batch=4)
    wire_s = step.table[:, :, [column.duty for column in step.columns].index(Duty.SEND), 2]
    forward, backward = wire_s[:-1, 0], wire_s[1:, 1]
    assert list(forward) == list(backward)
    assert forward[1] > 3 * forward[0] == 3 * forward[2]


def test_groups_that_do_not_tile_the_nodes_go_at_the_pace_of_the_one_that_straddles():
    def links(gpus_per_node):
        replay = replayer(gpus=24, gpus_per_node=gpus_per_node, tp=4, global_batch=6).replay()
        return {route.link for route in replay.forecast.workload.routes if route.group == "tp"}

    assert (links(8), links(6)) == ({Link.SCALE_UP}, {Link.NETWORK})


def test_tiny_kernels_take_as_long_as_their_launches():
    small, smaller = (
        replayer(seq=seq, hidden=64, heads=4, kv_heads=4, ffn=64, vocab=64, step_s=None, cuda_graphs=False)
        for seq in (32, 16)
    )
    launches = sum(
        k.launches * n
        for works in program_of(job_of(small.recorded.facts)).chunks[0].work
        for work, n in works
        for k in work.kernels
    )
    assert small.predict().compute_s == pytest.approx(smaller.predict().compute_s, rel=1e-3)
    assert small.predict().compute_s >= 8 * launches * fitted_constants().host_s["tuned"]
    assert small.predict(facts_from({"cuda_graphs": True})).compute_s < small.predict().compute_s / 5


def test_a_new_model_widens_the_range():
    assert api.replay(described(), {"model": "llama3-70b", "tp": 8}).errors["a new model"] >= 0.1


def test_racks_of_72_have_no_cliff():
    job = replayer(
        **dict.fromkeys(LLAMA_8B),
        model="deepseek-v3",
        gpu="gb200",
        gpus=1024,
        pp=2,
        ep=64,
        global_batch=4096,
        step_s=None,
    )
    steps_s = [job.predict(facts_from({"gpus": gpus})).step_s for gpus in range(1024, 2049, 128)]
    assert max(steps_s) < 1.1 * min(steps_s)


def test_overlapped_gradients_expose_only_their_last_bucket():
    prices = PASSES | {Duty.LAST_REDUCE: 1, Duty.LATE_REDUCE: 1}
    facts = {"global_batch": 64, "zero": 0, "bucket_bytes": 1_700_000_000}  # 16.06 GB of gradients make 10 buckets.
    assert hand_priced(prices, **facts, overlap_dp=False) == pytest.approx(2 * 3 + 1)
    assert hand_priced(prices, **facts, overlap_dp=True) == pytest.approx(2 * 3 + 1 / 10)


def test_zero3_is_bound_by_its_gathers_once_they_outlast_compute():
    prices = PASSES | {Duty.GATHER: 8}
    assert hand_priced(prices, global_batch=64, zero=3) == pytest.approx(2 * 16 + 2 / 32)


layouts = st.fixed_dictionaries(
    {
        "tp": st.sampled_from([1, 2, 8]),
        "pp": st.sampled_from([1, 2, 4]),
        "vpp": st.sampled_from([1, 3]),
        "cp": st.sampled_from([1, 2]),
        "zero": st.integers(0, 3),
        "gpus": st.sampled_from([64, 192]),
        "global_batch": st.sampled_from([192, 960]),
        "recompute": st.sampled_from(["none", "selective", "full"]),
        "overlap_dp": st.booleans(),
        "overlap_gather": st.booleans(),
        "tied_embeddings": st.booleans(),
        "experts": st.sampled_from([1, 8]),
        "pipeline_schedule": st.sampled_from(["1f1b", "gpipe"]),
        "gpu": st.sampled_from(["a100", "h100", "gb200", "mi300x", "l40s"]),
    }
)


@given(layouts)
def test_any_layout_finishes_adds_up_and_stays_below_the_peak(layout):
    prediction = replayer().predict(facts_from(layout | {"ep": min(2, layout["experts"])}))
    parts = [prediction.compute_s, prediction.exposed_comm_s, prediction.bubble_s, prediction.unexplained_s]
    assert sum(parts) == pytest.approx(prediction.step_s)
    assert prediction.step_low_s < prediction.step_s < prediction.step_high_s
    assert prediction.memory.verdict == "does not fit" if prediction.mfu is None else 0 < prediction.mfu < 1


@given(layouts, st.floats(1, 30))
def test_a_what_if_that_changes_nothing_returns_the_baseline(layout, slowdown):
    unanchored_s = replayer(**layout, step_s=None).predict().step_s
    prediction = replayer(**layout, step_s=slowdown * unanchored_s).predict(facts_from(layout))
    assert prediction.changed == []
    assert prediction.step_s == prediction.baseline_step_s == pytest.approx(slowdown * unanchored_s)
    assert prediction.unfitted_step_s == pytest.approx(unanchored_s)


@given(layouts, st.sampled_from([25, 200, 1600]))
def test_a_faster_network_never_lengthens_the_step(layout, node_gbps):
    assume(layout["pp"] == 1)  # A pipeline's transfers can meet on a link by chance.
    slow, fast = (replayer().replay(facts_from(layout | {"node_gbps": node_gbps * n})).timeline.step_s for n in (1, 2))
    assert fast <= slow * (1 + 1e-9)


modern_layouts = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["llama3-1b", "deepseek-v2-lite", "gpt-oss-20b"]),
        "framework": st.sampled_from(["megatron-core", "deepspeed", "torchtitan"]),
        "tp": st.sampled_from([1, 2]),
        "cp": st.sampled_from([1, 2]),
        "pp": st.sampled_from([1, 2, 4]),
        "pipeline_schedule": st.sampled_from(sorted(schedules())),
        "zero": st.integers(0, 3),
        "shard_size": st.sampled_from([None, 2]),
        "token_dispatcher": st.sampled_from(["alltoall", "allgather", "deepep"]),
        "recompute": st.sampled_from(["none", "full"]),
        "overlap_dp": st.booleans(),
        "overlap_gather": st.booleans(),
    }
)


@given(modern_layouts)
def test_parse_and_replay_move_the_same_bytes(layout):
    trace = described(**dict.fromkeys(LLAMA_8B), **layout, ep=1 if "llama" in layout["model"] else 4, step_s=None)
    rows = trace.comm().filter(pl.col("op") != "recv").collect()
    parsed = Counter()
    for role, size_bytes, calls in rows.select("group_name", "size_bytes", "calls_per_step").rows():
        parsed[role] += size_bytes * calls
    workload, replayed = Replayer(trace, api.hardware()).replay().forecast.workload, Counter()
    for route, size_bytes in zip(workload.transfers.route, workload.transfers.size_bytes, strict=True):
        replayed[workload.routes[route].group] += size_bytes * len(workload.routes[route].senders)
    assert replayed == pytest.approx(parsed)


def test_folding_makes_the_work_independent_of_the_gpu_count():
    small, large = (
        replayer(tp=8, pp=4).replay(facts_from({"gpus": gpus})).forecast.workload for gpus in (1024, 131072)
    )
    assert len(small.duration_s) == len(large.duration_s)
    assert sum(map(len, large.stands_for.values())) == 131072


def test_a_new_gpu_count_keeps_the_batch_per_rank_unless_told():
    assert api.replay(described(), {"gpus": 64}).target["global_batch"] == 512
    strong = api.replay(described(), {"gpus": 64, "global_batch": 256})
    assert 6.3 / 2 < strong.step_s < 6.3 / 2 * 1.1


def test_a_new_gpu_brings_its_usual_node_unless_told():
    recorded = described(gpu="a100", gpus_per_node=4, node_gbps=100, step_s=15)
    usual, own = (api.replay(recorded, {"gpu": "h100"} | more).target for more in ({}, {"node_gbps": 400}))
    assert (usual["gpus_per_node"], usual["node_gbps"], own["node_gbps"]) == (8, 3200, 400)


def test_cost_bills_whole_nodes():
    prediction = api.replay(described(gpus=12, global_batch=96), catalog=api.hardware(prices={"h100": 3.6}))
    assert prediction.usd_per_step == pytest.approx(16 * 3.6 * 6.3 / 3600)
    assert prediction.usd_per_billion_tokens == pytest.approx(16 * 0.001 * 6.3 / (96 * 8192) * 1e9)


def test_a_stalled_run_gains_little_from_a_faster_gpu_and_its_range_spans_the_causes():
    prediction = api.replay(described(step_s=60), {"gpu": "b200"})
    assert prediction.measured_mfu == pytest.approx(0.056, abs=0.005)
    assert prediction.unexplained_s > 45
    assert prediction.step_s > 52
    assert prediction.step_low_s < 60 * 0.6  # Had the stall been slow kernels.
    assert any("cannot explain" in warning for warning in prediction.warnings)


def test_time_that_only_slow_transfers_could_absorb_may_be_a_stall():
    slow_network = {"global_batch": 32, "fabric": "ethernet", "node_gbps": 25}
    modelled_s = api.replay(described(**slow_network, step_s=None)).step_s
    healthy, strained = (
        api.replay(described(**slow_network, step_s=factor * modelled_s), {"node_gbps": 3200}) for factor in (1.1, 1.8)
    )
    assert strained.unexplained_s == 0
    # Of the 80% excess, the 45% beyond what compute could be off by may stay on any network.
    assert healthy.step_high_s - healthy.step_s < 0.1 * modelled_s
    assert strained.step_high_s - strained.step_s > 0.4 * modelled_s
    assert [any("as slow as modelled" in text for text in each.warnings) for each in (healthy, strained)] == [0, 1]


def test_a_network_that_sockets_cannot_fill_is_named():
    sockets, rdma = (api.replay(described(), {"fabric": fabric, "node_gbps": 400}) for fabric in ("ethernet", "roce"))
    assert sockets.step_s == api.replay(described(), {"fabric": "ethernet", "node_gbps": 100}).step_s > rdma.step_s
    assert any("at most 100 of the node's 400 Gb/s" in warning for warning in sockets.warnings)
    assert not rdma.warnings


def test_a_step_that_beats_the_hardware_is_refused():
    with pytest.raises(InputError, match=r"6\d\d% of the GPUs' peak.*gpu=h100"):
        api.replay(described(step_s=0.5))


def test_the_range_widens_with_distance_defaults_and_unmeasured_hardware():
    def width(what_if, **facts):
        prediction = api.replay(described(**facts), what_if)
        return np.log(prediction.step_high_s / prediction.step_low_s)

    assert width({}) == 0
    assert width({"gpus": 64}) < width({"gpus": 4096})
    assert width({"gpu": "b200"}, zero=1, recompute="none", precision="bf16") < width({"gpu": "b200"})
    assert width({"gpu": "b200"}) < width({"gpu": "mi300x"})
    assert width({"gpu": "h100"}, gpu="a100", step_s=15) < width({"gpu": "b200"}, gpu="a100", step_s=15)
    assert width({"gpu": "b200"}) < width({"gpu": "b200"}, step_s=None)


def test_a_target_that_does_not_fit_gets_its_time_and_a_warning():
    prediction = api.replay(described(), {"micro_batch": 8})
    assert (prediction.fits, prediction.step_s > 0) == (False, True)
    assert any("does not fit" in warning for warning in prediction.warnings)


def test_a_parameter_count_is_enough_for_a_new_gpu_but_not_for_a_new_layout():
    shapeless = described(**dict.fromkeys(LLAMA_8B), params=8_030_000_000)
    prediction = api.replay(shapeless, {"gpu": "b200"})
    assert prediction.step_s == pytest.approx(api.replay(described(), {"gpu": "b200"}).step_s, rel=0.05)
    assert prediction.fits is None
    assert any("unchecked" in warning for warning in prediction.warnings)
    with pytest.raises(api.InputError, match=r"changing tp needs .* --assume layers=\.\.\. --assume hidden="):
        api.replay(shapeless, {"tp": 2})


def test_the_recorded_gpu_is_needed_only_to_change_it():
    assert api.replay(described(gpu=None), {"node_gbps": 25}).step_s > 6.3
    with pytest.raises(api.InputError, match=r"add --assume gpu=\.\.\."):
        api.replay(described(gpu=None), {"gpu": "b200"})


def test_offload_adds_host_time_that_more_gpus_share():
    offloaded = described(offload="optimizer", step_s=None)
    # 8.03 B parameters over 32 ranks: 4 bytes each at 47 GB/s of PCIe, and 8 ranks' Adam at 4 B a second.
    assert api.replay(offloaded).unexplained_s == pytest.approx(0.251 * 4 / 47.25 + 0.251 * 8 / 4, rel=0.01)
    assert api.replay(offloaded, {"gpu": "b200"}).unexplained_s == pytest.approx(0.523, rel=0.01)
    assert api.replay(offloaded, {"gpus": 64}).unexplained_s == pytest.approx(0.523 / 2, rel=0.01)


def test_hpz_keeps_the_backward_gathers_off_the_network():
    slow_network = described(zero=3, node_gbps=100, step_s=None)
    # Of three equal transfers per micro-batch, two are left.
    assert api.replay(slow_network, {"hpz": 8}).step_s / api.replay(slow_network).step_s == pytest.approx(
        2 / 3, abs=0.04
    )


def test_the_slowest_stage_of_a_mixed_pipeline_sets_the_pace():
    ask = replayer(pp=2, step_s=None).replay
    mixed, slow = (ask(stage_gpus=gpus).timeline.step_s for gpus in (["h100", "a100"], ["a100", "a100"]))
    assert 0.9 * slow < mixed < slow


@pytest.mark.parametrize(
    ("what_if", "message"),
    [
        ({"tp": 3}, "does not divide 32 GPUs"),
        ({"global_batch": 100}, "does not divide global_batch=100"),
        ({"ep": 2}, "experts"),
        ({"zero": 3, "hpz": 7}, "hpz=7 does not divide the 32"),
        ({"zero": 2, "offload": "all"}, "offload=all is a part of ZeRO-3, and zero=2"),
        ({"pp": 4, "global_batch": 32, "pipeline_schedule": "dualpipev"}, "needs twice pp=4"),
        ({"pp": 2, "chunk_layers": "20+20"}, "40 layers in 2 chunks, and the job has layers=32"),
    ],
)
def test_a_layout_that_does_not_divide_is_refused(what_if, message):
    with pytest.raises(api.InputError, match=message):
        api.replay(described(), what_if)


def test_asking_for_a_default_is_no_change():
    assert api.replay(described(), {"precision": "bf16", "zero": 1, "overlap_tp": True, "pp": 1}).changed == []


def test_a_cluster_file_holds_under_any_spelling_of_its_gpu(write):
    cluster, recorded = write('gpu = "h100-sxm"\nnode_gbps = 400\n'), described(gpu="a100", step_s=15)
    assert api.replay(recorded, {"gpu": "H100"}, cluster=cluster).target["node_gbps"] == 400
    assert api.replay(recorded, {"gpu": "b200"}, cluster=cluster).target["node_gbps"] == 3200
    assert api.replay(recorded, {"gpu": "b200"}, cluster=write("node_gbps = 50\n")).target["node_gbps"] == 50


def test_a_cluster_file_that_completes_the_recorded_run_says_so(write):
    prediction = api.replay(described(gpu=None), cluster=write('gpu = "h100"\n'))
    assert any("recorded on this cluster too (gpu=h100-sxm)" in warning for warning in prediction.warnings)


def test_fp8_needs_a_gpu_that_has_it():
    assert "a100-sxm-80gb has no fp8" in api.replay(described(), {"gpu": "a100", "precision": "fp8"}).warnings[-1]
    with pytest.raises(api.InputError, match="--assume gpu="):
        api.replay(described(gpu=None), {"precision": "fp8"})


def test_a_dense_model_does_not_inherit_top_k():
    moe = described(experts=8, top_k=2, step_s=None)
    assert api.replay(moe, {"experts": 1}).step_s == api.replay(described(step_s=None)).step_s
    with pytest.raises(api.InputError, match="top_k=9 is more than experts=8"):
        api.replay(moe, {"top_k": 9})


def test_a_misspelt_framework_is_not_taken_silently():
    with pytest.raises(api.UsageError, match="did you mean nemo"):
        described(framework="nemmo")
    with pytest.raises(api.UsageError, match="unknown framework"):
        api.replay(described(), {"framework": "nemmo"})
