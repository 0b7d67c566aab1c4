"""Replays of small recordings whose outcome can be worked out by hand."""

import polars as pl
import pytest

from commtrace import api
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from

MS = 1_000_000
# A GPU twice as fast as the A100 in every respect, with the same links.
TWICE_AS_FAST = """
[gpus.double]
generation = "ampere"
bf16_tflops = 624
memory_gb = 80
memory_tb_per_s = 4.078
scale_up = "switch"
scale_up_gb_per_s = 300
pcie_gb_per_s = 31
node_gbps = 1600
"""


@pytest.fixture
def catalog(write):
    return api.hardware(write(TWICE_AS_FAST, "catalog.toml"))


def profile(rows, step_ms, dependencies=(), gpus=2, **facts):
    """Rows are (rank, stream, name, launch, start, duration, call) in ms; a row with a call is a 1 GB all-reduce."""
    events = pl.DataFrame(
        rows, ["rank", "stream", "name", "launch_ns", "start_ns", "duration_ns", "call"], orient="row"
    )
    is_comm = pl.col("call").is_not_null()
    events = events.with_row_index("event").with_columns(
        pl.col("launch_ns", "start_ns", "duration_ns") * MS,
        kind=pl.when(is_comm).then(pl.lit("comm")).otherwise(pl.lit("compute")),
        op=pl.when(is_comm).then(pl.lit("all_reduce")),
        size_bytes=pl.when(is_comm).then(10**9),
        group=pl.when(is_comm).then(0),
        step=0,
    )
    return Trace.of(
        facts_from({"gpu": "a100-sxm-80gb", "gpus": gpus, "gpus_per_node": 1, "node_gbps": 100} | facts),
        events=events,
        groups=pl.DataFrame({"group": 0, "name": "dp", "size": gpus, "ranks": [list(range(gpus))]}),
        steps=pl.DataFrame({"step": [0], "duration_ns": step_ms * MS}),
        dependencies=pl.DataFrame(list(dependencies), ["rank", "event", "after"], orient="row"),
    )


def test_queued_kernels_speed_up_and_kernels_that_wait_for_the_host_do_not(catalog):
    queued = profile([(0, 0, "gemm", n / 10, 100 * n, 100, None) for n in range(4)], step_ms=400)
    starved = profile([(0, 0, "gemm", 100 * n, 100 * n + 1, 10, None) for n in range(4)], step_ms=311)
    assert api.replay(queued, {"gpu": "double"}, catalog=catalog).step_s == pytest.approx(0.200, rel=1e-3)
    assert api.replay(starved, {"gpu": "double"}, catalog=catalog).step_s == pytest.approx(0.306, rel=1e-3)


def test_a_host_that_was_blocked_on_the_gpu_goes_on_sooner(catalog):
    rows = [(0, 0, "gemm", 0, 1, 100, None), (0, 0, "gemm", 110, 111, 100, None)]
    blocked = profile(rows, step_ms=211, dependencies=[(0, 1, 0)])
    assert api.replay(blocked, {"gpu": "double"}, catalog=catalog).step_s == pytest.approx(0.111, rel=1e-3)


def test_kernels_scale_with_the_resource_that_bounds_their_class():
    def on_h200(name):
        return api.replay(profile([(0, 0, name, 0, 0, 100, None)], 100, gpu="h100-sxm"), {"gpu": "h200"}).step_s

    # The H200 has the H100's cores and power, and 1.43 times its memory bandwidth.
    for name in ("sm90_xmma_gemm_bf16", "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT", "flash_fwd_kernel"):
        assert on_h200(name) == pytest.approx(0.1, rel=0.02)
    assert 0.1 / 1.43 < on_h200("vectorized_elementwise_kernel") < 0.085


def test_waiting_is_recomputed_and_only_the_transfer_follows_the_network():
    rows = [
        *[(0, 0, "gemm", 0, 0, 100, None), (0, 0, "nccl", 1, 100, 290, 0)],
        *[(1, 0, "gemm", 0, 0, 300, None), (1, 0, "nccl", 1, 300, 90, 0)],
    ]
    prediction = api.replay(profile(rows, step_ms=390), {"node_gbps": 200})
    assert prediction.baseline_step_s == pytest.approx(0.390)
    assert prediction.step_s == pytest.approx(0.300 + 0.045, abs=0.002)
    assert (prediction.compute_s, prediction.bubble_s) == pytest.approx((0.2, 0.1), abs=0.002)


def test_a_transfer_hidden_behind_compute_costs_nothing_until_it_outlasts_it():
    rows = [(0, 0, "gemm", 0, 0, 200, None), (0, 1, "nccl", 0, 0, 90, 0), (0, 0, "adam", 1, 200, 10, None)]
    trace = profile(rows, step_ms=210, dependencies=[(0, 2, 1)])
    assert api.replay(trace, {"node_gbps": 50}).step_s == pytest.approx(0.210)
    slow = api.replay(trace, {"node_gbps": 25})
    assert slow.step_s == pytest.approx(4 * 0.090 + 0.010, rel=0.02)
    assert "1 of 2 ranks were recorded; the others are modelled on them." in slow.assumptions


def log(calls, step_ms, steps=5, **facts):
    """Each step repeats `calls`, which are (op, gigabytes, gap before, duration) in ms."""
    rows, clock_ms = [], 0
    for step in range(steps):
        clock_ms = step * step_ms
        for op, gigabytes, gap_ms, duration_ms in calls:
            rows.append((step, op, int(gigabytes * 1e9), (clock_ms + gap_ms) * MS, duration_ms * MS))
            clock_ms += gap_ms + duration_ms
    events = pl.DataFrame(rows, ["step", "op", "size_bytes", "start_ns", "duration_ns"], orient="row")
    known = {"gpu": "a100-sxm-80gb", "gpus": 2, "gpus_per_node": 1, "node_gbps": 100, "comms_logger": True, "zero": 3}
    return Trace.of(
        facts_from(known | facts),
        events=events.with_columns(rank=0, stream=0, group=0, asynchronous=True),
        groups=pl.DataFrame({"group": [0], "name": "dp", "size": 2}),
        steps=pl.DataFrame({"step": range(steps), "duration_ns": step_ms * MS}).with_columns(
            start_ns=pl.col("step") * step_ms * MS
        ),
    )


# A 2 GB gather over two ranks moves 1 GB each way: 80 ms at 100 Gb/s, were the link perfect.
GATHERS = [("all_gather", 2, 0, 90), *[("all_gather", 2, 200, 90)] * 3]


def test_a_logged_run_is_given_as_logged_and_with_the_logger_off():
    prediction = api.replay(log(GATHERS, step_ms=1160))
    assert prediction.step_s == pytest.approx(4 * (0.090 + 0.200))
    # Only the first gather stays exposed, and compute is a little slower beside the others.
    assert 0.090 + 0.800 < prediction.logger_off_step_s < 0.090 + 0.800 * 1.1


def test_a_faster_network_shortens_a_logs_calls_but_not_its_gaps():
    assert api.replay(log(GATHERS, 1160), {"node_gbps": 200}).step_s == pytest.approx(0.8 + 4 * 0.045, rel=0.01)


def test_time_in_calls_that_no_transfer_explains_stays_and_widens_the_range():
    prediction = api.replay(log([("all_gather", 2, 100, 900)], 1000), {"node_gbps": 200})
    assert prediction.step_s > 0.93
    assert prediction.step_low_s < 0.1 + 0.9 / 2


def test_more_replicas_send_more_of_the_buffer():
    two, sixteen = (api.replay(log(GATHERS, 1160), {"gpus": gpus}).exposed_comm_s for gpus in (2, 16))
    assert sixteen / two == pytest.approx((15 / 16) / (1 / 2), rel=0.1)


def test_gaps_gain_from_a_faster_gpu_only_as_far_as_the_model_fills_them(catalog):
    def gain(params):
        trace = log(GATHERS, 1160, params=params, seq=2048, global_batch=4, micro_batch=2)
        return (
            1.160 - api.replay(trace, {"gpu": "double", "gpus_per_node": 1, "node_gbps": 100}, catalog=catalog).step_s
        )

    assert gain(7 * 10**9) == pytest.approx(0.8 / 2, rel=0.05)
    assert gain(10**6) < 0.01


def test_totals_replay_in_aggregate_once_their_steps_are_known():
    events = pl.DataFrame({"op": ["all_reduce"], "size_bytes": 10**9, "calls": 40, "duration_ns": 90 * MS})
    totals = log(GATHERS, 1).replace(events=events.with_columns(rank=0, group=0, timing=pl.lit("mean")), steps=None)
    with pytest.raises(api.InputError, match=r"--assume step_s=\.\.\. --assume steps="):
        api.replay(totals)
    prediction = api.replay(totals, {"node_gbps": 200}, assume={"steps": 10, "step_s": 1.0})
    assert prediction.step_s == pytest.approx(1.0 - 4 * 0.045, rel=0.01)


def test_calls_that_beat_the_link_are_warned_of():
    trace = log([("all_gather", 2, 500, 1)], 1000)
    assert any("faster than the recorded cluster's links" in warning for warning in api.replay(trace).warnings)


def test_calls_timed_only_to_enqueue_are_priced_from_their_size():
    trace = log([("all_gather", 2, 500, 1)], 1000)
    prediction = api.replay(
        trace.replace(events=trace.events.with_columns(timing=pl.lit("enqueue"))), {"node_gbps": 10}
    )
    assert prediction.baseline_step_s == pytest.approx(1.0)
    assert prediction.step_s == pytest.approx(1.0 + 9 * 0.088, rel=0.05)
    assert any("look faster than the link" in warning for warning in prediction.warnings)


def test_a_generated_workloads_untimed_collectives_are_priced_from_their_size():
    timed = profile([(0, 0, "gemm", 0, 0, 100, None), (0, 0, "nccl", 0, 100, 90, 0)], step_ms=190)
    untimed = pl.when(pl.col("kind") == "compute").then("duration_ns")
    generated = timed.replace(events=timed.events.with_columns(duration_ns=untimed, start_ns=None), steps=None)
    assert api.replay(generated).step_s == pytest.approx(0.100 + 0.088, rel=0.03)


def test_an_unnamed_network_is_the_one_that_the_quickest_transfers_show():
    unnamed = log([("all_gather", 2, 100, 900)], 1000, node_gbps=None)
    prediction = api.replay(unnamed, {"node_gbps": 100})
    assert prediction.run["node_gbps"] == pytest.approx(10, rel=0.1)
    assert prediction.step_s == pytest.approx(0.1 + 0.09, rel=0.05)
    assert any("as its own times show" in line for line in prediction.assumptions)
    assert "node_gbps" not in api.replay(log([("all_gather", 2, 100, 45)], 145, node_gbps=None)).run


def test_a_logs_memory_fit_is_checked_once_the_shape_is_known():
    shape = {"layers": 32, "hidden": 4096, "seq": 2048, "global_batch": 2, "recompute": "full"}
    assert api.replay(log(GATHERS, 1160)).fits is None
    assert api.replay(log(GATHERS, 1160, **shape)).fits is True
    assert api.replay(log(GATHERS, 1160, **shape), {"gpu": "a100-40gb"}).fits is False


def test_a_profile_scales_out_only_at_its_own_batch_per_gpu():
    rows = [(0, 0, "gemm", 0, 0, 100, None), (0, 0, "nccl", 1, 100, 90, 0)]
    trace = profile(rows, step_ms=190, global_batch=8)
    assert api.replay(trace, {"gpus": 4}).builder == "events"
    with pytest.raises(api.InputError, match="--assume params="):
        api.replay(trace, {"gpus": 4, "global_batch": 8})


def test_a_log_refuses_a_batch_that_its_ranks_cannot_share():
    with pytest.raises(api.InputError, match="does not divide global_batch=4"):
        api.replay(log(GATHERS, 1160, global_batch=4), {"gpus": 16, "global_batch": 4})


def test_a_long_pause_that_ends_as_the_gpu_runs_dry_is_taken_for_a_wait(catalog):
    rows = [(0, 0, "gemm", 0, 1, 100, None), (0, 0, "gemm", 102, 103, 100, None)]
    assert api.replay(profile(rows, 203), {"gpu": "double"}, catalog=catalog).step_s == pytest.approx(0.103, rel=1e-3)


def test_a_gpu_without_bf16_is_slow_in_it_and_no_miracle_in_fp16(samples):
    def compute_s(**what_if):
        return api.replay(samples / "profiler/synthetic_gpu_8rank", what_if).compute_s

    assert 4 * compute_s() < compute_s(gpu="v100", precision="fp16") < compute_s(gpu="v100") / 2
