import polars as pl

from commtrace import api
from tests.parsers.kineto.traces import Rank, comm, load, shapes, waits


def test_a_blocking_collective_follows_its_input_and_holds_up_the_next_kernel(tmp_path):
    rank = Rank()
    rank.kernel("earlier", 0, 5, 50)
    rank.kernel("input", 2, 51, 100)
    rank.collective(4, 103, 300)
    rank.kernel("consumer", 6, 303, 400)
    trace = load(tmp_path, rank)
    assert waits(trace) == {("all_reduce", "input"): "derived", ("consumer", "all_reduce"): "derived"}
    assert comm(trace)["asynchronous"].to_list() == [False]


def test_a_hidden_collective_is_needed_by_the_optimizer_and_not_by_a_kernel_that_starts_as_it_ends(tmp_path):
    rank = Rank()
    rank.kernel("input", 0, 5, 100)
    rank.collective(2, 103, 300)
    rank.kernel("beside", 4, 101, 299)
    rank.kernel("chance", 6, 301, 500)
    rank.event("user_annotation", "Optimizer.step#SGD.step", 8, 20)
    rank.kernel("update", 10, 501, 600)
    trace = load(tmp_path, rank)
    assert waits(trace) == {("all_reduce", "input"): "derived", ("update", "all_reduce"): "assumed"}
    assert comm(trace)["asynchronous"].to_list() == [True]


def test_a_prefetch_is_needed_where_the_host_asks_compute_to_wait(tmp_path):
    rank = Rank()
    rank.collective(0, 5, 50, "_allgather_base")
    rank.kernel("layer 1", 2, 6, 100)
    rank.call("cudaStreamWaitEvent", 4)
    rank.kernel("layer 2", 6, 101, 200)
    assert waits(load(tmp_path, rank)) == {("layer 2", "all_gather"): "derived"}


def test_recorded_stream_waits_name_the_work_before_the_record(tmp_path):
    rank = Rank()
    rank.kernel("recorded", 0, 5, 10)
    record = rank.call("cudaEventRecord", 2)
    rank.kernel("after the record", 4, 11, 20)
    wait = {"correlation": rank.call("cudaStreamWaitEvent", 600), "device": 0, "stream": 9, "wait_on_stream": 7}
    rank.event("cuda_sync", "Stream Wait Event", 600, 601, 9, wait | {"wait_on_cuda_event_record_corr_id": record})
    rank.kernel("waiter", 700, 705, 710, stream=9)
    assert waits(load(tmp_path, rank)) == {("waiter", "recorded"): "measured"}


def test_what_follows_a_blocked_host_follows_what_it_waited_for(tmp_path):
    rank = Rank()
    rank.kernel("side", 0, 5, 100, stream=9)
    rank.kernel("main", 2, 6, 500)
    rank.call("cudaStreamSynchronize", 4, 505)
    rank.kernel("next side", 900, 905, 910, stream=9)
    rank.kernel("next main", 920, 925, 930)
    assert set(waits(load(tmp_path, rank))) == {("next side", "main"), ("next main", "main")}


def test_an_operator_that_blocks_in_gloo_is_not_compute(tmp_path):
    rank = Rank()
    rank.event("cpu_op", "autograd function", 0, 1000)
    rank.event("cpu_op", "aten::linear", 10, 100)
    rank.event("cpu_op", "aten::mm", 20, 90)
    rank.event("cpu_op", "c10d::_reduce_scatter_base_", 110, 130, args=shapes([50], [100]))
    rank.event("user_annotation", "gloo:all_reduce", 125, 900, tid=5, args=shapes([100]))
    rank.event("cpu_op", "aten::copy_", 880, 890, tid=5)
    rank.event("cpu_op", "aten::div", 910, 990)
    trace = load(tmp_path, rank)
    call = "c10d::_reduce_scatter_base_"
    compute = trace.events.filter(kind="compute").select("name", "duration_ns").rows()
    assert compute == [("aten::linear", 90_000), (call, 15_000), ("aten::div", 80_000)]
    assert comm(trace).select("size_bytes", "launch_ns", "asynchronous").rows() == [(400, 110_000, False)]
    assert set(waits(trace)) == {("reduce_scatter", call), ("aten::div", "reduce_scatter")}


def test_every_captured_gradient_bucket_has_its_call_and_a_waiter(samples):
    trace = api.load(samples / "profiler/gloo_ddp_400mbit")
    buckets = comm(trace)
    assert buckets.height == 2 * 4 * 7
    assert buckets["asynchronous"].all()
    assert buckets.join(trace.dependencies, on=["rank", "event"]).height == buckets.height
    assert (
        buckets.join(trace.dependencies, left_on=["rank", "event"], right_on=["rank", "after"]).height == buckets.height
    )
    gaps = (pl.col("start_ns").shift(-1) - pl.col("start_ns") - pl.col("duration_ns")).over("rank", "stream")
    assert trace.events.select(gaps.min()).item() >= 0
