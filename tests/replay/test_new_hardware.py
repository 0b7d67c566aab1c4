"""What-ifs of GPUs and precisions, memory verdicts, and rates from a trace."""

import json

import pytest

from commtrace import api
from commtrace.replay.compute.constants import fitted_constants
from commtrace.runtime.errors import InputError
from tests.replay.test_from_facts import described


def test_a_narrow_precision_gains_less_than_its_peak_and_nothing_without_units():
    fp8, fp4 = (api.replay(described(), {"precision": name}) for name in ("fp8", "nvfp4"))
    assert 6.3 / 1.7 < fp8.step_s < 6.3 / 1.15
    assert fp4.step_s >= 0.97 * fp8.step_s  # An H100 runs it as fp8.
    on_ampere = api.replay(described(gpu="a100", step_s=18), {"precision": "fp8"})
    assert on_ampere.step_s == pytest.approx(18, rel=0.03)
    assert any("fp8" in warning for warning in on_ampere.warnings)


def test_effects_add_up_and_name_the_network_that_came_with_the_gpu():
    prediction = api.replay(described(gpu="a100", step_s=18, node_gbps=50), {"gpu": "b200", "precision": "fp8"})
    saved_s = {effect.change: effect.saved_s for effect in prediction.effects}
    assert set(saved_s) == {"gpu", "network", "precision"} and min(saved_s.values()) > 0
    assert sum(saved_s.values()) == pytest.approx(18 - prediction.step_s)
    assert "node_gbps" in prediction.changed


def test_a_gpu_without_measurements_borrows_says_so_and_has_a_wider_range():
    prediction = api.replay(described(), {"gpu": "mi350x"})
    assert "a GPU without measurements" in prediction.errors
    assert any("mi355x" in line for line in prediction.assumptions + prediction.warnings)


def test_memory_starts_from_the_logged_peak_and_is_unsure_near_the_limit():
    roomy, tight = (api.replay(described(peak_memory_bytes=gib * 2**30), {"gpu": "h800"}).memory for gib in (55, 76))
    assert roomy.allocated_bytes == pytest.approx(55 * 2**30) and roomy.needed_bytes > roomy.allocated_bytes
    assert (roomy.verdict, tight.verdict) == ("fits", "may not fit")


def test_what_cannot_fit_has_no_cost_and_no_throughput():
    prediction = api.replay(described(), {"micro_batch": 8})
    assert (prediction.fits, prediction.usd_per_step, prediction.tokens_per_s) == (False, None, None)


def matmuls(write, count, tflops, gpu="NVIDIA H100 80GB HBM3"):
    """A synthetic trace of cubes 8,192 wide."""
    time_us, events = 2 * 8192**3 / tflops / 1e6, []
    for n in range(count):
        host, start_us = {"ph": "X", "pid": 1, "tid": 1}, 10_000 * n
        shapes, link = {"Input Dims": [[8192, 8192], [8192, 8192]]}, {"correlation": n + 1, "stream": 7, "device": 0}
        events += [
            host | {"cat": "cpu_op", "name": "aten::mm", "ts": start_us, "dur": 50, "args": shapes},
            host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": start_us + 10, "dur": 5, "args": link},
            host | {"cat": "kernel", "name": "nvjet_tst_coopA", "ts": start_us + 20, "dur": time_us, "args": link},
        ]
    return write(json.dumps({"deviceProperties": [{"id": 0, "name": gpu}], "traceEvents": events}), "a.pt.trace.json")


def test_one_gpus_trace_gives_its_rates_to_every_what_if(cli, write, tmp_path):
    (rate,) = cli.json("calibrate", matmuls(write, 8, 400), "-o", tmp_path / "ours.toml")["kernels"]
    beside_s = fitted_constants().shapes.matmul_traffic * 3 * 2 * 8192**2 / 3.1e12  # Its operands' traffic.
    assert rate["measured"] == pytest.approx(400 / (1 - beside_s / (2 * 8192**3 / 400e12)), rel=0.01)
    run = described(gpu="a100", step_s=18)
    ours, usual = api.replay(run, cluster=tmp_path / "ours.toml"), api.replay(run, {"gpu": "h100"})
    assert 1.3 < ours.step_s / usual.step_s < 1.7  # The usual rate is 1.7 times this, and matmuls are most of a step.


@pytest.mark.parametrize(("count", "tflops", "words"), [(2, 400, "record_shapes=True"), (8, 1500, "correct the GPU")])
def test_a_trace_that_cannot_calibrate_says_why(write, count, tflops, words):
    with pytest.raises(InputError, match=words):
        api.calibrate(matmuls(write, count, tflops))
