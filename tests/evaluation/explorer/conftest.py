"""A real browser, in which a page may fetch nothing and complain of nothing."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("Chromium is not on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser):
    contexts, remarks, strays = [], [], []

    def open_page(path="r.html", fragment="", width=1280, **settings):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **settings))
        page, file = contexts[-1].new_page(), Path(path).resolve()
        allowed = file.parent.as_uri() if file.name == "index.html" else file.as_uri()
        page.on("request", lambda r: r.url.startswith(allowed) or strays.append(r.url))
        page.on("console", lambda message: remarks.append(message.text))
        page.on("pageerror", lambda error: remarks.append(str(error)))
        page.set_default_timeout(20_000)
        page.goto(f"{file.as_uri()}#{fragment}")
        if settings.get("java_script_enabled", True) and page.locator("#cases").count():
            page.wait_for_selector("#cases h2:not(:empty)", state="attached")
        page.remarks = remarks
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert (remarks, strays) == ([], [])
