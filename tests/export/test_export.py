import csv
import gzip
import itertools
import json
import subprocess
import sys
from collections import Counter, defaultdict

import polars as pl
import pytest

from commtrace import api
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from tests.parsers.chakra_bytes import nodes_in

RUN = {"gpu": "h100-sxm", "gpus": 8, "layers": 4, "hidden": 256, "heads": 4, "seq": 128, "micro_batch": 1}
LAYOUTS = [
    {"tp": 2, "pp": 2, "zero": 1, "sequence_parallel": True, "overlap_dp": True, "tied_embeddings": True},
    {"pp": 2, "vpp": 2, "rank_order": "tp-cp-ep-pp-dp"},
    {"zero": 3},
    {"experts": 4, "top_k": 2, "ep": 2, "cp": 2},
]


@pytest.fixture
def described(write):
    def described(**facts):
        lines = [f"{name} = {json.dumps(value)}" for name, value in (RUN | {"global_batch": 16} | facts).items()]
        return write("\n".join(lines), "run.toml")

    return described


def shapes(path):
    return Counter(
        {(r.group, r.group_size, r.op, r.size_bytes): r.calls or r.calls_per_step for r in api.parse(path).rows}
    )


def runs_to_the_end(folder):
    """As a simulator would: a collective needs all its members, and a receive its send."""
    ranks = {int(path.name.split(".")[1]): list(nodes_in(path.read_bytes())) for path in folder.glob("*.et")}
    groups = json.loads((folder / "comm_groups.json").read_text()) | {"0": sorted(ranks)}
    done, sent = set(), set()
    for _ in itertools.count():
        before, arrived = len(done), defaultdict(dict)
        for rank, nodes in ranks.items():
            for node in nodes:
                if (rank, node["id"]) in done or any((rank, other) not in done for other in node["needs"]):
                    continue
                message = tuple(node.get(name) for name in ("comm_src", "comm_dst", "comm_tag", "comm_size"))
                if node["type"] == 7:
                    arrived[node["pg_name"], node["comm_type"], node["comm_size"]].setdefault(rank, node["id"])
                elif node["type"] != 6 or message in sent:
                    done.add((rank, node["id"]))
                    sent.add(message)
        for (group, *_), members in arrived.items():
            if sorted(members) == groups[group]:
                done.update(members.items())
        if len(done) == before:
            break
    return len(done) == sum(map(len, ranks.values())) and sorted(ranks) == list(range(len(ranks)))


@pytest.mark.parametrize(
    "name",
    [
        "profiler/gloo_4rank",
        "nccl/synthetic_nccl_debug.log",
        "nccl/synthetic_nccl_tests.log",
        "flight_recorder/gloo_4rank",
    ],
)
def test_chakra_of_a_recording_reads_back_the_same_and_can_run(samples, tmp_path, name):
    api.export(samples / name, to="chakra", output=tmp_path / "out")

    def figures(path):
        rows = api.parse(path).rows
        return [(r.group, r.group_size, r.op, r.size_bytes, r.calls, r.mean_s, r.lower_bound) for r in rows]

    assert figures(tmp_path / "out") == figures(samples / name)
    assert runs_to_the_end(tmp_path / "out")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chakra_of_a_replay_unfolds_every_rank_and_collective(described, tmp_path, layout):
    path = described(**layout)
    assert api.export(path, to="chakra", output=tmp_path / "out", replayed=True).files == 8 + 1
    assert shapes(tmp_path / "out") == shapes(path)
    assert runs_to_the_end(tmp_path / "out")


def test_a_replay_of_a_summary_keeps_the_sizes_of_its_calls(tmp_path):
    events = pl.DataFrame({"op": "all_gather", "size_bytes": [512, 65536], "calls": [30, 70], "duration_ns": 10**5})
    facts = Facts().learn(Origin.ASSUMED, gpus=2, gpu="h100-sxm", step_s=1.0, steps=10)
    trace = Trace.of(facts, events=events.with_columns(rank=0, timing=pl.lit("mean")))
    api.export(trace, to="chakra", output=tmp_path / "out", replayed=True)
    assert [(row.size_bytes, row.calls) for row in api.parse(tmp_path / "out").rows] == [(512, 3), (65536, 7)]


def test_chakra_gives_a_gather_its_share_and_copies_unrecorded_ranks(tmp_path):
    events = pl.DataFrame({"rank": [0], "op": "all_gather", "group": 0, "size_bytes": 4000, "duration_ns": 9000})
    groups = pl.DataFrame({"group": [0], "name": "tp", "size": 2, "ranks": [[0, 1]]})
    trace = Trace.of(Facts().learn(Origin.MEASURED, gpus=4), events=events, groups=groups)
    assert "3 of 4 ranks were not recorded" in api.export(trace, to="chakra", output=tmp_path / "out").warnings[0]
    (node,) = nodes_in((tmp_path / "out/rank.3.et").read_bytes())
    assert node.items() >= {"type": 7, "comm_type": 2, "comm_size": 2000, "is_cpu_op": 0, "duration_us": 9}.items()
    assert json.loads((tmp_path / "out/comm_groups.json").read_text())[node["pg_name"]] == [2, 3]
    assert api.parse(tmp_path / "out").rows[0].lower_bound


def test_chakra_refuses_too_many_nodes_and_a_folder_of_other_files(cli, described, tmp_path):
    huge = ("--gpus", 65536, "--layers", 64, "--to", "chakra", "-o", tmp_path / "out")
    assert "past the limit" in cli.error("export", described(tp=2), *huge)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "other than a Chakra export" in cli.error("export", described(), "--to", "chakra", "-o", tmp_path / "out")
    assert (tmp_path / "out/notes.txt").exists()


def test_an_export_never_replaces_its_input(cli, described):
    path = described()
    assert "replace an input" in cli.error("export", path, "--to", "csv", "-o", path, status=2)


def slices_in(text):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]


def test_perfetto_of_a_what_if_spans_the_predicted_step(cli, described, tmp_path):
    path, out = described(**LAYOUTS[0]), tmp_path / "step.json.gz"
    assert "Wrote" in cli.text("export", path, "--gpus", 16, "--to", "perfetto", "-o", out)
    text = gzip.decompress(out.read_bytes()).decode()
    end_us = max(event["ts"] + event["dur"] for event in slices_in(text))
    assert end_us == pytest.approx(api.replay(path, {"gpus": 16}).step_s * 1e6, abs=0.01)
    assert "rank 8 (and 7 like it)" in text


def test_perfetto_keeps_overlapping_slices_on_tracks_of_their_own(tmp_path):
    start_ns = [1_750_000_000 * 10**9 + offset for offset in (0, 1500, 3000)]
    events = pl.DataFrame({"rank": 0, "op": "send", "name": 'a"\n', "start_ns": start_ns, "duration_ns": 2000})
    api.export(Trace.of(events=events), to="perfetto", output=tmp_path / "out.json")
    slices = slices_in((tmp_path / "out.json").read_text())
    assert [(one["name"], one["ts"], one["dur"], one["tid"]) for one in slices] == [
        ('a"\n', 0, 2, 1),
        ('a"\n', 1.5, 2, 2),
        ('a"\n', 3, 2, 1),
    ]


def test_perfetto_says_when_it_has_no_times(cli, samples, tmp_path):
    out = ("--to", "perfetto", "-o", tmp_path / "out.json")
    assert "nothing to draw" in cli.error("export", samples / "nccl/synthetic_nccl_debug.log", *out)
    assert "end to end" in cli.json("export", samples / "nccl/synthetic_inspector.log", *out)["warnings"][0]


def test_csv_holds_no_formula(tmp_path):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1", "a;=1", 'gemm<1, "x-y">']
    api.export(
        Trace.of(events=pl.DataFrame({"name": names, "duration_ns": 1500})), to="csv", output=tmp_path / "out.csv"
    )
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' \t=1", "a;'=1", names[-1]]
    assert (rows[0]["duration_s"], rows[0]["size_bytes"]) == ("0.000001500", "")


def test_the_documented_python_example_runs(samples, tmp_path, monkeypatch):
    example = (samples.parent / "docs/export.md").read_text().split("```python")[1].split("```")[0]
    (tmp_path / "sample_logs").symlink_to(samples)
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    comm = api.load(samples / "profiler/gloo_4rank").comm().collect()
    assert names["seconds"]["duration_s"].sum() == pytest.approx(comm["duration_ns"].sum() / 1e9)


def test_a_csv_named_gz_is_compressed(samples, tmp_path):
    for name in ("out.csv", "out.csv.gz"):
        api.export(samples / "profiler" / "gloo_4rank", to="csv", output=tmp_path / name)
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == (tmp_path / "out.csv").read_bytes()


def test_a_dash_is_standard_output(cli, samples, tmp_path):
    arguments = ["export", samples / "nccl" / "synthetic_nccl_tests.log", "-o", "-", "--to"]
    printed = subprocess.check_output([sys.executable, "-m", "commtrace", *arguments, "CSV"], cwd=tmp_path, text=True)
    assert printed.startswith("rank,") and "Wrote" not in printed and not any(tmp_path.iterdir())
    assert "give -o a path" in cli.error(*arguments, "chakra", status=2)
