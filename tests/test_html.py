import base64
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import repeval_spark as rs
from tests.tables import weeks

HOSTILE = ["<script>document.title='hit'</script>", "$x^{$", "[red]</td>\x1b[2J", "<img src=x onerror=alert(1)>日本"]


@pytest.fixture(scope="module")
def report(delta):
    columns = weeks(4, 40, [None, None, "vanish"])
    data = rs.Dataset(
        delta(text=np.array(HOSTILE)[columns["planted"]], **columns),
        cluster="text",
        label="text",
        time="day",
        show="text",
    )
    settings = {"metrics": "all", "probe": "linear", "window": "7 days", "backtest": 2, "clusterer": "kmeans"}
    return rs.evaluate(data, name=HOSTILE[0], slice_by="text", **settings)


def test_hostile_labels_stay_text(report):
    page, printed = report._repr_html_(), str(report)
    assert not re.search(r"<script|<img src=x|https?://|\x1b", page)
    assert "&lt;script&gt;" in page
    images = [ElementTree.fromstring(base64.b64decode(each)) for each in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    assert (len(images), len(page) < 3e6) == (5, True)
    assert "$x^{$" in "".join(images[0].itertext())
    assert "[red]</td>\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_the_page_in_a_browser(report, tmp_path):
    """No network and no error; nothing cut off at a phone's width or a laptop's; and a map that can be pointed at."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    report.to_html(tmp_path / "page.html")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]).new_page()
        events = []
        for name in ("console", "pageerror", "dialog", "request"):
            page.on(name, lambda event: events.append(getattr(event, "url", event)))
        page.goto((tmp_path / "page.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (400, 1_200):
            page.set_viewport_size({"width": width, "height": 800})
            beyond = (
                "[...document.querySelectorAll('.repeval *')].filter(e => e.getBoundingClientRect().right > innerWidth)"
            )
            assert page.evaluate(f"{beyond}.length") == 0
        points, colour = page.locator(".plot i"), "each => getComputedStyle(each).backgroundColor"
        for hostile in HOSTILE[0], HOSTILE[3]:
            page.locator(".plot span").filter(has_text=hostile).last.locator("xpath=preceding-sibling::i[1]").hover(
                force=True
            )
            assert re.match(rf"id \d+ ['\"]{re.escape(hostile)}", page.locator(".plot span:visible").inner_text())
        by_cluster = {points.nth(at).evaluate(colour) for at in range(0, points.count(), 9)}
        page.get_by_label("window").check()
        assert (len(by_cluster), len({points.nth(at).evaluate(colour) for at in range(0, points.count(), 9)})) == (4, 2)
        assert (
            page.evaluate("[document.scripts.length, [...document.images].filter(i => i.naturalWidth).length]"),
            page.title(),
        ) == ([0, 5], HOSTILE[0])
        assert [each for each in events if not str(each).startswith("data:")] == [(tmp_path / "page.html").as_uri()]


def test_the_report_answers_in_order_and_keeps_the_rest_back(frame):
    data = rs.Dataset(frame(**weeks(4, 40, [None, "vanish"])), time="day", label="planted")
    report = rs.evaluate(
        data, window="7 days", checks=[{"metric": "twin_held", "min": 1}, {"metric": "rows", "min": 1}]
    )
    text = str(report)
    places = [
        text.index(each) for each in ("FAILED 1 of 2 checks", "Findings", "The scores that matter most", "The clusters")
    ]
    assert (places == sorted(places), "xie_beni" in text, "xie_beni" in report.to_text(all=True)) == (True, False, True)
    assert not re.search(r"repaired|twin|sdl", " ".join(report.findings))
    assert 'class="status bad"' in report.to_html()
