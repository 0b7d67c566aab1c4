import polars as pl
import pytest

from commtrace import api
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from
from tests.collectives.clusters import GIB, MIB


def nccl_tests(nodes, busbw_gb_per_s, op="all_gather", gpu="NVIDIA H100 80GB HBM3"):
    """Synthetic output of a cluster whose time is 3 us per rank, and then the bytes at one bus bandwidth."""
    ranks = 8 * nodes
    lines = [
        f"# Collective test starting: {op}_perf",
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 4(factor) warmup iters: 5 iters: 20 validation: 1",
        *(f"#  Rank {rank} Group 0 Pid 1 on n{rank // 8} device {rank % 8} [0x1a] {gpu}" for rank in range(ranks)),
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong",
    ]
    factor = (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks
    for size in (4**power * MIB for power in range(1, 8)):
        time_us = 3 * ranks + size * factor / busbw_gb_per_s / 1e3
        results = f"{time_us:.1f} {size / time_us / 1e3:.2f} {size * factor / time_us / 1e3:.2f} 0"
        lines.append(f"  {size} {size // 4} float sum -1 {results} {results}")
    return "\n".join(lines) + "\n"


def gloo_trace(ranks=(0, 1), calls_at_once=1, timing="call", wait_s=0.5):
    """Two hosts on a link that carries 10 MB/s. Rank 0 comes early to each call."""
    rows = []
    for turn, size in enumerate((10**6, 4 * 10**6, 16 * 10**6)):
        transfer_s = calls_at_once * size / 1e7
        for copy, rank in ((copy, rank) for copy in range(calls_at_once) for rank in ranks):
            early_s = wait_s * (rank == 0)
            times = {
                "start_ns": round((10 * turn + 1 - early_s) * 1e9),
                "duration_ns": round((transfer_s + early_s) * 1e9),
            }
            rows.append({"rank": rank, "call": 10 * turn + copy, "size_bytes": size, **times})
    return Trace.of(
        facts_from({"backend": "gloo", "gpus": 2, "gpus_per_node": 1}),
        events=pl.DataFrame(rows).with_columns(op=pl.lit("all_reduce"), group=0, timing=pl.lit(timing)),
        groups=pl.DataFrame({"group": [0], "name": ["world"], "size": [2], "ranks": [[0, 1]]}),
    )


def busbw(cli, path, op, gpus):
    return cli.json("collective", op, "8GiB", "--gpus", gpus, "--cluster", path)["results"][0]["busbw_bytes_per_s"]


def test_a_slow_network_carries_over_to_other_counts_and_operations(cli, write, tmp_path):
    logs = [write(nccl_tests(nodes, rate), f"{nodes}.log") for nodes, rate in ((1, 360), (4, 120))]
    fit = cli.json("calibrate", *logs, "--assume", "node_gbps=3200", "-o", tmp_path / "ours.toml")
    assert fit["large_error_after"]["median"] < 0.05 < fit["large_error_before"]["median"]
    assert [(series["ranks"], series["nodes"]) for series in fit["series"]] == [(8, 1), (32, 4)]
    assert busbw(cli, tmp_path / "ours.toml", "reduce_scatter", 128) == pytest.approx(120e9, rel=0.06)
    assert busbw(cli, tmp_path / "ours.toml", "all_gather", 8) == pytest.approx(360e9, rel=0.03)


def test_two_nodes_do_not_calibrate_the_link_to_their_busbw(cli, write):
    fit = cli.json("calibrate", write(nccl_tests(2, 18.75, "all_reduce")))
    assert 80 < fit["cluster"]["node_gbps"] <= 100
    assert any("two nodes" in warning for warning in fit["warnings"])


def test_one_node_says_nothing_of_the_network(cli, write, tmp_path):
    text = cli.text("calibrate", write(nccl_tests(1, 200)), "-o", tmp_path / "ours.toml")
    written = read_cluster_file(tmp_path / "ours.toml")
    assert "before the fit" in text
    assert (written.facts.node_gbps, written.calibration.network_bandwidth) == (None, 1)
    assert written.calibration.scale_up_bandwidth == pytest.approx(200 / 360, rel=0.1)


def test_a_replay_follows_the_file(cli, write, tmp_path):
    shape = {"layers": 32, "hidden": 4096, "heads": 32, "seq": 1024}
    facts = {"gpus": 32, "zero": 3, "micro_batch": 1, "global_batch": 32, **shape}
    run = write('gpu = "h100"\n' + "".join(f"{name} = {value}\n" for name, value in facts.items()), "run.toml")
    cli.text("calibrate", write(nccl_tests(4, 20)), "--assume", "node_gbps=3200", "-o", tmp_path / "ours.toml")
    assert (
        cli.json("replay", run, "--cluster", tmp_path / "ours.toml")["step_s"] > 2 * cli.json("replay", run)["step_s"]
    )


@pytest.mark.parametrize("calls_at_once", [1, 2])
def test_waiting_and_sharing_are_taken_out_of_traced_times(tmp_path, calls_at_once):
    api.calibrate(gloo_trace(calls_at_once=calls_at_once), output=tmp_path / "ours.toml")
    (result,) = api.collective("all_reduce", GIB, {"gpus": 2}, cluster=tmp_path / "ours.toml").results
    assert result.algbw_bytes_per_s == pytest.approx(1e7, rel=0.02)


@pytest.mark.parametrize(
    ("changes", "words"), [({"ranks": [0]}, "may hide waiting"), ({"timing": "enqueue"}, "both a size and a time")]
)
def test_times_that_are_not_the_transfers_are_refused(tmp_path, changes, words):
    with pytest.raises(api.InputError, match=words):
        api.calibrate(gloo_trace(**changes), output=tmp_path / "ours.toml")
    assert not (tmp_path / "ours.toml").exists()


def test_times_that_contradict_the_stated_network_are_refused(cli, write):
    assert "node_gbps=100" in cli.error("calibrate", write(nccl_tests(4, 300)), "--assume", "node_gbps=100")


def test_tests_of_two_clusters_are_refused(cli, write):
    logs = write(nccl_tests(1, 350), "a.log"), write(nccl_tests(1, 220, gpu="NVIDIA A100-SXM4-80GB"), "b.log")
    assert "2 jobs" in cli.error("calibrate", *logs)
    assert "different kinds of GPU" in cli.error(
        "calibrate", write("".join(log.read_text() for log in logs), "both.log")
    )


def test_an_input_is_never_overwritten(cli, write):
    log = write(nccl_tests(1, 350))
    assert "would replace an input" in cli.error("calibrate", log, "-o", log, status=2)
    assert log.read_text() == nccl_tests(1, 350)
