import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace import api
from commtrace.trace.exposure import exposure_of
from commtrace.trace.model import Trace
from tests.analysis.runs import MS, lockstep, logged, paced

_INTERVALS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 40), st.integers(0, 15), st.integers(0, 15)), max_size=8
)


def _table(intervals):
    rows = [(rank, start, wait + transfer, transfer) for rank, start, wait, transfer in intervals]
    return pl.DataFrame(rows, dict.fromkeys(("rank", "start_ns", "duration_ns", "transfer_ns"), pl.Int64), orient="row")


@given(_INTERVALS, _INTERVALS)
def test_exposure_equals_counting_every_nanosecond(compute, comm):
    def ticks(intervals, waits):
        return {(r, t) for r, start, w, length in intervals for t in range(start + w * (not waits), start + w + length)}

    computing, moving, in_calls = ticks(compute, True), ticks(comm, False), ticks(comm, True)
    exposure = exposure_of(_table(compute), _table(comm))
    assert exposure.compute["own_ns"].sum() == len(computing)
    transfer_ns, wait_ns = (exposure.comm[name].sum() for name in ("exposed_transfer_ns", "exposed_wait_ns"))
    assert transfer_ns + wait_ns == pytest.approx(len(in_calls - computing))
    if len({rank for rank, *_ in comm}) == 1:  # With peers, transfers that a hidden wait pushed out count as waiting.
        assert transfer_ns == pytest.approx(len(moving - computing))
    assert exposure.overlap() == (pytest.approx(len(in_calls & computing) / len(in_calls)) if in_calls else None)


def test_copies_do_not_hide_communication():
    events = pl.DataFrame(
        {"rank": 0, "kind": ["compute", "copy", "comm"], "start_ns": [0, 4 * MS, 3 * MS], "duration_ns": 4 * MS}
    )
    diagnosis = api.analyze(Trace.of(events=events))
    assert diagnosis.ranks[0].overlap == pytest.approx(1 / 4)
    assert diagnosis.breakdown.whole_recording


def test_parts_add_up_to_the_step_on_every_rank():
    diagnosis = api.analyze(lockstep(compute_ms=lambda rank, step: 140 if rank == 2 else 100))
    expected = {"compute": 0.11, "transfer": 0.01, "waiting": 0.03, "idle": 0}
    assert diagnosis.breakdown.parts.known() == pytest.approx(expected, abs=1e-9)
    assert [sum(rank.parts.known().values()) for rank in diagnosis.ranks] == pytest.approx([0.15] * 4)
    assert diagnosis.breakdown.free_speedup == pytest.approx(150 / 140)
    (group,) = diagnosis.breakdown.groups
    assert (group.group, group.transfer_s, group.waiting_s) == ("dp", pytest.approx(0.01), pytest.approx(0.03))


def test_with_the_logger_on_overlap_is_not_measurable_rather_than_zero():
    diagnosis = api.analyze(logged(comms_logger=True))
    assert diagnosis.breakdown.parts.known() == pytest.approx({"transfer": 0.02, "unknown": 0.08})
    assert diagnosis.overlap is None
    assert diagnosis.ranks[0].overlap is None
    assert {"overlap", "stragglers"} <= {gap.topic for gap in diagnosis.not_measurable}


def test_a_log_without_times_is_modelled_and_labelled_so(samples):
    diagnosis = api.analyze(samples / "megatron" / "synthetic_llama70b_256gpu.log", assume={"gpu": "a100"})
    breakdown = diagnosis.breakdown
    assert breakdown.basis == diagnosis.overlap_basis == "modelled"
    assert sum(breakdown.parts.known().values()) == pytest.approx(diagnosis.steps.median_s, rel=0.01)
    assert sum(group.transfer_s for group in breakdown.groups) == pytest.approx(breakdown.parts.transfer_s)


def test_missing_facts_are_named_and_do_not_fail():
    diagnosis = api.analyze(paced([1.0] * 5, gpus=8, layers=8, hidden=1024, seq=1024, global_batch=8))
    assert diagnosis.breakdown is None
    assert "--assume gpu=" in diagnosis.not_measurable[0].remedy


def test_two_families_of_timers_are_not_added_up():
    times_s = {"fwd": 0.2, "bwd": 0.5, "forward-compute": 0.3, "backward-compute": 0.5, "grads-all-reduce": 0.1}
    kinds = ["compute", "parent", "compute", "compute", "comm"]
    timers = pl.DataFrame({"step": 1, "name": list(times_s), "kind": kinds, "max_s": list(times_s.values())})
    parts = api.analyze(paced([1.0] * 3).replace(timers=timers)).breakdown.parts
    assert parts.known() == pytest.approx({"compute": 0.8, "transfer": 0.1, "unknown": 0.1})


def test_one_rank_needs_neither_numba_nor_scipy(samples):
    trace = min((samples / "profiler" / "synthetic_gpu_8rank").iterdir())
    code = "import sys; from commtrace import api; api.analyze(sys.argv[1]); print({'numba', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, trace], text=True) == "set()\n"


def test_a_modelled_run_on_one_gpu_has_no_communication():
    diagnosis = api.analyze(paced([1.0] * 3, gpu="h100-sxm", gpus=1, layers=8, hidden=1024, seq=1024, global_batch=8))
    assert (diagnosis.breakdown.parts.transfer_s, diagnosis.breakdown.groups, diagnosis.overlap) == (0, [], None)


def test_a_transfer_that_a_hidden_wait_pushed_out_from_under_compute_is_waiting():
    """Rank 1 computes for 4 longer. Had it not, both would have ended their transfer of 6 beside compute."""
    exposure = exposure_of(_table([(0, 0, 0, 10), (1, 0, 0, 14)]), _table([(0, 4, 4, 6), (1, 8, 0, 6)]))
    assert exposure.comm["exposed_transfer_ns", "exposed_wait_ns"].rows() == [(0, 4), (0, 0)]
