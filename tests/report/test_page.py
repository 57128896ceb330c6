"""The HTML report, in a real browser."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import scenes


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("Chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, width=1200):
    """The report, once it has loaded without a complaint or a fetch."""
    page, address, seen = browser.new_page(), Path("r.html").resolve().as_uri(), []
    page.set_viewport_size({"width": width, "height": 800})
    page.on("request", lambda request: seen.append(request.url))
    page.on("console", lambda message: seen.append(message.text))
    page.goto(address)
    assert seen == [address]
    return page


@pytest.mark.parametrize("width", [360, 1200])
def test_it_leads_with_the_figures_and_fits_the_screen(width, browser, run):
    merged = run("merge", scenes.SAMPLES / "tiles").stdout
    run("eval", scenes.SAMPLES / "labelTxt", "-", "-o", "r.html", stdin=merged)
    page = opened(browser, width)
    assert page.inner_text("h1").startswith("mAP 0.9192")
    assert page.locator(".loss").bounding_box()["y"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("svg.curve").count() == 6
    assert page.locator("svg.scene path.miss").count() == page.locator("svg.scene").count() > 0


def test_names_are_shown_as_they_are(browser, run, save):
    name = "\"'><img src=x onerror=alert(1)>{{ 7 * 7 }}" + "x" * 200
    box = {"image": name, "label": name, "hbox": [0, 0, 9, 9]}
    truth = save("t.jsonl", scenes.jsonl(box, box | {"hbox": [20, 0, 29, 9]}))
    run("eval", truth, "-", "-o", "r.html", stdin=scenes.jsonl(box | {"score": 1}))
    page = opened(browser, 360)
    assert page.locator("img, script").count() == 0
    assert [text.startswith(name) for text in page.locator("figcaption").all_inner_texts()] == [
        1,
        1,
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_boxes_lie_where_they_belong_on_their_picture(browser, run, save):
    Path("pictures").mkdir()
    Image.new("RGB", (400, 200), "green").save("pictures/p.png")
    truth = save("t.jsonl", scenes.jsonl({"image": "p", "hbox": [200, 50, 300, 150]}))
    found = scenes.jsonl({"image": "p", "hbox": [0, 0, 9, 9], "score": 1})
    run("eval", truth, "-", "--images", "pictures", "-o", "r.html", stdin=found)
    page = opened(browser)
    picture, miss = (page.locator(part).bounding_box() for part in ("image", "path.miss"))
    assert (miss["x"] - picture["x"]) / picture["width"] == pytest.approx(0.5, abs=0.02)
    assert miss["height"] / picture["height"] == pytest.approx(0.5, abs=0.04)
    embedded = base64.b64decode(page.get_attribute("image", "href").partition(",")[2])
    assert Image.open(io.BytesIO(embedded)).size == (400, 200)


def test_a_picture_of_16_bits_is_stretched_and_a_missing_one_is_named(run, save):
    Path("pictures").mkdir()
    Image.fromarray(np.tile(np.arange(500, 4000, 10, np.uint16), (50, 1))).save("pictures/p.png")
    truth = save("t.jsonl", scenes.jsonl(*({"image": n, "hbox": [20, 5, 30, 15]} for n in "pq")))
    found = scenes.jsonl({"image": "p", "hbox": [0, 0, 9, 9], "score": 1})
    result = run("eval", truth, "-", "--images", "pictures", "-o", "r.html", stdin=found)
    assert "no image file for 'q'" in result.stderr
    embedded = re.search(r'base64,([^"]*)', Path("r.html").read_text())[1]
    assert 120 < np.mean(Image.open(io.BytesIO(base64.b64decode(embedded)))) < 135
