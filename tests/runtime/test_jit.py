"""The cache of compiled kernels, on a tiny kernel in processes of its own."""

import os
import subprocess
import sys

import pytest

OUTER = """
from inner import factor
from commtrace.runtime.jit import kernel

@kernel
def scaled(value):
    return factor() * value

print(scaled(21))
"""
INNER = "from commtrace.runtime.jit import kernel\n\n@kernel\ndef factor():\n    return {}\n"


@pytest.fixture
def start(write):
    write(INNER.format(2), "kernels/inner.py")
    script = write(OUTER, "kernels/outer.py")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    def start(**more):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-B", script], env=environment | more, **pipes)

    return start


def test_processes_that_compile_at_once_leave_a_cache_that_works(start):
    first = [process.communicate() for process in [start() for _ in range(3)]]
    assert [printed for printed, _ in first] == ["42\n"] * 3
    assert any("Compiling for this machine" in said for _, said in first)
    assert start().communicate() == ("42\n", "")


def test_a_change_in_a_kernel_that_another_calls_is_not_missed(start, write):
    assert start().communicate()[0] == "42\n"
    write(INNER.format(3), "kernels/inner.py")
    assert start().communicate()[0] == "63\n"


def test_an_install_where_nothing_can_be_written_still_runs(start, write):
    # Files in the place of both cache folders stop even root.
    write("", "kernels/__pycache__")
    assert start(XDG_CACHE_HOME=str(write("", "no-cache"))).communicate()[0] == "42\n"
