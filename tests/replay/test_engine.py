import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings

from commtrace.replay.engine import run
from commtrace.runtime.errors import InputError
from tests.replay.reference import reference_ends_s
from tests.replay.workloads import Sketch, random_workloads


@settings(max_examples=150)
@given(random_workloads())
def test_agrees_with_the_plain_reference(workload):
    assert run(workload).end_s == pytest.approx(reference_ends_s(workload), rel=1e-9, abs=1e-9)


def test_an_early_rank_waits_for_the_last():
    sketch = Sketch()
    sketch.compute(0, 1.0)
    sketch.compute(1, 4.0)
    early, late = sketch.transfer([0, 1], wire_s=2.0, latency_s=0.5)
    timeline = run(sketch.workload())
    assert timeline.start_s[[early, late]].tolist() == [1.0, 4.0]
    assert timeline.transfer_start_s.tolist() == [4.0]
    assert timeline.end_s[[early, late]].tolist() == [6.5, 6.5]


def test_a_transfer_on_its_own_stream_overlaps_compute():
    sketch = Sketch()
    gradient = sketch.compute(0, 1.0)
    reduced = sketch.transfer([0], 3.0, after=[gradient], stream="side")
    sketch.compute(0, 2.0)
    sketch.compute(0, 0.5, after=reduced)
    assert run(sketch.workload()).step_s == 1 + 3 + 0.5


def test_concurrent_transfers_share_a_link_until_the_shorter_ends():
    sketch = Sketch()
    sketch.transfer([0], 1.0)
    sketch.transfer([0], 3.0, stream="side")
    assert run(sketch.workload()).end_s == pytest.approx([2.0, 4.0])


def test_a_light_transfer_gets_all_that_it_needs():
    sketch = Sketch()
    sketch.transfer([0], 1.0, load=0.2)
    sketch.transfer([0], 0.8, stream="side")
    assert run(sketch.workload()).end_s == pytest.approx([1.0, 1.0])


def test_crossed_collectives_name_the_stuck_operation():
    sketch = Sketch()
    sketch.transfer([0, 1], 1.0)
    sketch.transfer([0, 1], 1.0)
    workload = sketch.workload()
    crossed = dataclasses.replace(workload.graph, transfer=np.array([0, 1, 1, 0], np.int32))
    with pytest.raises(InputError, match=r"all_reduce \(operation 0\) on rank 0 waits for rank 1"):
        run(dataclasses.replace(workload, graph=crossed))


def test_a_circle_of_dependencies_is_named():
    sketch = Sketch()
    sketch.compute(0, 1.0, after=[1])
    sketch.compute(0, 1.0)
    with pytest.raises(InputError, match=r"matmul \(operation 0\) on rank 0 is on or behind a circle"):
        run(sketch.workload())


def test_an_index_out_of_range_never_reaches_a_kernel():
    sketch = Sketch()
    sketch.compute(0, 1.0, after=[7])
    with pytest.raises(ValueError, match="out of range"):
        run(sketch.workload())
