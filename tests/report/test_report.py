"""What `report` works out, and what it leaves out."""

import json
import re
import shutil

import msgspec
import pytest

from commtrace import api
from commtrace.report import outlook


def headings(path):
    return re.findall(r"<h2>(.*?) *(?:<span|</h2>)", path.read_text())


def own_part(path):
    """The page without the scripts that every page has."""
    return path.read_text().partition("</main>")[0]


@pytest.fixture(scope="module")
def megatron(samples):
    return samples / "megatron" / "synthetic_gpt18b_2021_64gpu.log"


def test_a_gpu_trace_has_every_section(pages):
    path, report = pages("report")
    assert report.left_out == []
    assert headings(path) == [
        *("Findings", "Explorer", "Breakdown", "Operations", "Ranks", "Bandwidth", "Steps", "Timeline"),
        *("What-ifs", "Advice", "Cost", "Collectives", "Assumptions"),
    ]


def test_the_figures_are_those_of_replay(cli, megatron, tmp_path):
    flags = [megatron, "--assume", "gpu=a100", "--gpu", "h100"]
    report, replay = cli.json("report", *flags, "-o", tmp_path / "page.html"), cli.json("replay", *flags)
    for key in ("step_s", "step_low_s", "step_high_s", "usd_per_step"):
        assert report["what_if"][key] == replay[key]
    assert report["baseline"]["step_s"] == replay["baseline_step_s"]
    assert report["left_out"] == []
    usual = {one["name"]: one["prediction"] for one in report["usual_what_ifs"]}
    assert "h100-sxm" not in usual  # It is the one that was asked for.
    assert usual["128 GPUs, 2x the batch"]["tokens_per_step"] == 2 * replay["tokens_per_step"]
    assert "Ranks" not in headings(tmp_path / "page.html")


def test_a_what_if_that_cannot_be_answered_is_an_error(cli, megatron, tmp_path):
    assert "--assume gpu=" in cli.error("report", megatron, "--gpu", "h100", "-o", tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sample", "sections"),
    [
        ("nccl/synthetic_nccl_tests.log", {"Bandwidth"}),
        ("flight_recorder/synthetic_hang", {"Findings"}),
    ],
)
def test_an_input_that_cannot_be_replayed_still_has_a_report(samples, tmp_path, sample, sections):
    report = api.report(samples / sample, output=tmp_path / "page.html")
    assert [one.part for one in report.left_out] == ["The replay"]
    assert "failed" not in report.left_out[0].reason
    shown = set(headings(tmp_path / "page.html"))
    assert sections <= shown
    assert not shown & {"What-ifs", "Cost", "Steps"}


def test_a_bug_in_one_part_costs_only_that_part_and_is_stated(samples, tmp_path, monkeypatch):
    monkeypatch.setattr(outlook, "quick_frontier", lambda subject: 1 / 0)
    report = api.report(samples / "deepspeed" / "cpu_zero3_2rank.log", output=tmp_path / "page.html")
    assert [(one.part, "ZeroDivisionError" in one.reason) for one in report.left_out] == [("The cost frontier", True)]
    assert "ZeroDivisionError" in own_part(tmp_path / "page.html")
    assert "Timeline" in headings(tmp_path / "page.html")


def test_it_needs_somewhere_to_write_and_never_replaces_a_log(cli, samples, tmp_path):
    log = shutil.copy(samples / "nccl" / "synthetic_nccl_tests.log", tmp_path / "run.log")
    before = log.read_bytes()
    assert "-o report.html" in cli.error("report", log, status=2)
    assert "would replace" in cli.error("report", log, "-o", log, status=2)
    assert log.read_bytes() == before


def test_neither_folders_nor_unparsed_lines_are_copied_in(samples, write, tmp_path):
    text = (samples / "deepspeed" / "cpu_zero3_2rank.log").read_text()
    log = write("export TOKEN=made-up-secret\n" + text, "private-folder/run.log")
    report = api.report(log, output=tmp_path / "page.html")
    page = own_part(tmp_path / "page.html")
    assert [file.path for file in report.inputs] == ["run.log"]
    assert "run.log" in page
    assert "private-folder" not in page
    assert "made-up-secret" not in page


def test_anonymize_replaces_hosts_and_file_names_in_the_page_and_its_json(samples, tmp_path):
    for path in (samples / "profiler" / "synthetic_gpu_8rank").iterdir():
        shutil.copy(path, tmp_path / f"unlisted-host_{path.name}")
    trace = api.load(tmp_path)
    hosts = set(trace.ranks["host"])
    report = api.report(trace.warn(f"{min(hosts)} is odd"), output=tmp_path / "page.html", anonymize=True)
    written = own_part(tmp_path / "page.html") + json.dumps(msgspec.to_builtins(report))
    assert len(hosts) == 2
    assert not [name for name in (*hosts, "unlisted-host") if name in written]
    assert [(one.rank, one.host) for one in report.diagnosis.stragglers] == [(5, "host-2")]
    assert "host-1 is odd" in report.warnings


def test_a_cluster_file_of_other_hardware_is_the_what_if(megatron, write):
    cluster = write('version = 1\ngpu = "h200"\n', "cluster.toml")
    report = api.report(megatron, assume={"gpu": "a100"}, cluster=cluster)
    assert report.what_if.step_s == api.replay(megatron, assume={"gpu": "a100"}, cluster=cluster).step_s
    assert report.what_if.target["gpu"] == "h200"
    assert ["other hardware" in one.reason for one in report.left_out] == [True]
