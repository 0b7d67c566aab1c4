"""The pages in real Chromium."""

import re
import shlex

import pytest

from commtrace import api
from commtrace.runtime.units import format_bytes, format_seconds, format_usd

PATIENCE_MS = 60_000
LIGHT_PANEL, DARK_PANEL = "rgb(255, 255, 255)", "rgb(25, 29, 36)"


class Tab:
    """An open page, with all that it asked for and complained of."""

    def __init__(self, browser, path, scheme="light", width=1280):
        self.page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme, offline=True)
        self.page.set_default_timeout(PATIENCE_MS)
        self.url, self.requests, self.complaints = path.as_uri(), [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("console", lambda message: message.type in ("error", "warning") and self.complain(message.text))
        self.page.on("pageerror", self.complain)
        self.page.goto(self.url)
        self.wait_until_drawn()

    def complain(self, text):
        self.complaints.append(str(text))

    def wait_until_drawn(self):
        self.page.wait_for_selector("html[data-drawn]", state="attached")

    def chart(self, title):
        chart = self.page.locator(f'.chart[aria-label="{title}"]')
        chart.scroll_into_view_if_needed()
        return chart

    def of_charts(self, expression):
        return self.page.locator(".chart").evaluate_all(f"charts => charts.map(chart => {expression})")

    def check_is_quiet(self):
        assert self.complaints == []
        assert [url for url in self.requests if not url.startswith("data:")] == [self.url]


@pytest.fixture(scope="module")
def report(browser, pages):
    tab = Tab(browser, pages("report")[0])
    yield tab
    tab.check_is_quiet()
    tab.page.close()


def check_is_whole(tab, least_charts):
    marks = tab.of_charts("chart.querySelectorAll('.barlayer .point, .scatterlayer .trace path, .hm image').length")
    assert len(marks) >= least_charts
    assert all(marks)
    assert all(tab.of_charts("chart.querySelector('.xtitle').textContent"))
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert tab.page.locator(".modebar-btn[data-title*='loud'], .modebar-btn[data-title*='hare']").count() == 0
    tab.check_is_quiet()


def test_the_report_draws_every_chart_with_no_error_and_no_request(report):
    check_is_whole(report, least_charts=8)


@pytest.mark.parametrize(
    ("name", "charts"), [("plan", 2), ("network", 1), ("contend", 4), ("compare", 3), ("bench", 2), ("landscape", 3)]
)
def test_the_other_pages_do_too_in_the_dark(browser, pages, name, charts):
    tab = Tab(browser, pages(name)[0], "dark")
    check_is_whole(tab, charts)
    assert set(tab.of_charts("chart.querySelector('.main-svg').style.background")) == {DARK_PANEL}
    tab.page.close()


def test_markup_from_an_input_stays_text(report, hostile):
    assert report.page.evaluate("window.owned") is None
    assert report.page.locator("main img, main b, main a, main script:not([type])").count() == 0
    assert report.page.locator("h1").inner_text().startswith("<img src=x")
    assert f"1{hostile}" in [text.strip() for text in report.page.locator("td").all_text_contents()]


def test_markup_in_a_hover_stays_text(report, hostile):
    heatmap = report.chart("How each rank differs")
    heatmap.locator(".nsewdrag").hover(position={"x": 20, "y": 10}, force=True)
    assert f"rank 0, 0{hostile}" in heatmap.locator(".hovertext").text_content()
    assert heatmap.locator("a:not(.modebar-btn)").count() == 0
    assert report.page.evaluate("window.owned") is None


def test_a_column_sorts_by_value_and_not_by_its_text(report, pages):
    table = report.page.locator("table", has=report.page.get_by_role("button", name="cost of equal work"))
    header, result = table.get_by_role("button", name="step", exact=True), pages("report")[1]
    steps_s = {one.name: one.prediction.step_s for one in result.usual_what_ifs}
    assert min(steps_s.values()) < 0.1 < max(steps_s.values())  # As text, "140 ms" would come before "59 ms".

    def order():
        names = table.locator("tbody td:first-child").all_inner_texts()
        return [steps_s[name.strip()] for name in names if name.strip() in steps_s]

    header.click()
    assert order() == sorted(steps_s.values(), reverse=True)
    header.click()
    assert order() == sorted(steps_s.values())


def test_dragging_zooms_the_timeline(report):
    timeline, mouse = report.chart("One step"), report.page.mouse
    _, end = timeline.evaluate("chart => chart.layout.xaxis.range")
    box = timeline.locator(".nsewdrag").bounding_box()
    mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 2)
    mouse.down()
    mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=2)
    mouse.up()
    assert timeline.evaluate("chart => chart.layout.xaxis.range") == pytest.approx([end / 4, end / 2], rel=0.02)


def test_the_theme_can_be_switched_and_print_is_light(browser, pages):
    tab = Tab(browser, pages("landscape")[0])

    def backgrounds():
        return set(tab.of_charts("chart.querySelector('.main-svg').style.background"))

    assert backgrounds() == {LIGHT_PANEL}
    tab.page.click("#theme")
    tab.wait_until_drawn()
    assert backgrounds() == {DARK_PANEL}
    tab.page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert backgrounds() == {LIGHT_PANEL}
    assert all(tab.of_charts("chart.querySelector('.main-svg').clientWidth <= chart.parentElement.clientWidth"))
    tab.page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert backgrounds() == {DARK_PANEL}
    tab.check_is_quiet()
    tab.page.close()


def shown(page, name):
    return page.locator(f'.explorer [data-show="{name}"]').inner_text().replace("\N{NO-BREAK SPACE}", " ")


COMBINATIONS = [
    {},
    {"gpu": "h100-sxm"},
    {"gpu": "b200", "gpus": "512", "precision": "fp8"},
    {"gpus": "1024", "node_gbps": "800"},
    {"gpu": "gb200", "gpus": "128", "node_gbps": "3200", "precision": "nvfp4"},
]


def test_the_explorer_shows_what_its_own_command_prints(browser, pages, cli, samples, monkeypatch):
    monkeypatch.chdir(samples / "megatron")
    tab = Tab(browser, pages("sample")[0])
    for chosen in COMBINATIONS:
        for name in ("gpu", "gpus", "node_gbps", "precision"):
            tab.page.select_option(f"select[name={name}]", chosen.get(name, ""))
        tab.page.fill("input[name=price]", "2")
        replayed = cli.json(*shlex.split(shown(tab.page, "command"))[1:])
        assert all(str(replayed["target"][name]).removesuffix(".0") == value for name, value in chosen.items())
        step, low, high = (format_seconds(replayed[key]) for key in ("step_s", "step_low_s", "step_high_s"))
        assert (shown(tab.page, "step"), shown(tab.page, "likely")) == (step, f"likely {low} to {high}" * bool(chosen))
        assert shown(tab.page, "fit") == replayed["memory"]["verdict"]
        assert shown(tab.page, "memory").startswith(format_bytes(replayed["memory"]["needed_bytes"]))
        assert f"compute: {format_seconds(replayed['compute_s'])}" in tab.page.locator(".key").inner_text()
        usd = float(re.sub("[$,]", "", shown(tab.page, "cost")))
        assert 1 < usd / (100 * replayed["usd_per_billion_tokens"]) < 1.03  # Failures and checkpoints.
    tab.check_is_quiet()
    tab.page.close()


def test_the_explorers_run_costs_what_a_plan_does_and_its_address_keeps_the_choice(browser, pages, samples):
    tab = Tab(browser, pages("sample")[0])
    tab.page.select_option("select[name=gpu]", "h200")
    tab.page.fill("input[name=work]", "2097.152")
    tab.page.reload()
    log = samples / "megatron/synthetic_llama70b_256gpu.log"
    space = {"gpu": "h200", "gpus": 256}
    plan = api.plan(log, assume={"gpu": "a100"}, tokens=2097152 * 10**6, mode="scale", space=space).best
    startup_usd = plan.usd * (plan.first_step_s - plan.step_s) / plan.time_s
    assert shown(tab.page, "cost") == format_usd(plan.usd - startup_usd)
    tab.page.close()


def test_a_report_names_the_fact_that_would_unlock_the_explorer(samples, tmp_path):
    api.report(samples / "megatron/synthetic_llama70b_256gpu.log", output=(page := tmp_path / "report.html"))
    assert re.search(r"(?s)<h2>Explorer.*?--assume gpu=.*?</section>", page.read_text())


def seen_hover(chart):
    return " ".join(chart.locator(".hovertext").all_text_contents())


def test_the_timeline_shows_one_step_marks_the_straggler_and_answers_to_keys(report, pages):
    timeline, result = report.chart("One step"), pages("report")[1]
    assert {text for text in timeline.locator(".ytick").all_text_contents() if "slow" in text} == {"slow: rank 5"}
    assert timeline.evaluate("chart => chart._fullLayout.xaxis._rangeInitial1") < 1200 * result.baseline.step_s
    timeline.focus()
    report.page.keyboard.press("ArrowRight")
    assert re.search(r"rank 0, from \d", seen_hover(timeline))


def test_the_hover_on_the_best_plan_describes_it(browser, pages):
    tab, best = Tab(browser, pages("plan")[0]), pages("plan")[1].best
    chart = tab.chart("Time against cost")
    box = chart.locator(".scatterlayer .trace").last.locator(".point").bounding_box()
    tab.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert format_usd(best.usd) in seen_hover(chart)
    tab.page.close()


def test_a_fleets_table_is_filtered(browser, pages):
    tab = Tab(browser, pages("fleet")[0])
    tab.page.locator(".filter").first.fill("ZERO3 synthetic")
    names = tab.page.locator(".filter + .scroll").first.locator("tbody td:first-child:visible").all_inner_texts()
    assert [name.strip() for name in names] == ["synthetic_zero3_64gpu.log"]
    tab.page.close()


@pytest.mark.parametrize("name", ["report", "contend"])
def test_a_phone_has_no_toolbar_no_sideways_scroll_and_wide_plots(browser, pages, name):
    tab = Tab(browser, pages(name)[0], width=390)
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 390
    assert tab.page.locator(".modebar-btn").count() == 0
    assert min(tab.of_charts("chart.querySelector('.nsewdrag').getBoundingClientRect().width")) > 150
    tab.page.close()
