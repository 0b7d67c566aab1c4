"""The data that the charts are given."""

import dataclasses

import msgspec
import polars as pl
import pytest

from commtrace.analysis.results import Parts, RankFigures
from commtrace.report.document import Chart, Document, Table, section
from commtrace.report.html import html_of
from commtrace.report.pages import document_of
from commtrace.report.sections.bandwidth import bandwidth_section
from commtrace.report.sections.ranks import ranks_section
from commtrace.report.sections.steps import steps_section
from commtrace.report.sections.what_ifs import what_ifs_section
from commtrace.report.slices import recorded_step, thinned
from commtrace.trace.model import Trace
from commtrace.trace.steps import step_stats
from tests.analysis.runs import group_table

MS = 1_000_000


def chart_of(sections, title):
    blocks = (block for one in sections for block in one.blocks)
    return next(block for block in blocks if isinstance(block, Chart) and block.title.startswith(title))


def named(chart, name):
    return next(trace for trace in chart.traces if trace["name"] == name)


def test_a_recorded_call_is_split_into_waiting_and_transfer():
    # Rank 0 arrives at 1 ms and rank 1 at 4 ms; both leave at 6 ms.
    events = {
        "rank": [0, 0, 1, 1],
        "kind": ["compute", "comm"] * 2,
        "op": [None, "all_reduce"] * 2,
        "call": [None, 0] * 2,
        "group": [None, 0] * 2,
        "start_ns": [0, MS, 0, 4 * MS],
        "duration_ns": [MS, 5 * MS, 4 * MS, 2 * MS],
    }
    _, slices = recorded_step(Trace.of(events=pl.DataFrame(events), groups=group_table(("dp", range(2)))))
    _, of_three = recorded_step(Trace.of(events=pl.DataFrame(events), groups=group_table(("dp", range(3)))))
    assert set(of_three["kind"]) == {"compute", "waiting", "either"}
    times_ms = slices.select("rank", "kind", (pl.col("start_s", "length_s") * 1000).round(6))
    assert sorted(times_ms.rows()) == [
        (0, "compute", 0, 1),
        (0, "transfer", 4, 2),
        (0, "waiting", 1, 3),
        (1, "compute", 0, 4),
        (1, "transfer", 4, 2),
    ]


def test_merging_slices_keeps_the_busy_time_and_the_long_ones():
    short = pl.DataFrame({"start_s": pl.int_range(100_000, eager=True) / 1000}).with_columns(length_s=0.00025)
    slices = pl.concat([short, pl.DataFrame({"start_s": 100.0, "length_s": 7.0})])
    drawn = thinned(slices.with_columns(rank=0, kind=pl.lit("compute"), name=pl.lit("k")), [0], 500)
    assert drawn.height <= 500
    assert drawn["count"].sum() == 100_001
    assert drawn["length_s"].sum() == pytest.approx(25 + 7)
    assert drawn.select("start_s", "length_s").row(-1) == (100, 7)


def test_one_stall_among_many_steps_stays_visible():
    durations = pl.repeat(100 * MS, 200_000, eager=True, dtype=pl.Int64).scatter(123_456, 900 * MS)
    trace = Trace.of(steps=pl.DataFrame({"step": range(200_000), "duration_ns": durations}))
    slowest, median = steps_section(trace, step_stats(trace)).blocks[0].traces
    assert len(slowest["x"]) <= 1500
    assert (max(slowest["y"]), max(median["y"])) == pytest.approx((900, 100))


def test_one_straggler_among_very_many_ranks_stays_visible_on_a_small_page(pages):
    ranks = [
        RankFigures(rank=n, stage=n % 16, replica=n // 128, parts=Parts(compute_s=3.0 if n == 9999 else 1.0))
        for n in range(16_384)
    ]
    drawn = ranks_section(msgspec.structs.replace(pages("report")[1].diagnosis, ranks=ranks))
    (heatmap,) = chart_of([drawn], "How each rank").traces
    assert [value for value in heatmap["z"][0] if value] == [2.0]
    assert heatmap["hovertext"][0][heatmap["z"][0].index(2.0)].startswith("rank 9999")
    assert chart_of([drawn], "By stage").traces[0]["z"][9999 % 16][9999 // 128] == 3.0
    assert len(html_of(Document("report", "", "", [], [], [drawn]))) < 6e6


def test_lower_bounds_are_hollow_and_busbw_is_in_gigabytes(pages):
    bandwidth = pages("report")[1].diagnosis.bandwidth
    row = msgspec.structs.replace(bandwidth.rows[0], busbw_bytes_per_s=25e9, lower_bound=False)
    rows = [row, msgspec.structs.replace(row, size_bytes=2 * row.size_bytes, lower_bound=True)]
    chart = bandwidth_section(msgspec.structs.replace(bandwidth, rows=rows)).blocks[0]
    assert named(chart, row.op)["y"] == [25, 25]
    assert named(chart, row.op)["marker"]["symbol"] == ["circle", "circle-open"]
    assert named(chart, f"{row.op}, expected")["line"]["dash"] == "dash"


def test_more_gpus_are_compared_on_equal_work(pages):
    report = pages("report")[1]
    table = next(block for block in what_ifs_section(report).blocks if isinstance(block, Table))
    doubled = next(one for one in report.usual_what_ifs if one.name.startswith("16 GPUs"))
    row = dict(zip(table.columns, next(row for row in table.rows if row[0] == doubled.name), strict=True))
    slowdown = doubled.prediction.step_s / report.baseline.step_s
    assert row["throughput"].value == pytest.approx(2 / slowdown)
    assert row["cost of equal work"].value == pytest.approx(slowdown - 1)


def test_the_frontier_is_drawn_as_steps_through_real_plans(pages):
    answer = pages("plan")[1]
    line = named(chart_of(document_of(answer).sections, "Time against cost"), "h100-sxm")
    assert line["y"] == [plan.usd for plan in answer.frontiers.time_cost_by_gpu["h100-sxm"]]
    assert line["x"] == sorted(line["x"])
    assert line["line"]["shape"] == "hv"


def test_each_job_of_contend_ends_when_its_bars_do(pages):
    contention = pages("contend")[1]
    added = named(chart_of(document_of(contention).sections, "When each job runs"), "added by sharing")
    ends_s = [base + length for base, length in zip(added["base"], added["x"], strict=True)]
    assert ends_s == pytest.approx(
        [job.end_s for job in min(contention.outcomes, key=lambda one: one.mean_slowdown).jobs]
    )


def test_the_heatmap_of_wins_puts_the_winner_first(pages):
    benchmark = dataclasses.replace(pages("bench")[1], wins=[[0, 0], [2, 0]])
    chart = chart_of(document_of(benchmark).sections, "Wins")
    assert chart.layout["yaxis"]["ticktext"] == ["random", "ils"]
    assert chart.traces[0]["z"] == [[None, 2], [0, None]]


def test_the_flow_graph_has_every_valid_point_and_minimum(pages):
    landscape = pages("landscape")[1]
    chart = chart_of(document_of(landscape).sections, "Fitness flow")
    points, minima = named(chart, "point"), named(chart, "local minimum")
    assert len(set(points["x"] + minima["x"])) == landscape.valid
    assert sorted(minima["y"]) == sorted(one.fraction for one in landscape.local_minima)


def test_a_page_forbids_requests_and_no_text_can_close_a_script(hostile):
    chart = Chart(hostile, [{"name": hostile, "y": [float("nan")]}], {})
    page = html_of(
        Document("report", hostile, hostile, [f"`{hostile}`"], [], [section("One", chart)], ["\ud800\u202e"])
    )
    assert "default-src 'none'; script-src 'sha256-" in page
    assert page.count("</script>") == 4  # The figure, plotly.js and the page's own two.
    assert "<img" not in page.partition("</main>")[0]
    assert '"y":[null]' in page
    assert "<li>??</li>" in page


@pytest.mark.parametrize("command", ["plan", "contend", "compare", "search bench", "search landscape"])
def test_each_command_takes_a_page(cli, command):
    assert "-o, --output FILE.html" in cli.text(*command.split(), "--help")


@pytest.mark.parametrize(("scalar_calls", "sizes"), [(1, [2**28]), (1000, [8, 2**28])])
def test_scalars_are_drawn_only_if_they_cost_something(pages, scalar_calls, sizes):
    bandwidth = pages("report")[1].diagnosis.bandwidth
    large = msgspec.structs.replace(bandwidth.rows[0], size_bytes=2**28, calls=100, median_s=0.01)
    scalar = msgspec.structs.replace(large, size_bytes=8, calls=scalar_calls, median_s=0.0001)
    blocks = bandwidth_section(msgspec.structs.replace(bandwidth, rows=[scalar, large])).blocks
    assert named(blocks[0], large.op)["x"] == sizes
    assert len(next(block for block in blocks if isinstance(block, Table)).rows) == 2
