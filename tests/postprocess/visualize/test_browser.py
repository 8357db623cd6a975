"""The report and the 3D viewer, in Chromium."""

import shutil
import signal
import subprocess

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import mvkubric
from support.cli import MVKUBRIC

pytestmark = pytest.mark.slow

VIEWER_TIMEOUT_MILLISECONDS = 90_000


@pytest.fixture
def page():
    """A browser page that can reach only loopback."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield browser.new_page(viewport={"width": 900, "height": 600})
        browser.close()


def test_report_is_self_contained_and_escapes_the_dataset_name(published_dataset, page, tmp_path):
    dataset = published_dataset.rename(published_dataset.with_name("<img src=x onerror=alert(1)>"))
    statistics = mvkubric.report(dataset, tmp_path / "report.html")
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))

    page.goto((tmp_path / "report.html").as_uri())

    expect(page.locator("h1")).to_have_text(dataset.name)
    expect(page.locator("#coverage tr").nth(4)).to_contain_text(f"{statistics.seen_by_one[3]:.1%}")
    expect(page.locator("#evaluation")).to_contain_text("401")
    expect(page.locator("svg .bar").first).to_be_visible()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [896] * 3
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]


def test_viewer_listens_on_loopback_and_plays(dataset, page):
    command = ["env", "--default-signal", MVKUBRIC, "view", dataset, "train/2", "--port", "18080"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            announcement = next(line for line in viewer.stdout if "train/2 is at" in line)
            connections = psutil.Process(viewer.pid).net_connections()
            assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}

            page.goto(announcement.split()[3])
            expect(page.get_by_text("Frame 0:")).to_be_visible(timeout=VIEWER_TIMEOUT_MILLISECONDS)
            page.get_by_label("Play").check(timeout=VIEWER_TIMEOUT_MILLISECONDS)
            expect(page.get_by_text("Frame 0:")).to_be_hidden(timeout=VIEWER_TIMEOUT_MILLISECONDS)
        finally:
            viewer.send_signal(signal.SIGINT)
