import base64
import os
import re
import shutil
import subprocess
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
        delta(text=np.array(HOSTILE)[columns["planted"]], **columns), cluster="text", label="text", time="day"
    )
    settings = {"metrics": "all", "probe": "linear", "window": "7 days", "backtest": 2, "clusterer": "kmeans"}
    return rs.evaluate(data, name=HOSTILE[0], slice_by="text", **settings)


def test_hostile_labels_stay_text(report):
    page, printed = report._repr_html_(), str(report)
    assert not re.search(r"<script|<img src=x|https?://|\x1b", page)
    assert "&lt;script&gt;" in page
    images = [ElementTree.fromstring(base64.b64decode(each)) for each in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    assert len(images) == 6
    assert "$x^{$" in "".join(images[0].itertext())
    assert "[red]</td>\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_the_page_opens_in_a_browser_with_no_network_and_no_error(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    # The added script reports what the browser made of the page, and proves that console output is seen.
    probe = "<script>onload = () => console.log('loaded', [...document.images].filter(i => i.naturalWidth).length, document.scripts.length, performance.getEntriesByType('resource').length)</script>"  # noqa: E501
    (tmp_path / "page.html").write_text(report.to_html() + probe, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"  # noqa: E501
    command = [
        browser,
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
        "--dump-dom",
    ]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert re.findall(r'CONSOLE[^"]*"([^"]*)"', shown.stderr) == ["loaded 6 1 0"]
    assert "<title>&lt;script&gt;" in shown.stdout
