"""Files that are read together must not see each other's events."""

import json

import pytest
from polars.testing import assert_frame_equal

from commtrace import api
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto.rank import read_ranks
from commtrace.parsers.io import file_batches, parts
from commtrace.parsers.io.sources import Source
from tests.parsers.kineto.traces import COMM, COMPUTE, Rank, load


def blocking(rank, stream=COMM):
    """Every such rank has the same threads, correlation ids and times."""
    trace = Rank(rank, world_size=4)
    trace.step(1, 0, 1000)
    trace.kernel("before", 10, 20, 100)
    trace.collective(30, 102, 300, stream=stream)
    trace.kernel("after", 40, 302, 400)
    trace.call("cudaStreamSynchronize", 50, 405)
    trace.kernel("last", 410, 420, 500)
    return trace


def assert_same(trace, other):
    assert (trace.facts, trace.inputs, trace.warnings) == (other.facts, other.inputs, other.warnings)
    for name, table in trace.tables().items():
        assert_frame_equal(table, other.tables()[name])


def test_a_file_reads_the_same_among_files_of_every_kind_as_alone(samples, tmp_path):
    synced, host_only, torn = blocking(1), Rank(), blocking(2)
    wait = {"device": 0, "stream": COMM, "correlation": 2, "wait_on_stream": COMPUTE}
    synced.event("cuda_sync", "Stream Wait Event", 29, 30, args=wait | {"wait_on_cuda_event_record_corr_id": 1})
    host_only.event("user_annotation", "nccl:all_reduce", 10, 20)
    torn.event("kernel", "backwards", 600, 500)
    paths = [min((samples / "profiler" / name).glob("*.gz")) for name in ("gloo_4rank", "synthetic_gpu_8rank")]
    for number, rank in enumerate([blocking(0), synced, Rank(), blocking(3, COMPUTE), host_only, torn]):
        paths.append(tmp_path / f"{number}.json")
        paths[-1].write_text(json.dumps(rank.document()))
    sources = [Source(path, path.name) for path in paths]
    together = read_ranks(sources, ReadOptions())
    assert [trace.inputs[0].skipped for trace in together] == [0] * 7 + [1]
    assert ["measured" in trace.dependencies["origin"] for trace in together[2:4]] == [False, True]
    for source, trace in zip(sources, together, strict=True):
        assert_same(trace, *read_ranks([source], ReadOptions()))


def test_a_file_that_is_refused_does_not_cost_the_rest_of_its_batch(tmp_path):
    trace = load(tmp_path, blocking(0), Rank(1, world_size=2**40), blocking(2))
    assert trace.ranks["rank"].to_list() == [0, 2]
    assert any(text.startswith("Skipped") and "1.json" in text for text in trace.warnings)


def test_batches_read_by_workers_give_the_same_trace(samples, monkeypatch):
    ranks = samples / "profiler" / "synthetic_gpu_8rank"
    whole = api.load(ranks)
    monkeypatch.setattr(file_batches, "_BATCH_FILES", 3)
    monkeypatch.setattr(parts, "_BYTES_PER_WORKER", 1)
    assert_same(api.load(ranks), whole)


@pytest.mark.parametrize(("files", "size_bytes", "workers"), [(40, 4500, 1), (500, 1000, 23), (2, 2**30, 2)])
def test_workers_follow_the_number_and_size_of_the_files(files, size_bytes, workers, monkeypatch):
    asked, executor_for = [], parts.executor_for
    monkeypatch.setattr(parts, "executor_for", lambda dask, workers: asked.append(workers) or executor_for(None, 1))
    assert parts.read_all([parts.Reading(int, size_bytes)] * files, dask=None) == [0] * files
    assert asked == [workers]


def test_a_few_ranks_at_a_time_give_the_figures_of_all_at_once(samples, monkeypatch):
    whole = api.analyze(samples / "profiler/synthetic_gpu_8rank")
    for module in ("parsers.formats.kineto.job", "trace.exposure"):
        monkeypatch.setattr(f"commtrace.{module}.EVENTS_AT_ONCE", 1000)
    pieces = api.analyze(samples / "profiler/synthetic_gpu_8rank")
    assert pieces.breakdown.parts.known() == pytest.approx(whole.breakdown.parts.known())
    assert [each.message for each in pieces.findings] == [each.message for each in whole.findings]
