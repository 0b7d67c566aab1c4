import msgspec
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace import api
from commtrace.report.pages import document_of
from commtrace.report.terminal import print_document
from tests.analysis.runs import lockstep

_TRACE = lockstep(steps=3, compute_ms=lambda rank, step: 140 if rank == 2 else 100, gpu="h100-sxm")
_OPTIONAL = ["group", "call", "size_bytes", "launch_ns", "start_ns", "duration_ns", "stream", "step", "name"]


@given(
    st.sets(st.sampled_from(_OPTIONAL), max_size=3),
    st.sets(st.sampled_from(["start_ns", "duration_ns", "size_bytes"]), max_size=1),
    st.sets(st.sampled_from(["steps", "groups"])),
    st.sampled_from([None, "comm", "compute"]),
    st.integers(0, _TRACE.events.height),
)
def test_whatever_a_trace_lacks_the_parts_add_up(unknown, zero, dropped, kind, rows):
    events = _TRACE.events.head(rows).filter(pl.col("kind").ne_missing(kind))
    events = events.with_columns(**dict.fromkeys(zero, 0) | dict.fromkeys(unknown))
    trace = _TRACE.replace(events=events, **dict.fromkeys(dropped))
    diagnosis = api.analyze(trace)
    print_document(document_of(diagnosis), everything=True)
    assert msgspec.convert(msgspec.json.decode(msgspec.json.encode(diagnosis)), type(diagnosis)).verdict
    if diagnosis.breakdown:
        assert sum(diagnosis.breakdown.parts.known().values()) == pytest.approx(diagnosis.breakdown.step_s)
    if diagnosis.steps.median_s:
        comparison = api.compare(_TRACE, trace)
        print_document(document_of(comparison))
        assert not comparison.causes or sum(c.change_s for c in comparison.causes) == pytest.approx(0, abs=1e-5)
