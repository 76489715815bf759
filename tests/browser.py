"""Headless browsers, for the tests of our pages."""

import shutil
from contextlib import contextmanager

import pytest

from tests.firefox import visiting_in_firefox

BROWSERS = ("chromium", "firefox")


def visiting(address, *, browser="chromium", webgl=True, folder=None):
    """The page at `address`, once it is ready. Firefox has no WebGL here."""
    return visiting_in_firefox(address) if browser == "firefox" else _in_chromium(address, webgl, folder)


@contextmanager
def _in_chromium(address, webgl, folder):
    """Fails on an error in the console, or a request to anywhere but the page itself and the files in `folder`."""
    api = pytest.importorskip("playwright.sync_api")
    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if executable is None:
        pytest.skip("There is no Chromium on PATH")
    own = ("data:", "blob:", folder.as_uri() if folder else address.partition("?")[0])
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
