"""The pages in real Chromium."""

import pytest

PATIENCE_MS = 60_000
LIGHT_PANEL, DARK_PANEL = "rgb(255, 255, 255)", "rgb(25, 29, 36)"


class Tab:
    """An open page, with all that it asked for and complained of."""

    def __init__(self, browser, path, scheme="light"):
        self.page = browser.new_page(viewport={"width": 1280, "height": 900}, color_scheme=scheme, offline=True)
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
    ("name", "charts"), [("plan", 2), ("contend", 4), ("compare", 3), ("bench", 2), ("landscape", 3)]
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
