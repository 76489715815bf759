"""Headless Chromium, for the tests of our pages."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def visiting(address, *, webgl=True):
    """The page at `address`, once it is ready. Fails on an error in its console or a request to anywhere else."""
    api = pytest.importorskip("playwright.sync_api")
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if executable is None:
        pytest.skip("There is no Chromium on PATH")
    own = ("data:", "blob:", address.partition("?")[0])
    faults = []
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=["--enable-unsafe-swiftshader" if webgl else "--disable-3d-apis"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        page.set_default_timeout(60_000)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        try:
            page.goto(address)
            page.wait_for_selector("body[data-ready], body:not(:has(script))")
            yield page
        finally:
            browser.close()
            assert faults == []


def printed(page, paper):
    """The sheets that `page` fills on "A4" or "Letter" paper."""
    return pytest.importorskip("pypdfium2").PdfDocument(page.pdf(format=paper))
