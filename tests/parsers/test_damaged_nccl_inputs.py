"""Whatever happens to a file, reading it gives a Trace or one clear error."""

import contextlib
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api

FILES = [
    "nccl/synthetic_nccl_tests.log",
    "nccl/synthetic_nccl_debug.log",
    "nccl/synthetic_inspector.log",
    "flight_recorder/synthetic_hang/nccl_trace_rank_1.json",
    "flight_recorder/synthetic_hang/nccl_trace_rank_2.json",
    "chakra/synthetic_8rank/rank.1.et",
]
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 300), st.binary(max_size=3) | st.sampled_from([b"9" * 25, b"-1", b"\n", b"0"])
)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=20)
@given(edits=st.lists(EDITS, min_size=1, max_size=5))
def test_damage_never_crashes_or_gives_a_negative_figure(samples, tmp_path_factory, name, edits):
    data = (samples / name).read_bytes()
    if name.endswith("2.json"):
        data = pickle.dumps(json.loads(data), 2)
    for place, removed, added in edits:
        at = int(place * len(data))
        data = data[:at] + added + data[at + removed :]
    path = tmp_path_factory.getbasetemp() / "damaged.1"
    path.write_bytes(data)
    with contextlib.suppress(api.InputError):
        assert all(row.calls > 0 and (row.size_bytes or 0) >= 0 <= (row.mean_s or 0) for row in api.parse(path).rows)
