"""Drives the report written by the Rust test in Chromium. Usage: browser.py INDEX_HTML MARKUP."""

import sys
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

sys.path.insert(0, str(Path(__file__).parents[3] / "benches"))
from chromium import new_page

INDEX_URL, MARKUP = Path(sys.argv[1]).as_uri(), sys.argv[2]
PLAYABLE_VIDEO_ID = f"{MARKUP}.webm"
expect.set_options(timeout=60_000)


def find_card(page: Page, title: str) -> Locator:
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def check_overview_page(page: Page) -> None:
    expect(page.locator(".stat strong")).to_have_text(["0.34", "302", "306", "2", "2", "2"])
    expect(find_card(page, "Top tags").locator(".bar")).to_have_text(["drink152", "food150", "car2", f"{MARKUP}2"])
    failure_cells = find_card(page, "Failures").locator("td")
    expect(failure_cells).to_have_text([f"no index: {MARKUP}such as bad1.mp4", "failed", "2"])
    expect(find_card(page, "Air time").locator("td")).to_have_text([MARKUP, "discovered", "2", "0:08", "", "100%"])
    background_expression = "getComputedStyle(document.body).backgroundColor"
    light_background = page.evaluate(background_expression)
    page.get_by_role("button", name="Dark theme").click()
    assert page.evaluate(background_expression) != light_background


def check_video_filters(page: Page) -> None:
    card_titles = page.locator(".video-card strong")
    page.locator(".bar", has_text="food").click()
    expect(page.locator("#matches")).to_have_text("150 of 304 videos")
    page.get_by_role("button", name="Next").click()
    expect(card_titles.first).to_have_text("many/080.mp4")
    page.get_by_label("text").fill("offer 298x")
    expect(card_titles).to_have_text(["many/298.mp4"])
    page.get_by_label("tag").select_option("car")
    expect(card_titles).to_have_count(0)
    queries = [("cafe zorb", PLAYABLE_VIDEO_ID), ("REMOTE.TS", "remote.ts"), ("礦泉", PLAYABLE_VIDEO_ID)]
    for query, expected_id in queries:
        page.get_by_label("text").fill(query)
        expect(card_titles).to_have_text([expected_id])
    card_titles.click()


def check_video_page(page: Page) -> None:
    def assert_click_seeks(element: Locator, expected_time_s: float) -> None:
        element.click()
        expect(page.locator("video")).to_have_js_property("seeking", False)
        assert abs(page.locator("video").evaluate("video => video.currentTime") - expected_time_s) < 0.01

    expect(page.locator("h1")).to_have_text(PLAYABLE_VIDEO_ID)
    expect(page.locator("video")).to_have_js_property("videoWidth", 64)
    scene_spans = page.locator("[data-track=scenes] .span")
    expect(scene_spans).to_have_text(["drink", "car", MARKUP])
    expect(page.locator("[data-track=truth] .span")).to_have_text(["drink", "car"])
    expect(page.locator("[data-track=ocr] .span").last).to_have_text("</script><b>bold")
    assert_click_seeks(scene_spans.nth(2), 8)
    expect(find_card(page, "Scenes").locator(".current strong")).to_have_text("Scene 2")
    assert_click_seeks(find_card(page, "Speech").locator(".row"), 5)
    assert_click_seeks(page.locator("[data-track=breaks] .span"), 4)
    scene_box = scene_spans.last.bounding_box()
    airing_box = page.locator("[data-track=airings] .span").last.bounding_box()
    assert scene_box and airing_box and scene_box["x"] == airing_box["x"]

    page.goto(f"{INDEX_URL}#video?id=remote.ts")
    expect(page.locator(".player")).to_contain_text("cannot play")
    initial_image_url = page.locator(".player img").get_attribute("src")
    assert initial_image_url
    find_card(page, "Scenes").locator(".row").last.click()
    expect(page.locator(".player img")).not_to_have_attribute("src", initial_image_url)


def check_evaluation_page(page: Page) -> None:
    page.get_by_role("link", name="Evaluation").click()
    expect(page.locator(".stat", has_text="Boundary F1").locator("strong")).to_have_text("0.667")
    for title, line_count in [("Precision and recall", 3), ("Threshold sweep", 3), ("Training: model", 3)]:
        expect(find_card(page, title).locator("polyline")).to_have_count(line_count)
    find_card(page, "AP per label").get_by_role("button", name="car").click()
    legend_entries = find_card(page, "Precision and recall").locator("figcaption span")
    expect(legend_entries).to_have_text(["Mean of labels", "drink"])
    find_card(page, "Worst videos").get_by_role("link", name="001.mp4").click()
    expect(page.locator("h1")).to_have_text("many/001.mp4")
    expect(page.locator("[data-track=truth] .span")).to_have_text(["drink"])


with new_page() as page:
    errors: list[str] = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    request_urls: list[str] = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(INDEX_URL)
    for check_page in (check_overview_page, check_video_filters, check_video_page, check_evaluation_page):
        check_page(page)
        assert not errors, errors
    network_urls = [url for url in request_urls if not url.startswith(("file:", "data:"))]
    assert not network_urls, network_urls
