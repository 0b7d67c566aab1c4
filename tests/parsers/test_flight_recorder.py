import json
import pickle
import shutil

import polars as pl
import pytest

from commtrace import api


def entry(record_id, name="all_reduce", sequence=1, **fields):
    return {
        "record_id": record_id,
        "process_group": ("0", "default_pg"),
        "collective_seq_id": sequence,
        "p2p_seq_id": 0,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [[10, 100]],
        "output_sizes": [[10, 100]],
        "input_dtypes": ["Half"],
        "output_dtypes": ["Half"],
        "time_created_ns": 1000 + record_id,
        "time_discovered_completed_ns": None,
        "state": "completed",
        "frames": [{"name": "step" * 100, "line": 70_000}],
    } | fields


def dump(*entries):
    config = {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1]"}}
    return {"version": "2.4", "pg_config": config, "pg_status": {}, "entries": list(entries)}


@pytest.fixture
def hang(samples, tmp_path):
    return shutil.copytree(samples / "flight_recorder/synthetic_hang", tmp_path / "hang")


def test_gloo_dumps_give_groups_from_who_called_them(samples):
    parsed = api.parse(samples / "flight_recorder/gloo_4rank")
    assert parsed.run == {"gpus": 4, "backend": "gloo"}
    assert parsed.trace.groups["ranks"].to_list() == [[0, 1, 2, 3], [0, 1], [2, 3]]
    assert ("world", "all_gather", 4 * 500 * 4, 5, 4) in [
        (row.group, row.op, row.size_bytes, row.calls, row.members_seen) for row in parsed.rows
    ]
    assert parsed.trace.events["finished"].all()
    assert not parsed.trace.warnings


def test_a_hang_shows_who_waits_and_who_is_missing(hang):
    trace = api.load(hang)
    waiting = trace.comm().filter(~pl.col("finished")).collect()
    assert waiting.select("rank", "group_name", "op", "sequence").rows() == [
        (rank, "dp", "all_gather", 4) for rank in (1, 3, 7)
    ]
    assert waiting["call"].n_unique() == 1
    assert trace.ranks["recorded"].all()


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_text(path.read_text()[:900])])
def test_a_missing_or_cut_file_is_not_a_missing_rank(hang, lose):
    lose(hang / "nccl_trace_rank_7.json")
    trace = api.load(hang)
    assert trace.facts.gpus == 8
    assert trace.ranks.filter(~pl.col("recorded"))["rank"].to_list() == [7]
    assert "There is no flight recorder dump of rank 7." in trace.warnings


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_reads_as_its_json_does(write, protocol):
    document = dump(entry(0, duration_ms=1.5), entry(1, "all_reduce_barrier", 2))
    events = api.load(write(pickle.dumps(document, protocol), "trace_1")).events
    assert events.equals(api.load(write(json.dumps(document, indent=1), "trace_1.json")).events)
    assert events.select("rank", "op", "size_bytes", "duration_ns", "launch_ns").rows() == [
        (1, "all_reduce", 2000, 1_500_000, 1000),
        (1, "barrier", None, None, 1001),
    ]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_that_names_any_global_is_refused_unrun(cli, write, tmp_path, protocol):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    assert "names code to run" in cli.error("parse", write(pickle.dumps(dump(Touches()), protocol), "trace_0"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x02}X\x09\x00\x00\x00pg_configr\xff\xff\xff\x7f}s.",  # A memo index that would take gigabytes.
        pickle.dumps(dump(entry(0)), 2)[:-20],
        b'{"pg_status": {}, "entries": ' + b"[" * 100_000,
    ],
    ids=["memo", "cut", "deep"],
)
def test_a_lone_broken_dump_is_one_line(cli, write, content):
    assert "trace_0" in cli.error("parse", write(content, "trace_0"))


def test_a_batch_of_sends_takes_its_state_from_the_closing_entry(write):
    def batch(rank, state):
        names = [f"send {rank}->{1 - rank}", f"recv {rank}<-{1 - rank}"]
        parts = [entry(n, name, 0, p2p_seq_id=1, state="scheduled") for n, name in enumerate(names)]
        return write(json.dumps(dump(*parts, entry(2, "coalesced", 0, p2p_seq_id=1, state=state))), f"rank{rank}")

    events = api.load([batch(0, "completed"), batch(1, "started")]).events
    assert events.select("rank", "op", "peer", "call", "finished").rows() == [
        (0, "send", 1, 0, True),
        (0, "recv", 1, 1, True),
        (1, "send", 0, 1, False),
        (1, "recv", 0, 0, False),
    ]


def test_mismatched_calls_share_their_number_across_different_windows(write):
    first = write(json.dumps(dump(entry(7, sequence=8), entry(8, sequence=9), {"input_sizes": "?"})), "rank0")
    trace = api.load([first, write(json.dumps(dump(entry(8, "broadcast", 9))), "rank1")])
    assert trace.events.filter(sequence=9).select("op", "call").rows() == [("all_reduce", 1), ("broadcast", 1)]
    assert trace.inputs[0].skipped == 1
    assert "only the latest calls" in trace.warnings[0]


def test_a_file_with_no_rank_in_its_name_says_what_was_taken(write):
    assert "taken as rank 0" in api.load(write(json.dumps(dump(entry(0))), "dump.json")).warnings[0]
