"""One Document for the terminal, the page and a notebook."""

import contextlib
import html
import re
from pathlib import Path

import click
import polars as pl
import pytest

from commtrace import api
from commtrace.report.document import Cell, Document, Notes, Table, section
from commtrace.report.html import fragment_of, html_of
from commtrace.report.pages import document_of
from commtrace.report.terminal import WIDTH, lines_of
from commtrace.runtime import units
from tests.test_stored_formats import RUN, STORED

# A number with its unit, if it has one.
FIGURE = re.compile(r"[$+-]?\d+(?:,\d{3})*(?:\.\d+)?(?:%|x\b| (?:[num]?s|min|h|d|[KMGT]iB|[kMG]?[Bb]/s)\b)?")
MEGATRON, PROFILE = "megatron/synthetic_llama70b_256gpu.log", "profiler/synthetic_gpu_8rank"
RESULTS = {
    "parse": lambda samples, _: api.parse(samples / MEGATRON),
    "analyze": lambda samples, _: api.analyze(samples / PROFILE),
    "compare": lambda samples, _: api.compare(*(samples / f"deepspeed/cpu_{n}2_dp2.log" for n in ("pp", "tp"))),
    "replay": lambda *_: api.replay(RUN, {"gpu": "h100"}, scheduler="all"),
    "plan": lambda *_: api.plan(RUN, file=STORED / "plan_v1.toml"),
    "tune": lambda *_: api.tune(RUN),
    "network": lambda *_: api.network(RUN, switch_usd=30000, link_usd=1000),
    "fleet": lambda samples, _: api.fleet(samples / "deepspeed"),
    "contend": lambda *_: api.contend(STORED / "jobs_v1.toml"),
    "collective": lambda *_: api.collective("all_reduce", ["1MiB", "1GiB"], {"gpu": "h100", "gpus": 16}),
    "calibrate": lambda samples, _: api.calibrate(samples / "nccl/synthetic_nccl_tests.log"),
    "hardware": lambda *_: api.hardware(),
    "report": lambda *_: api.report(RUN, {"gpu": "h100"}),
    "export": lambda samples, folder: api.export(samples / PROFILE, to="csv", output=folder / "events.csv"),
    "search_bench": lambda *_: api.search_bench([STORED / "space_v1.json"], budgets=[2, 4], runs=3),
    "search_landscape": lambda *_: api.search_landscape(STORED / "space_v1.json"),
}


@pytest.fixture(scope="module", params=RESULTS)
def result(request, samples, tmp_path_factory):
    # A long path is folded in the terminal, which would cut the digits in it in two.
    with contextlib.chdir(samples):
        return RESULTS[request.param](Path(), tmp_path_factory.mktemp("out"))


def terminal(document, everything=False):
    return click.unstyle("\n".join(lines_of(document, everything)))


def visible(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]+>", " ", page)).split())


def test_every_function_is_among_these():
    assert set(RESULTS) == {name for name in api.__all__ if name.islower()} - {"load", "watch"}


def test_the_terminals_figures_are_the_pages_and_the_notebooks(result):
    document = document_of(result)
    page = set(FIGURE.findall(visible(html_of(document))))
    assert (printed := set(FIGURE.findall(terminal(document, everything=True)))) and printed <= page
    assert set(FIGURE.findall(visible(result._repr_html_()))) <= page


@pytest.mark.parametrize("everything", [False, True])
def test_the_terminal_keeps_to_its_width(result, everything):
    assert max(map(len, terminal(document_of(result), everything).splitlines())) <= WIDTH


def test_a_result_has_a_short_repr_and_frames(result):
    assert len(repr(result)) < 500
    assert result.frames or result.command in ("export", "report")
    assert all(isinstance(frame, pl.DataFrame) for frame in result.frames.values())


def test_frames_are_in_the_units_of_the_json():
    times = RESULTS["collective"]()
    assert times.frames["results"]["time_s"].to_list() == [each.time_s for each in times.results]


def document(*blocks):
    return Document("test", "", sections=[section("Section", *blocks)])


def test_a_column_of_dashes_is_left_out_and_a_long_table_keeps_its_heaviest_rows():
    table = Table(["<name", "unknown"], [[name, "-"] for name in "abc"], short=2, weights=[3, 1, 2])
    assert terminal(document(table)).split()[1:5] == ["name", "────", "a", "c"]
    assert "2 of 3 rows" in terminal(document(table))


def test_a_flag_stays_with_its_value():
    for padding in range(70, 100):
        assert "--assume gpu=a100" in terminal(document(Notes(["x" * padding + " --assume gpu=a100"])))


def test_text_from_a_log_stays_text_in_every_renderer():
    hostile = document(Table(["<name"], [[Cell("<img src=x>\x1b[2J[bold]")]]))
    assert "<img src=x>?[2J[bold]" in terminal(hostile)
    assert all("<img src" not in text and "\x1b[2J" not in text for text in (html_of(hostile), fragment_of(hostile)))


def test_small_and_near_whole_figures_read_well():
    assert [units.format_seconds(3.43e-9), units.format_calls(1.99), units.format_bytes(2.49)] == [
        "3.43 ns",
        "2",
        "2 B",
    ]
    assert units.format_percent(-1e-6, signed=True) == "+0.0%"
