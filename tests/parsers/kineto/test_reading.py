import contextlib
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.parsers.formats.kineto import document
from commtrace.parsers.formats.kineto.notes import members_of
from commtrace.runtime.errors import InputError, UsageError
from tests.parsers.kineto.traces import NCCL, Rank, comm, has_circle, load, shapes


def busy_rank(rank=0, kernels=20):
    trace = Rank(rank, deviceProperties=[{"id": 0, "name": "NVIDIA H100 80GB HBM3"}, {"id": 1, "name": "other"}])
    trace.step(3, 0, 1000)
    for n in range(kernels):
        trace.kernel(f"gemm<{{lambda()#{n}}}, {{x}}]>", 10 * n, 10 * n + 2, 10 * n + 9)
    trace.collective(500, 510, 600)
    return trace


def events_first(whole):
    return json.dumps({"traceEvents": whole["traceEvents"]} | whole)


LAYOUTS = {
    "compact": lambda whole: json.dumps(whole, separators=(",", ":")),
    "indented": lambda whole: json.dumps(whole, indent=2).replace("\n", "\r\n"),
    "sorted keys": lambda whole: json.dumps(whole, sort_keys=True),
    "header last": events_first,
    "trailing comma": lambda whole: json.dumps(whole)[:-2] + ",\n]}",
    "windows path": lambda whole: events_first(whole)[:-1] + ', "traceName": "C:\\users\\x"}',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_whitespace_key_order_and_block_edges_change_nothing(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(document, "BLOCK_BYTES", 97)
    trace = load(tmp_path, LAYOUTS[layout](busy_rank(1).document()))
    assert trace.events["duration_ns"].to_list() == [7000] * 20 + [90_000]
    assert (trace.inputs[0].used, trace.inputs[0].skipped) == (43, 0)
    assert (trace.ranks["rank"].item(), trace.facts.gpu, trace.facts.gpus) == (1, "h100-sxm", 2)


@pytest.mark.parametrize(
    ("base_ns", "written", "start_ns"),
    [
        (0, "1712195495520871.123", 1712195495520871123),
        (0, "1712195495520871", 1712195495520871000),
        (1735632360000000000, "7314631850703.999", 1742946991850703999),
    ],
)
def test_times_are_exact_nanoseconds(tmp_path, base_ns, written, start_ns):
    rank = Rank(baseTimeNanoseconds=base_ns)
    rank.kernel("gemm", None, 77777, 77778)
    assert load(tmp_path, json.dumps(rank.document()).replace("77777", written)).events["start_ns"].item() == start_ns


def test_malformed_events_are_skipped_and_counted(tmp_path):
    rank = busy_rank()
    rank.event("python_function", "QUOTE", 1, 2)
    rank.events.insert(5, rank.events[2] | {"ts": "soon"})
    rank.kernel("last", 700, 710, 720)
    trace = load(tmp_path, json.dumps(rank.document()).replace("QUOTE", 'say "hi"\x01'))
    assert trace.events.height == 22
    assert trace.inputs[0].skipped == 2
    assert any("2 malformed events" in warning for warning in trace.warnings)


def test_a_truncated_rank_keeps_what_it_has_and_loses_no_other(tmp_path):
    text = json.dumps(busy_rank(1).document())
    trace = load(tmp_path, busy_rank(0), text[: text.index("lambda()#12")], text.replace('"rank": 1', '"x": 0')[:200])
    assert dict(trace.events["rank"].value_counts().rows()) == {0: 21, 1: 12}
    assert any("1.json is cut short" in warning for warning in trace.warnings)
    assert any("2.json holds no timed work" in warning for warning in trace.warnings)


def test_files_without_a_rank_stay_apart(write):
    paths = []
    for n, name in enumerate(("a.json", "b.json", "trace_rank-7.json")):
        whole = busy_rank().document() | {"baseTimeNanoseconds": n}
        del whole["distributedInfo"]
        paths.append(write(json.dumps(whole), name))
    assert dict(api.load(paths).events["rank"].value_counts().rows()) == {0: 21, 1: 21, 7: 21}


def test_recordings_of_one_rank_follow_each_other_and_a_copy_counts_once(tmp_path):
    later = Rank(skew=5000)
    later.step(8, 0, 1000)
    later.kernel("gemm", 1, 2, 3)
    (tmp_path / "copy.json.gz").write_bytes(gzip.compress(json.dumps(busy_rank().document()).encode()))
    trace = load(tmp_path, later, busy_rank())
    assert trace.events["event"].to_list() == list(range(22))
    assert trace.steps["step"].to_list() == [3, 8]


def test_traces_of_different_jobs_are_refused(tmp_path):
    other = busy_rank(1)
    other.header["distributedInfo"]["world_size"] = 4
    with pytest.raises(InputError, match=r"2 jobs.*0\.json \(gpus=2\).*1\.json \(gpus=4\)"):
        load(tmp_path, busy_rank(), other)


def test_kernels_belong_to_the_step_of_their_launch_and_the_closing_stub_is_no_step(tmp_path):
    rank = Rank()
    for number, start, end in ((1, 100, 200), (2, 200, 300), (3, 300, 301)):
        rank.step(number, start, end)
    rank.kernel("before recording", None, 110, 120)
    rank.kernel("lagging", 190, 250, 260)
    rank.kernel("copy", 210, 400, 410, cat="gpu_memcpy")
    rank.event("gpu_user_annotation", "nccl:all_reduce", 250, 260, 7)
    trace = load(tmp_path, rank)
    assert trace.events.select("kind", "step").rows() == [("compute", None), ("compute", 1), ("copy", 2)]
    assert trace.steps["step"].to_list() == [1, 2]


def test_older_traces_give_sizes_through_the_launch_and_groups_through_shapes(tmp_path):
    rank = Rank(world_size=16)
    rank.old_collective("nccl:all_reduce", [10, 100], 10, 20, 30)
    rank.event("cpu_op", "c10d::_allgather_base_", 35, 45, args=shapes([800], [100]))
    rank.old_collective("nccl:_all_gather_base", [100], 40, 50, 60, stream=21)
    rank.kernel("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*)", None, 1, 2, stream=20)
    trace = load(tmp_path, rank)
    rows = comm(trace).select("op", "size_bytes", "group_size").rows()
    assert rows == [("other", None, 16), ("all_reduce", 4000, 16), ("all_gather", 3200, 8)]
    assert set(trace.groups["origin"]) == {"assumed"}


def test_a_batch_of_sends_and_receives_describes_the_kernel_that_follows_it(tmp_path):
    rank = Rank()
    for start, name, elements, peer in ((1, "send", 300, "Dst Rank"), (4, "recv", 500, "Src Rank"), (6, "wait", 0, "")):
        rank.event("cpu_op", "record_param_comms", start, start + 1, args=rank.about(name, elements) | {peer: 1})
    rank.kernel(NCCL, 10, 20, 30, stream=20)
    assert comm(load(tmp_path, rank)).select("op", "size_bytes", "peer").rows() == [("send_recv", 2000, 1)]


def test_communication_is_recognised_by_patterns_that_users_can_extend(tmp_path):
    names = {
        "void rcclGenericKernel<1, false>(ncclDevComm*)": "other",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)": "all_reduce",
        "void vllm::cross_device_reduce_1stage<half, 8>(int)": "all_reduce",
        "void deep_ep::internode::dispatch<false, 8>(int4*)": "all_to_all",
        "void deep_ep::layout::get_dispatch_layout<256>(long)": None,
        "void at::native::reduce_kernel<512, 1>(int)": None,
        "my_ring_allgather": "all_gather",
    }
    rank = Rank()
    for n, name in enumerate(names):
        rank.kernel(name, 10 * n, 10 * n + 1, 10 * n + 2)
    assert load(tmp_path, rank, comm_kernels=["^my_ring"]).events["op"].to_list() == list(names.values())
    with pytest.raises(UsageError, match="not a regular expression"):
        load(tmp_path, comm_kernels=["("])


def test_rocm_launches_name_their_stream_by_a_pointer(tmp_path):
    rank = Rank()
    correlation = rank.call("hipLaunchKernel", 5, stream="0x0")
    rank.event("kernel", "Cijk_Alik", 10, 20, 0, {"device": 2, "stream": 0, "correlation": correlation})
    trace = load(tmp_path, rank)
    assert (trace.events["launch_ns"].item(), trace.facts.backend) == (5000, "rccl")


def test_a_trace_of_the_host_alone_gives_sizes_but_no_bandwidth(tmp_path):
    rank = Rank()
    rank.event("cpu_op", "record_param_comms", 1, 9, args=rank.about("allreduce", 250))
    rank.event("user_annotation", "nccl:all_reduce", 2, 8)
    (row,) = api.parse(load(tmp_path, rank)).rows
    assert (row.size_bytes, row.enqueue_only, row.busbw_bytes_per_s) == (1000, True, None)


@pytest.mark.parametrize(
    ("listed", "size", "ranks"),
    [
        ("[1, 5]", 2, [1, 5]),
        ("[0, 2, 4, ..., 126]", 64, list(range(0, 128, 2))),
        ("[0, 2, 4, ...]", 40, list(range(0, 80, 2))),
        ("[0, 1, 8, ..., 121]", 32, None),
        ("[]", 8, None),
    ],
)
def test_shortened_rank_lists_are_restored_only_if_evenly_spaced(listed, size, ranks):
    assert members_of(listed, size) == ranks


def test_limits_give_a_quick_refusal(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="more than 1,048,576 ranks"):
        load(tmp_path, Rank(world_size=2**30))
    monkeypatch.setattr(document, "MAX_LINE_BYTES", 2**20)
    with pytest.raises(InputError, match="without a whole event"):
        load(tmp_path, '{"schemaVersion": 1, "traceEvents": [{"name": "' + "x" * 2**22)


def test_endless_nesting_costs_only_its_event(tmp_path):
    rank = busy_rank()
    rank.events[1]["args"] = "DEEP"
    trace = load(tmp_path, json.dumps(rank.document()).replace('"DEEP"', "[" * 10**5 + "]" * 10**5))
    assert (trace.events.height, trace.inputs[0].skipped) == (21, 1)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.integers(0, 2000), st.integers(0, 9), st.text('{}[],:"-0123456789e.x\\', max_size=22)), max_size=4
    )
)
def test_damage_gives_a_sound_trace_or_a_refusal(tmp_path, edits):
    text = json.dumps(busy_rank(1, kernels=3).document())
    for position, length, insert in edits:
        text = text[:position] + insert + text[position + length :]
    with contextlib.suppress(InputError):
        trace = load(tmp_path, busy_rank(0, kernels=3), text)
        assert trace.events.filter(rank=0).height >= 4
        assert trace.events["duration_ns"].min() >= 0
        assert not has_circle(trace)


def test_a_step_that_the_host_ran_ahead_in_lasts_as_long_as_its_kernels(tmp_path):
    rank = Rank()
    for step, (start, end) in enumerate(((0, 20), (20, 230))):
        rank.step(step, start, end)
        rank.kernel("gemm", start + 1, 5 + 100 * step, 105 + 100 * step)
    assert load(tmp_path, rank).steps["duration_ns"].to_list() == [100_000, 210_000]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("void deep_ep::legacy::internode::dispatch<8>(int)", "comm"),
        ("void deep_ep::elastic::hybrid_combine_impl<8>(int)", "comm"),
        ("void hybrid_ep::dispatch_kernel<8>(int)", "comm"),
        ("void deep_ep::elastic::combine_reduce_epilogue_impl<8>(int)", "compute"),
        ("void deep_ep::layout::get_dispatch_layout<8>(int)", "compute"),
    ],
)
def test_kernels_that_move_tokens_between_experts(write, name, kind):
    rank = Rank()
    rank.kernel(name, 1, 10, 20)
    events = api.load(write(json.dumps(rank.header | {"traceEvents": rank.events}), "rank0.json")).events
    assert events["kind", "op"].row(0) == (kind, "all_to_all" if kind == "comm" else None)


def test_a_graph_that_the_host_does_not_wait_for_lasts_as_long_as_its_kernels(write):
    rank = Rank()
    rank.collective(1, 2, 3)  # Before the first step, and so in none.
    for step in range(3):
        rank.step(step, 10 + 2 * step, 12 + 2 * step)
        launch, began = rank.call("cudaGraphLaunch", 10 + 2 * step), 20 + 1000 * step
        for n, name in enumerate(("gemm", "gemm", "gemm", NCCL)):
            about = {"device": 0, "stream": n, "correlation": launch} | (
                rank.about("allreduce", 1000) if n == 3 else {}
            )
            rank.event("kernel", name, began + 250 * n, began + 250 * (n + 1), n, about)
    parsed = api.parse(write(json.dumps(rank.header | {"traceEvents": rank.events}), "rank0.json"))
    assert (parsed.step_stats.median_s, parsed.run["cuda_graphs"]) == (1e-3, True)
    assert (parsed.rows[0].calls, parsed.rows[0].calls_per_step) == (4, 1)
