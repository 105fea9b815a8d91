"""The server's page, in Chromium or Chrome if either is installed."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from synthetic_data import make_classifier, make_topic_data

BROWSER_PATH = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(BROWSER_PATH is None, reason="needs chromium or google-chrome on PATH")


def test_page_shows_scores_and_explanation_as_text_on_a_phone_and_a_desktop(start_server, tmp_path):
    make_classifier().fit(*make_topic_data(90, labels=(MARKUP, "money_" * 20, "sport"))).save_pretrained(tmp_path)
    url, requested_urls, text = str(start_server(tmp_path, "secret").base_url), [], f"😀 soup and bread {MARKUP}"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER_PATH) as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        page.get_by_label("API key").fill("secret")
        page.get_by_label("Text").fill(text)
        expect(page.get_by_role("status")).to_have_text(f"Prediction: {MARKUP}", timeout=60_000)
        expect(page.locator("#words")).to_have_text(text)
        page.get_by_role("button", name="sport").click()
        expect(page.locator("#heading")).to_contain_text("sport")
        assert page.locator("img").count() == 0
        for width in (320, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(requested_url.startswith(url) for requested_url in requested_urls)
