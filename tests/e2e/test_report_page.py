"""report.html in a real browser."""

import pytest
from browser import Browser
from conftest import execute, require
from made_up import (
    HOSTILE,
    counters,
    hostile_run,
    kernel,
    large_run,
    nights,
    quantised_run,
    report,
    result,
    run,
    save,
    step,
)

SECTIONS = [
    *("verdict", "speed", "totals", "costs", "support"),
    *("accuracy", "roofline", "flops", "results", "environment"),
]
ROWS = "#results .sortable > tbody > tr[aria-expanded]"


@pytest.fixture(scope="module")
def browser():
    require("chromium", "chromedriver")
    browser = Browser()
    yield browser
    browser.driver.quit()


def full_run():
    """Something for every section, and every kind of chart."""
    results = []
    for slowness, backend in enumerate(("flash", "cudnn", "math"), start=1):
        for seq in (512, 1024, 4096):
            for causal, share in (("none", 1), ("top_left", 0.6)):
                case = {"seq_q": seq, "causal": causal}
                results.append(result(backend, slowness * share * seq**2 / 1e5, case=case))
        for dtype in ("fp16", "fp32"):
            case = {"dtype": dtype, "seq_q": 1, "seq_kv": 8192, "model": "m"}
            results.append(result(backend, 20 * slowness, sweep="decode", case=case, calls=32))
        counted = {"counters": counters(slowness << 24), "kernels": [kernel("tiny_kernel")]}
        results.append(result(backend, 3 * slowness, sweep="tiny", case={"seq_q": 32}, **counted))
    results[-2].update(status="wrong", reason="row 3 of head 1 is NaN", time_us=None)
    results[-3].update(status="unsupported", reason="no such kernel", time_us=None, error=None)
    results[0]["cautions"] = [{"kind": "throttled", "detail": "power cap"}]
    return run(results, steps=[step("decode", results[6]), step("decode", results[7])])


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return report(tmp_path_factory.mktemp("full"), full_run())


@pytest.fixture(scope="module")
def page(browser, full):
    browser.open(full.folder / "report.html")
    return browser


def assert_sound(browser, outcome, name="report.html"):
    assert browser.complaints() == []
    assert browser.requests() == [(outcome.folder / name).as_uri()]
    assert all(browser.marks_per_chart())
    assert browser.each("html", "e.scrollWidth <= e.clientWidth") == [True]


def column(browser, title):
    index = browser.each("#results .sortable > thead th").index(title)
    return browser.each(ROWS, f"e.cells[{index}].textContent")


def click_title(browser, title):
    next(button for button in browser.all("#results th button") if button.text == title).click()


def test_the_page_is_whole(page, full):
    assert_sound(page, full)
    assert page.each("section", "e.id") == SECTIONS
    assert len(page.marks_per_chart()) == 9
    verdict = page.one("#verdict").text
    for words in ("flash wins", "2.00× as fast as cudnn", "row 3 of head 1 is NaN", "throttled"):
        assert words in verdict
    assert "no such kernel" in page.one("#support").text


def test_the_table_has_the_values_of_results_json(page, full):
    units = {"µs": 1, "ms": 1e3}
    shown = zip(*(column(page, title) for title in ("case", "backend", "time")), strict=True)
    times = {(c, b): float(t.split()[0]) * units[t.split()[1]] for c, b, t in shown if t}
    timed = [r for r in full.results if r["time_us"]]
    written = {(r["id"], r["backend"]): r["time_us"]["median"] for r in timed}
    assert times == pytest.approx(written, rel=0.005)


def test_a_chart_plots_the_values_of_results_json(page, full):
    written = [r["tflops"] for r in full.results if r["sweep"] == "main"]
    page.one("#sweep-0 .group button").click()
    page.settle()
    plotted = page.each("#sweep-0 g.mark-symbol > path", "e.__data__.datum.value")
    assert sorted(plotted) == pytest.approx(sorted(written))


def test_a_backend_keeps_its_colour(page):
    marks = page.each(".chart g.mark-symbol > path", "[e.__data__.datum.series, e.__data__.fill]")
    assert len({tuple(mark) for mark in marks}) == len({colour for _, colour in marks}) == 3


def test_sorting(page):
    for reverse in (False, True):
        click_title(page, "GB/s")
        *values, first_blank, second_blank = column(page, "GB/s")
        assert values == sorted(values, key=float, reverse=reverse)
        assert first_blank == second_blank == ""


def test_filtering(page, full):
    page.one("#results input").send_keys("cudnn TOP_LEFT")
    assert column(page, "backend") == ["cudnn"] * 3
    page.one("#results .bar button").click()
    assert len(page.all(ROWS)) == len(full.results)
    page.one("#results select[aria-label=status]").send_keys("wrong")
    assert column(page, "status") == ["wrong"]
    page.one("#results .bar button").click()


def test_a_row_opens_and_closes(page):
    page.one("#results input").send_keys("tiny flash")
    page.one(ROWS).click()
    page.settle()
    detail = page.one("tr.detail").text
    assert "tiny_kernel" in detail
    arguments = "--dtype bf16 --heads 8 --seq-q 32 --seq-kv 32 --head-dim 64 --backend flash"
    assert f"sdpa-bench {arguments}" in detail
    assert f"tools/profile ncu {arguments}" in detail
    assert len(page.all("tr.detail g.mark-symbol > path")) == 7
    page.one(ROWS).click()
    assert not page.all("tr.detail")


def test_a_fault_links_to_its_row(page):
    page.one("#verdict .fault a").click()
    assert "row 3 of head 1 is NaN" in page.one("tr.detail").text
    assert page.complaints() == []


def test_a_phone_in_the_dark(browser, full):
    browser.open(full.folder / "report.html", width=400, scheme="dark")
    assert_sound(browser, full)
    assert all(browser.each(".chart", "e.scrollWidth <= e.clientWidth"))


@pytest.mark.parametrize(
    ("results", "sections"),
    [
        ([], ["verdict", "environment"]),
        ([result("a", status="crashed")], ["verdict", "support", "results", "environment"]),
        ([result("a")], ["verdict", "support", "results", "environment"]),
    ],
)
def test_sections_without_data_are_left_out(browser, tmp_path, results, sections):
    outcome = report(tmp_path, run(results))
    browser.open(outcome.folder / "report.html")
    assert_sound(browser, outcome)
    assert browser.each("section", "e.id") == sections


def test_time_is_plotted_against_loss(browser, tmp_path):
    outcome = report(tmp_path, quantised_run(sweep=HOSTILE))
    browser.open(outcome.folder / "report.html", 400)
    assert_sound(browser, outcome)
    assert not browser.all("img")
    assert "none verified" in browser.one("#caches").text
    assert browser.each("#verdict .headline")[0].startswith("Against the bf16 cache, int8/token")
    assert "B/token" in browser.each("#verdict table")[0]
    assert browser.each("#sweep-0 button[aria-pressed=true]") == ["time"]
    assert {"loss, on a square-root scale", "1e-1"} <= set(browser.each("#caches svg text"))
    fields = "['label', 'loss', 'time'].map((field) => e.__data__.datum[field])"
    assert browser.each("#caches g.mark-symbol > path", fields) == [
        ["bf16", 0, 100],
        ["int8/token", 0.008, 50],
        ["fp8_e4m3/tensor", 0.03, 130],
        ["fp8_e4m3/tensor, lossy", pytest.approx(0.05), 40],  # with its own error of 0.04
    ]


def test_hostile_text_stays_text(browser, tmp_path):
    outcome = report(tmp_path, hostile_run())
    browser.open(outcome.folder / "report.html")
    browser.one(ROWS).click()
    browser.settle()
    browser.each(
        "#sweep-0 g.mark-symbol > path",
        "e.dispatchEvent(new PointerEvent('pointermove', {bubbles: true}))",
    )
    assert_sound(browser, outcome)
    assert not browser.all("img")
    assert browser.each("h1") == [f"{HOSTILE} ({HOSTILE})"]
    assert HOSTILE in column(browser, "backend")
    assert HOSTILE in browser.each("tr.detail td.long")
    assert "</script>" in browser.each("#vg-tooltip-element")[0]


def test_a_large_run_draws_only_what_is_in_view(browser, tmp_path):
    outcome = report(tmp_path, large_run(5000))
    browser.open(outcome.folder / "report.html")
    assert len(browser.all(ROWS)) == 100
    assert browser.marks_per_chart()[-1] == 0
    browser.each("#roofline", "e.scrollIntoView()")
    browser.wait_for("#roofline canvas")
    assert browser.complaints() == []


@pytest.mark.parametrize("width", [1440, 400])
def test_the_page_of_a_comparison(browser, tmp_path, width):
    before = run([result(HOSTILE, 100), result("b", 100), result("c", 100)])
    after = run([result(HOSTILE, 130), result("b", 100)])
    outcome = execute("compare", *save(tmp_path, before, after), folder=tmp_path)
    browser.open(tmp_path / "compare.html", width)
    assert_sound(browser, outcome, "compare.html")
    assert "FAILED: 1 missing, 1 slower, 1 unchanged" in browser.one("#verdict").text
    assert "+30.0%" in browser.one("#table-0").text
    plotted = browser.each("g.mark-symbol > path", "e.__data__.datum.ratio")
    assert plotted == pytest.approx([1.3, 1])
    assert not browser.all("img")


def test_the_page_of_a_history(browser, tmp_path):
    runs = nights(1, 20, [lambda night: 1, lambda night: 1.2 if night >= 10 else 1])
    outcome = execute("history", *save(tmp_path, *runs), folder=tmp_path)
    browser.open(tmp_path / "history.html", 400)
    assert_sound(browser, outcome, "history.html")
    # Night 10 is a spike, so the step could also be the next one's.
    assert "c9..c11" in browser.one("#table-0").text
    times = [night["results"][index]["time_us"]["median"] for index in (1, 0) for night in runs]
    assert browser.each("g.mark-symbol > path", "e.__data__.datum.us") == pytest.approx(times)
    browser.one("#trends input").send_keys("heads=1")
    browser.settle()
    assert len(browser.marks_per_chart()) == 1
