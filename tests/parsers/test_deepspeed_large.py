"""The compiled sieve and the rolling up of long logs give what the plain reading gives."""

import importlib
import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

from commtrace import api
from commtrace.parsers.formats.deepspeed import FORMAT
from commtrace.parsers.io import lines, log_batches, logs
from commtrace.parsers.io.lines import line_blocks
from commtrace.parsers.io.sources import Source
from tests.parsers.deepspeed_lines import MIB, SUMMARY, call, row, step, text_of, timers, training

CALLS = st.builds(
    call,
    st.sampled_from(["all_reduce", "send", "all_gather_into_tensor", "my.probe"]),
    st.floats(0.001, 1e5),
    st.integers(0, 2**42),
    st.integers(-(10**11), 10**12),
    world=st.integers(1, 4096),
    caller=st.sampled_from([None, "f", "<module>"]),
    group=st.sampled_from([None, [0], [0, 4, 8, 12]]),
)
PREFIXES = st.sampled_from(["", "node1: ", " 0: [default0]:", "\x1b[32m", "10%|#  | 1/10\r", "[1,0]<stdout>:"])
ENDINGS = st.sampled_from(["", " ", "\r", "\x1b[0m", call()])
DAMAGE = st.tuples(st.integers(0, 220), st.integers(0, 3), st.text("0159.|[]: -B\n", max_size=2))


def damaged(line, damage):
    return line if damage is None else line[: damage[0]] + damage[2] + line[damage[0] + damage[1] :]


@given(st.lists(st.builds(damaged, st.tuples(PREFIXES, CALLS, ENDINGS).map("".join), st.none() | DAMAGE), min_size=8))
def test_the_sieve_reads_a_line_as_the_patterns_do_or_leaves_it(tmp_path_factory, some_lines):
    chunk = text_of(call(), some_lines).encode()
    path = tmp_path_factory.getbasetemp() / "sieve.log"
    path.write_bytes(chunk)
    (block,) = line_blocks(Source(path, "log"), 0)
    scanned = FORMAT.scan(block).drop("file").with_columns(pl.col("line") - 1)
    sifted = FORMAT.sift(chunk)
    assert_frame_equal(sifted.records, scanned.filter(~pl.col("line").is_in(sifted.rest_lines.implode())))
    assert sifted.rest.split(b"\n")[:-1] == [chunk.split(b"\n")[number] for number in sifted.rest_lines]


def test_the_sieve_takes_every_call_of_a_real_log(samples):
    chunk = (samples / "deepspeed/cpu_moe_ep2.log").read_bytes()
    assert FORMAT.sift(chunk).records.height == chunk.count(b"comm op: ")


@pytest.fixture
def as_if_large(monkeypatch):
    """Makes a log of some hundred lines take every path of a long one."""

    def shrink():
        condense = importlib.import_module("commtrace.parsers.formats.deepspeed.condense")
        for module, values in {
            log_batches: {"SIFT_FROM_BYTES": 0, "_BATCH_LINES": 150},
            lines: {"CHUNK_BYTES": 2**14},
            logs: {"_CONDENSE_ROWS": 150},
            condense: {
                "KEPT_CALLS": 50,
                "KEPT_LINES": 48,
                "WINDOW_LINES": (10, 48),
                "KEPT_STEP_LINES": 20,
                "THINNING": 7,
            },
        }.items():
            for name, value in values.items():
                monkeypatch.setattr(module, name, value)

    return shrink


def long_log(running_totals=False, markers=True):
    draw, found, total_ms = random.Random(1), [step(0, 0)], 0
    for number in range(1, 61):
        for index, size_bytes in enumerate([*[MIB, 16 * MIB] * 5, 4]):
            total_ms = total_ms * running_totals + draw.choice([1.25, 1.5, 20.37, 20.41])
            found.append(call("all_reduce", total_ms, size_bytes, 300 * number + index))
        found += [timers()] * markers
    return [*found, call(ms=total_ms + 2, size_bytes=MIB, at_ms=20_000)] if markers else found


@pytest.mark.parametrize(
    "log",
    [
        [*long_log(), SUMMARY, "all_reduce", row("16.0 MB", 300, 3000)],
        long_log(running_totals=True),
        long_log(markers=False),
        [*training(40), *long_log()],
    ],
    ids=["plain", "running totals", "no markers", "second run"],
)
def test_rolling_calls_up_keeps_every_count_and_total(write, as_if_large, log):
    path = write(text_of(log))
    plain = api.parse(path)
    as_if_large()
    rolled = api.parse(path)
    assert rolled.trace.events.height < plain.trace.events.height * 0.7
    assert any("counted by operation" in warning for warning in rolled.trace.warnings)
    assert (rolled.run, rolled.trace.inputs) == (plain.run, plain.trace.inputs)
    assert (rolled.step_stats.count, rolled.step_stats.median_s) == (60, approx(0.3))
    for ours, theirs in zip(rolled.rows, plain.rows, strict=True):
        assert (ours.phase, ours.size_bytes, ours.calls) == (theirs.phase, theirs.size_bytes, theirs.calls)
        assert (ours.total_s, ours.p99_s) == (approx(theirs.total_s), approx(theirs.p99_s, rel=0.005))
    # The steps that keep their calls keep all of them.
    by_step = rolled.trace.events.group_by("step").agg(pl.col("calls").sum()).join(rolled.trace.steps, on="step")
    assert set(by_step["calls"] / by_step["steps"]) == {11} and 60 in by_step["step"]
