"""HTML reports and notebook representations."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import make_near_duplicates, make_sentence

import nearkin as nk

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
HTML_INJECTION = "<script>document.title = 'ran'</script> <img src=//example.invalid/x onerror=alert(1)> </p> &amp;"
CHINESE_TEXT = "今天上午市图书馆宣布从下个月开始每逢周日照常开放"
ARABIC_TEXT = "أعلنت مكتبة المدينة أنها ستفتح أبوابها أيام الأحد ابتداء من الشهر"


@pytest.fixture(name="browser", scope="module")
def launch_browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on the PATH, and the report is checked in a real browser.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


def parse_table_cells(html):
    return [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in re.findall(r"<tr>(<td.*?)</tr>", html)]


@pytest.mark.parametrize("job", ["dedup", "join", "cluster", "match", "logs"])
def test_browser_renders_markup_and_unicode_as_text(nearkin, browser, job):
    texts = [f"{text}{suffix}" for text in (HTML_INJECTION, CHINESE_TEXT, ARABIC_TEXT) for suffix in ("", " zebra")]
    pd.DataFrame({"id": [f"<b>{row}" for row in range(6)], "text": texts}).to_csv("<i>.csv", index=False)
    shingle_option = "" if job == "logs" else "--shingle chars:3"
    nearkin(f"{job} '<i>.csv' --column text --id id --threshold 0.5 {shingle_option} -o out.csv --report page.html")
    page = browser.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    report_uri = Path("page.html").resolve().as_uri()
    page.goto(report_uri)
    body_text = page.inner_text("body")
    for text in (HTML_INJECTION, CHINESE_TEXT, ARABIC_TEXT, "<b>1", "<i>.csv"):
        assert text in body_text
    assert page.title() == f"nearkin {job}"
    assert requests == [report_uri]
    assert page.locator("script, img, i").count() == 0
    assert set(page.locator("mark").all_inner_texts()) >= {"zebra"}
    assert page.locator("article p", has_text=ARABIC_TEXT).first.evaluate("p => getComputedStyle(p).direction") == "rtl"


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
def test_threshold_table_equals_runs_at_those_thresholds(nearkin, memory):
    texts = list(map(make_sentence, make_near_duplicates(1500)))
    pd.DataFrame({"text": texts}).to_parquet("rows.parquet")
    captured = nearkin(f"dedup rows.parquet --shingle words:1 --memory {memory} --work-dir work --report page.html")
    expected = []
    for threshold in (0.8, 0.85, 0.9, 0.95, 1):
        kept_count = len(nk.dedup(texts, shingle="words:1", threshold=threshold).kept)
        expected.append([f"{threshold:g}", f"{kept_count:,}", f"{len(texts) - kept_count:,}"])
    assert parse_table_cells(Path("page.html").read_text())[: len(expected)] == expected
    assert "Resuming" not in captured.err


def test_report_size_is_bounded_and_lowest_scores_are_first(nearkin):
    words = np.tile(np.arange(3000), (300, 1))
    words[np.random.default_rng(0).random(words.shape) < 0.01] = -1
    pd.DataFrame({"text": list(map(make_sentence, words))}).to_parquet("rows.parquet")
    nearkin("join rows.parquet -o pairs.parquet --report page.html")
    page = Path("page.html").read_text()
    scores = np.sort(pd.read_parquet("pairs.parquet").score)
    assert len(scores) > 20_000
    assert len(page) < 300_000
    assert re.findall(r"<b>(.*?)</b>", page)[:20] == [f"{score:.3f}" for score in scores[:20]]


@pytest.mark.parametrize(
    ("command", "expected_html"),
    [
        ("dedup articles.csv --id id --index seen.nk -o kept.csv", "news-3"),
        ("dedup articles.csv --against questions.csv --measure containment", "Binoculars will show"),
        ("dedup questions.csv", "There are no scores"),
        ("cluster articles.csv --linkage single -o out.csv", "<mark>twelve</mark>"),
        ("cluster photos.csv --column phash --measure hamming --threshold 2 -o out.csv", "d1c4b0a09f8e7d6f"),
        ("join photos.csv --column x --column y --measure euclidean --threshold 5 -o out.csv", "<mark>123</mark>"),
        ("match photos.csv --column x --column y --measure manhattan -o out.csv", "<mark>123</mark>"),
        ("match customers.csv suppliers.csv --column name -o out.csv", "<mark>Limited</mark>"),
        ("match ratings.csv --group-by user --column film --weight stars -o out.csv", "Sunrise"),
        ("logs server.log", "job &lt;*&gt; finished"),
    ],
)
def test_each_job_type_writes_a_report(nearkin, command, expected_html):
    shutil.copytree(EXAMPLES_DIRECTORY, ".", dirs_exist_ok=True)
    nearkin(f"{command} --report page.html")
    assert expected_html in Path("page.html").read_text()


def test_report_path_must_end_in_html_and_not_be_an_input(nearkin):
    Path("page.html").write_text("a document")
    assert "must end in .html" in nearkin("dedup page.html --files --report page.csv", exit_code=1).err
    assert "is an input" in nearkin("dedup page.html --files --report page.html", exit_code=1).err


def test_repr_html_of_plans_and_results_is_short_and_escaped():
    texts = ["<b>a b c"] * 50 + ["<b>a b c d"]
    index = nk.Index()
    index.add(texts[:1], ids=["<b>"])
    functions = [nk.join, nk.dedup, nk.cluster, nk.match, nk.cluster_logs, nk.audit, nk.forecast, nk.plan]
    results = [index.query(texts[0]), *(function(texts) for function in functions)]
    pages = [result._repr_html_() for result in results]
    for page in pages:
        assert "<b>" not in page
        assert len(page) < 6000
    assert parse_table_cells(pages[0]) == [["&lt;b&gt;", "1"]]
    assert "and 1,217 more" in pages[1]
    assert "<polyline" in pages[-1]
    assert "recall 0.99" in nk.match(np.eye(3), measure="euclidean").plan._repr_html_()
