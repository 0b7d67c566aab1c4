"""The cache of compiled kernels, on a tiny kernel in processes of its own."""

import os
import subprocess
import sys

import pytest

OUTER = """
from own.elsewhere.inner import FACTOR, factor
from commtrace.runtime.jit import kernel

@kernel
def scaled(value):
    return factor() * FACTOR * value

"""
INNER = "from commtrace.runtime.jit import kernel\n\nFACTOR = {1}\n\n@kernel\ndef factor():\n    return {0}\n"
SCRIPT = "from own.kernels.outer import scaled\nprint(scaled(21))\n"


@pytest.fixture
def start(write):
    write(INNER.format(2, 1), "own/elsewhere/inner.py")
    write(OUTER, "own/kernels/outer.py")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    def start(before="", **more):
        script = write(before + SCRIPT, f"script{len(before)}.py")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-B", script], env=environment | more, **pipes)

    return start


def test_processes_that_compile_at_once_leave_a_cache_that_works(start):
    first = [process.communicate() for process in [start() for _ in range(3)]]
    assert [printed for printed, _ in first] == ["42\n"] * 3
    assert any("Compiling for this machine" in said for _, said in first)
    assert start().communicate() == ("42\n", "")


@pytest.mark.parametrize(("returned", "constant", "printed"), [(3, 1, "63\n"), (2, 2, "84\n")])
def test_a_change_in_a_kernel_or_constant_of_another_folder_is_not_missed(start, write, returned, constant, printed):
    assert start().communicate()[0] == "42\n"
    write(INNER.format(returned, constant), "own/elsewhere/inner.py")
    assert start().communicate()[0] == printed


def test_a_full_disk_costs_only_time_and_leaves_nothing_stale(start, write):
    full_disk = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
    assert start().communicate()[0] == "42\n"
    write(INNER.format(3, 1), "own/elsewhere/inner.py")
    assert [start(before).communicate()[0] for before in (full_disk, "")] == ["63\n"] * 2


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_torn_cache_is_made_anew(start, tmp_path, pattern):
    start().communicate()
    for file in tmp_path.rglob(pattern):
        file.write_bytes(b"")
    printed, said = start().communicate()
    assert (printed, said.count("Compiling")) == ("42\n", 1)
    assert start().communicate() == ("42\n", "")


def test_the_callers_own_numba_functions_draw_no_notice(start):
    start().communicate()
    own = "import commtrace.runtime.jit, numba\nnumba.njit(lambda: 1)()\n"
    assert start(own).communicate() == ("42\n", "")


def test_an_install_where_nothing_can_be_written_still_runs(start, write):
    # Files in the place of both cache folders stop even root.
    write("", "own/kernels/__pycache__")
    assert start(XDG_CACHE_HOME=str(write("", "no-cache"))).communicate()[0] == "42\n"
