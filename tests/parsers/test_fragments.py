"""Pastes, tables of totals, and the watchdog's lines."""

import gzip
import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats import log_formats
from commtrace.parsers.io.logs import scan_log
from commtrace.parsers.io.sources import Source
from commtrace.runtime.errors import InputError
from tests.parsers import nccl_lines

ONE_FORMAT_EACH = {
    "frameworks/captured_torchtitan_fsdp_tp.log": "torchtitan log",
    "frameworks/captured_trainer_ddp.log": "Trainer log or progress bar",
    "frameworks/synthetic_nemo.log": "Megatron log",
    "frameworks/synthetic_nanotron.log": "nanotron log",
    "fragments/synthetic_profiler_table.log": "PyTorch profiler table",
    "fragments/synthetic_deepspeed_flops_profiler.log": "DeepSpeed flops profiler",
    "fragments/synthetic_neox_pipeline_timers_bare.log": "DeepSpeed log",
    "flight_recorder/captured_watchdog.log": "NCCL watchdog",
    "nccl/synthetic_nccl_debug.log": "NCCL debug log",
    "nccl/synthetic_nccl_tests.log": "nccl-tests",
    "nccl/synthetic_inspector.log": "NCCL Inspector",
}


def timeout(rank, sequence=33, op="ALLREDUCE", sizes="NumelIn=8, NumelOut=8, ", place=None):
    work = f"WorkNCCL(SeqNum={sequence}, OpType={op}, {sizes}Timeout(ms)=600000) ran for 600015 milliseconds"
    own = f"[Rank {rank if place is None else place}] Watchdog caught collective operation timeout: {work}"
    return f"[rank{rank}]:[E714 09:12:40.1 ProcessGroupNCCL.cpp:607] {own} before timing out.\n"


def status(rank, text):
    return f"[rank{rank}]:[E714 09:12:40.2 ProcessGroupNCCL.cpp:1664] {text}\n"


def totals(parsed):
    return {row.op: (row.calls, pytest.approx(row.total_s)) for row in parsed.rows}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (
            "[PG 1 Rank 1] Timeout at NCCL work: 33, last enqueued NCCL work: 35, last completed NCCL work: 32.",
            "group 1",
        ),
        (
            "[PG ID 4 PG GUID 7(TENSOR_MODEL_PARALLEL_GROUP) Rank 1]  failure detected by watchdog at work sequence "
            "id: 33 PG status: last enqueued work: 35, last started work: -1 (), last completed work: 32",
            "tp",
        ),
    ],
)
def test_the_watchdog_gives_the_call_its_group_and_the_counters(write, text, name):
    lines = timeout(5, op="_ALLGATHER_BASE", sizes="NumelIn=8, NumelOut=32, ", place=1) + status(5, text)
    trace = api.load(write(lines + lines))
    assert trace.events["rank", "op", "sequence", "finished", "size_bytes"].rows() == [
        (5, "all_gather", 33, False, None)
    ]
    assert (trace.groups["name", "size"].rows(), trace.counters.rows()) == ([(name, 4)], [(5, 0, 35, 32)])


def test_a_dump_signal_has_the_worlds_counters(write):
    own = "[PG 2 Rank 0] Timeout at NCCL work: 33, last enqueued NCCL work: 33, last completed NCCL work: 32."
    world = (
        "[PG 0 (default_pg) Rank 0] Received a dump signal. Last enqueued NCCL work: 7, last completed NCCL work: 7."
    )
    trace = api.load(write(timeout(0) + status(0, own) + status(0, world)))
    assert trace.counters.join(trace.groups, on="group")["name", "enqueued"].rows() == [("world", 7), ("group 2", 33)]


def test_ranks_that_share_a_place_are_in_sibling_groups(write):
    text = "[PG 3 Rank {}] Timeout at NCCL work: 33, last enqueued NCCL work: 33, last completed NCCL work: 32."
    log = "".join(timeout(rank, place=rank % 2) + status(rank, text.format(rank % 2)) for rank in range(4))
    assert api.load(write(log)).events["rank", "group"].rows() == [(0, 0), (1, 0), (2, 1), (3, 1)]


PASTINGS = {
    "numbered": lambda lines: [f"[{5100 + n}] {line}" for n, line in enumerate(lines)],
    "cat -n": lambda lines: [f"{n:6}\t{line}" for n, line in enumerate(lines, start=98)],
    "quoted and numbered": lambda lines: [f"> {n}: {line}" for n, line in enumerate(lines, start=1)],
    "pdsh": lambda lines: [f"head-node: {line}" for line in lines],
    "wrapped": lambda lines: [line[at : at + 132] for line in lines for at in range(0, len(line) or 1, 132)],
}


@pytest.mark.parametrize("pasting", PASTINGS)
@pytest.mark.parametrize(
    "name",
    [
        "flight_recorder/captured_watchdog.log",
        "frameworks/synthetic_bridge.log",
        "deepspeed/cpu_zero2_summary_only.log",
    ],
)
def test_a_paste_reads_as_its_log(cli, samples, write, name, pasting):
    pasted = write("\n".join(PASTINGS[pasting]((samples / name).read_text().split("\n")[:-1])) + "\n")
    clean, got = (cli.json("parse", path) for path in (samples / name, pasted))
    assert [got[key] for key in ("run", "steps", "collectives")] == [
        clean[key] for key in ("run", "steps", "collectives")
    ]


@settings(max_examples=15)
@given(st.permutations(list(ONE_FORMAT_EACH)))
def test_no_format_claims_anothers_lines(samples, tmp_path_factory, names):
    def view(path, name):
        (format,) = (format for format in log_formats() if format.name == name)
        trace = format.build(scan_log(Source(path, "log"), 0).records[name], [Source(path, "log")], ReadOptions())
        return trace.facts, {table: rows.rows() for table, rows in trace.tables().items()}

    mixed = tmp_path_factory.mktemp("mixed") / "all.log"
    mixed.write_bytes(b"".join((samples / name).read_bytes() + b"\n" for name in names[:3]))
    for name in names[:3]:
        format = ONE_FORMAT_EACH[name]
        assert view(mixed, format) == view(samples / name, format)


@pytest.mark.parametrize(("name", "format"), ONE_FORMAT_EACH.items())
def test_a_sample_is_of_one_format(samples, name, format):
    assert api.load(samples / name).inputs[0].formats == (format,)


def test_the_profilers_table_counts_kernels_and_not_their_host_rows(samples):
    parsed = api.parse(samples / "fragments/synthetic_profiler_table.log")
    assert totals(parsed) == {"all_gather": (660, 18.4), "reduce_scatter": (330, 11.2)}
    assert "76% of the GPU time" in parsed.trace.hints[0]


@pytest.mark.parametrize(("params", "step"), [("6800.0 M", "2.5 s"), ("6.8 B", "2500.0 ms")])
def test_the_flops_profiler(samples, write, params, step):
    text = (samples / "fragments/synthetic_deepspeed_flops_profiler.log").read_text()
    parsed = api.parse(write(text.replace("6800.0 M", params).replace("2.5 s", step)))
    assert parsed.run.items() >= {"gpus": 32, "dp": 8, "tp": 4, "micro_batch": 2, "params": 6.8e9}.items()
    assert (parsed.step_stats.median_s, parsed.run.get("global_batch")) == (2.5, None)


def test_nsights_export_is_a_timeline(cli, samples):
    result = cli.json("analyze", samples / "nsight/synthetic_2gpu.sqlite.gz")
    assert (result["run"]["gpus"], result["run"]["gpu"], result["steps"]["median_s"]) == (2, "h100-sxm", 0.1)
    expected = {"compute_s": 0.07, "transfer_s": 0.02, "waiting_s": 0.01}
    assert {name: result["breakdown"]["parts"][name] for name in expected} == pytest.approx(expected)
    assert [row["rank"] for row in result["stragglers"]] == [1]
    assert "secret" not in json.dumps(result)


def test_the_exports_of_two_nodes_are_one_job(samples, write):
    export = gzip.decompress((samples / "nsight/synthetic_2gpu.sqlite.gz").read_bytes())
    paths = write(export, "node0.sqlite"), write(export.replace(b"step 2", b"other2"), "node1.sqlite")
    trace = api.load(list(paths))
    assert (trace.ranks["rank"].to_list(), trace.groups["size"].to_list()) == ([0, 1, 2, 3], [4])


@pytest.mark.parametrize(
    "text",
    [
        'Time,Total Time,Instances,Avg,Name\n30.0%,180.000 ms,6,30 ms,"ncclDevKernel_AllReduce_Sum(a, b)"\n',
        "Kernels\nTime;Total Time;Instances;Name\n30,0%;180000,0 \u03bcs;6;ncclDevKernel_AllReduce_Sum\n",
        "Time (%),Total Time (ns),Instances,Name\n30.0,180000000,6,ncclDevKernel_AllReduce_Sum\n",
    ],
)
def test_nsights_summary(write, text):
    assert totals(api.parse(write(text, "kernels.csv"))) == {"all_reduce": (6, 0.18)}


def test_nccl_tests_json_counts_the_gpus_of_each_process(cli, samples):
    result = cli.json("parse", samples / "nccl/synthetic_nccl_tests.json")
    assert result["collectives"][-1]["busbw_bytes_per_s"] == pytest.approx(2**29 / 2130e-6 * 2 * 7 / 8)
    assert (result["run"]["gpus"], "EXAMPLE" in json.dumps(result)) == (8, False)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"NVIDIA Tegra Profiler Report \1\2\3\4", "nsys export --type sqlite"),
        (b'{"schema": "1.1.0-chakra.0.0.4", "pid": 1, "nodes": [{"id": 1}]}', "chakra_converter"),
        (b"SQLite format 3\0" + bytes(100) + b"StringIds", "export cannot be read"),
        (b'{"args": ["./all_reduce_perf"], "env": [], "nccl_version": 23007, "results": [', "run the test again"),
    ],
)
def test_what_is_known_but_of_no_use_says_what_would_be(write, content, advice):
    with pytest.raises(InputError, match=advice):
        api.parse(write(content))


def micro_step(step_ms):
    return f"time (ms) | forward_microstep: 100.00 | backward_microstep: 200.00 | step_microstep: {step_ms:.2f}\n"


def test_micro_batches_are_no_steps(write):
    assert api.parse(write(micro_step(0.04) * 9)).step_stats.median_s is None
    whole = (micro_step(0) * 3 + micro_step(50)) * 3
    assert api.parse(write(whole)).step_stats.median_s == pytest.approx(1.25)


def test_bare_timers_of_a_pipeline(samples):
    breakdown = api.analyze(samples / "fragments/synthetic_neox_pipeline_timers_bare.log").breakdown
    parts = breakdown.parts
    assert (breakdown.step_s, parts.compute_s, parts.transfer_s, parts.bubble_s) == pytest.approx(
        (40.3, 5.93, 14.02061, 7.31)
    )


def iteration(step, time_ms, skipped=0):
    timed = f" iteration {step}/900 | elapsed time per iteration (ms): {time_ms} |"
    return f"{timed} number of skipped iterations: {skipped} |\n"


@pytest.mark.parametrize(("first_ms", "mean_s"), [(2000, 2.2), (9000, 2.3)])
def test_a_paste_from_mid_run_has_no_warm_up_unless_the_run_resumed(write, first_ms, mean_s):
    log = iteration(412, first_ms) + iteration(413, 2300) + iteration(414, 2300)
    assert api.parse(write(log)).step_stats.mean_s == pytest.approx(mean_s)


def test_steps_that_overflowed_are_left_out(write):
    megatron = "".join(iteration(step, 2000 if step < 10 else 9000, int(step < 10)) for step in range(1, 14))
    ends_s = {step: 2 * step if step < 10 else 9 * step - 63 for step in range(1, 14)}
    line = "[2026-01-05 10:00:{:02},000] [INFO] [logging.py:107:log_dist] [Rank 0] step={}, skipped={}, lr=[0.1]\n"
    deepspeed = "".join(line.format(end_s, step, min(step, 9)) for step, end_s in ends_s.items())
    assert [api.parse(write(log)).step_stats.mean_s for log in (megatron, deepspeed)] == [9, 9]


def test_a_timer_that_never_runs_measures_nothing(write):
    timers = "time (ms) | forward: 800.00 | backward: 2100.00 | backward-backward: 2099.95 | backward-allreduce: {}\n"
    transfers_s = [api.analyze(write(timers.format(ms) * 3)).breakdown.parts.transfer_s for ms in ("0.00", "40.00")]
    assert transfers_s == [None, 0.04]


def summary(*rows):
    head = (
        "Comm. Op   Message Size   Count   Total Latency(ms)   Avg Latency(ms)   tput_avg (Gbps)   busbw_avg (Gbps)\n"
    )
    return (
        head + "all_reduce\n" + "".join("      {}   {}   {:.2f}   {:.2f}   8.00   7.00\n".format(*row) for row in rows)
    )


@pytest.mark.parametrize("start", ["", "[Rank 0] DeepSpeed info: version=0.16.4, git-hash=unknown\n...\n"])
def test_a_summary_covers_the_steps_that_its_time_needs(write, start):
    steps = "[Rank 0] time (ms) | fwd: 400.00 | bwd: 1700.00 | bwd_inner: 800.00 | step: 150.00\n" * 5
    parsed = api.parse(write(start + steps + summary(("12.0 B", 20, 40, 2), ("600.0 MB", 500, 450_000, 900))))
    assert parsed.rows[-1].calls_per_step == 1


def test_a_negative_total_is_the_count_times_the_average(write):
    assert totals(api.parse(write(summary(("600.0 MB", 500, -81_000, 450))))) == {"all_reduce": (500, 225)}


def test_nccl_lines_without_their_writer(write):
    joined = "[0] NCCL INFO NET/IB : No device found. [0] NCCL INFO Using network Socket\n"
    assert [finding.kind for finding in api.analyze(write(joined)).findings] == ["socket_fallback"]
    bare = nccl_lines.call([0], size=4).partition("] ")[2]
    assert [(row.op, row.calls, row.group_size) for row in api.parse(write(bare * 3)).rows] == [("all_reduce", 3, 4)]


@pytest.mark.parametrize(("port", "fabric"), [(None, "infiniband"), (0, "infiniband"), (1, "roce")])
def test_the_fabric_is_that_of_the_ports_in_use(write, port, fabric):
    texts = ["NET/IB : Using [0]ibp24s0:1/IB [1]mlx5_4:1/RoCE [2]ibp64s0:1/IB", "Using network IB"]
    texts += [] if port is None else [f"Channel 00/0 : 0[0] -> 2[0] [send] via NET/IB/{port}/GDRDMA"]
    assert api.parse(write("".join(nccl_lines.line(0, text) for text in texts))).run["fabric"] == fabric


def test_rccls_direct_gather_is_one_call(write):
    direct = nccl_lines.line(0, "RCCL DIRECT ALLGATHER count = 1000, msgSize = 16000, comm = 0xa, stream = 0x1")
    parts = "".join(nccl_lines.call([0], name, size=4, root=peer) for peer in range(4) for name in ("Send", "Recv"))
    parsed = api.parse(write(direct + parts + nccl_lines.call([0], "Send", size=4, root=1)))
    assert [(row.op, row.calls, row.size_bytes) for row in parsed.rows] == [("all_gather", 1, 16000), ("send", 1, 4000)]


@pytest.mark.parametrize(
    ("numbers", "advice"), [(range(5000, 6024), "last 1,024 calls"), ([0, 1, 3, 4], "DUMP_MIN_SIZE_BYTES")]
)
def test_the_inspector_says_why_records_are_missing(write, numbers, advice):
    log = "".join(nccl_lines.inspected(number, metadata={"comm_name": "tp"}) for number in numbers)
    assert advice in api.parse(write(log)).warnings[0]


def test_tests_built_without_mpi_never_met(write):
    log = textwrap.dedent("""\
        #  Rank  0 Group  0 Pid   7000 on      n1 device  0 [0x1b] NVIDIA A100-SXM4-80GB
        #  Rank  0 Group  0 Pid   7090 on      n2 device  0 [0x1b] NVIDIA A100-SXM4-80GB
    """)
    row = "  1048576  262144  float  sum  -1  16.5  63.47  0.00  0  16.5  63.47  0.00  0\n"
    assert [finding.kind for finding in api.analyze(write(log + row * 2)).findings] == ["separate_jobs"]


def test_figures_of_spread_are_no_wrong_results(write):
    half = "  31.20  33.61  58.81  0  30.26  34.32  34.32  2.50"
    assert not any("wrong" in text for text in api.parse(write(f"1048576 262144 float sum -1{half}{half}\n")).warnings)


def test_a_precision_without_units_is_a_finding(write):
    run = 'gpu = "v100"\ngpus = 8\nmodel = "llama3-1b"\nseq = 2048\nglobal_batch = 8\nprecision = "{}"\n'
    kinds = [
        {one.kind for one in api.analyze(write(run.format(name), "run.toml")).findings} for name in ("bf16", "fp16")
    ]
    assert ["unsupported_precision" in found for found in kinds] == [True, False]
