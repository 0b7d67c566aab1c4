import subprocess
import sys
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored" / "cluster_v1.toml"


def time_s(cli, *args):
    return cli.json("collective", *args)["results"][0]["time_s"]


def test_sizes_come_back_in_the_order_asked_with_their_bandwidths(cli):
    results = cli.json("collective", "AllReduce", "1GiB", "0", "64MiB", "--gpu", "H100", "--gpus", 16)["results"]
    assert [result["size_bytes"] for result in results] == [2**30, 0, 2**26]
    assert results[0]["busbw_bytes_per_s"] == pytest.approx(2**30 / results[0]["time_s"] * 30 / 16)


def test_the_table_names_algorithm_link_and_assumptions(cli):
    text = cli.text("collective", "all_reduce", "4GiB", "--gpu", "a100", "--gpus", 64)
    assert all(words in text for words in ("ring, Simple", "network bandwidth", "node_gbps=1600"))


def test_a_group_of_one_has_no_bandwidth(cli):
    (result,) = cli.json("collective", "all_gather", "1MiB", "--gpu", "h100", "--gpus", 1)["results"]
    assert (result["time_s"], result["busbw_bytes_per_s"], result["link"]) == (0, None, None)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["all_rduce", "1", "--gpu", "h100"], "did you mean all_reduce"),
        (["all_reduce", "big", "--gpu", "h100"], "not a size"),
        (["all_reduce", "1e30", "--gpu", "h100"], "more than any GPU holds"),
        (["all_reduce", "1"], "--gpu"),
        (["all_reduce", "1", "--gpu", "h100", "--gpus", "0"], "gpus must be"),
        (["all_reduce", "1", "--gpu", "h100", "--fabric", "string"], "unknown fabric"),
    ],
)
def test_wrong_calls(cli, args, words):
    assert words in cli.error("collective", *args, status=2)


def test_own_hardware_gets_a_time_and_a_warning(cli, write):
    catalog = write(
        '[fabrics.photon]\nnode_gbps = 800\n[gpus.x1]\ngeneration = "x"\nbf16_tflops = 100\nmemory_gb = 64\n'
        'memory_tb_per_s = 2\nscale_up = "switch"\nscale_up_gb_per_s = 400\nfabric = "photon"\nnode_gbps = 800\n',
        "own.toml",
    )
    times = cli.json("collective", "all_gather", "4GiB", "--gpu", "x1", "--gpus", 32, "--catalog", catalog)
    assert 80e9 < times["results"][0]["busbw_bytes_per_s"] < 100e9
    assert "x GPUs or the fabric photon" in times["warnings"][0]


def test_a_stored_calibration_applies_and_a_correction_only_to_its_own_series(cli):
    def slowdown(op, gpus):
        args = (op, "16GiB", "--gpus", gpus, "--node-gbps", 400)
        return time_s(cli, *args, "--cluster", STORED) / time_s(cli, *args, "--gpu", "h100")

    assert slowdown("all_gather", 64) == pytest.approx(2, rel=0.01)
    assert slowdown("reduce_scatter", 32) == pytest.approx(2, rel=0.01)
    assert slowdown("all_gather", 32) == pytest.approx(4, rel=0.01)


def test_a_calibration_is_not_used_for_another_gpu(cli):
    args = ("all_reduce", "1GiB", "--gpu", "a100", "--gpus", 32)
    times = cli.json("collective", *args, "--cluster", STORED)
    assert times["results"][0]["time_s"] == time_s(cli, *args)
    assert "calibration is not used" in times["warnings"][0]


def test_fewer_gpus_per_node_reach_fewer_of_the_files_nics(cli):
    times = cli.json("collective", "all_gather", "1", "--cluster", STORED, "--gpus", 8, "--gpus-per-node", 2)
    assert (times["cluster"]["node_gbps"], times["calibrated"]) == (800, True)


def test_no_array_library_is_imported():
    code = "import sys, commtrace.api as a; a.collective('all_reduce', 1, {'gpu': 'h100'}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "scipy", "polars", "numba"} & set(modules)


def test_a_node_that_nobody_builds_is_warned_of(cli):
    flags = ("collective", "all_reduce", "1GiB", "--gpus", 64)
    assert "check --gpus-per-node" in cli.json(*flags, "--gpu", "h100", "--gpus-per-node", 64)["warnings"][-1]
    assert not any("--gpus-per-node" in line for line in cli.json(*flags, "--gpu", "gb200")["warnings"])
