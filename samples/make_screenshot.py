"""Take the manual's screenshot of the report. Run from the root, with Chromium on the PATH."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import obbtool

if __name__ == "__main__":
    (report := Path("build/report.html")).parent.mkdir(exist_ok=True)
    detections = obbtool.merge("samples/tiles")
    obbtool.evaluate("samples/labelTxt", detections, images="samples/scenes").save(report)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 940})
        page.goto(report.resolve().as_uri())
        page.wait_for_selector("#cases canvas")
        page.wait_for_timeout(1000)
        page.screenshot(path="docs/report.png")
