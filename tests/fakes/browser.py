"""A real browser for the pages."""

import shutil
from contextlib import contextmanager

import pytest

MARKUP = '</script><img src=x onerror="window.ran=1"><script>window.ran=1</script><u>marked</u>'
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}

_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def browser(**options):
    """A page, with the `.urls` that it requested. A script error or a CSP refusal fails the test.

    Playwright keeps an event loop running, so nothing inside the block can call `asyncio.run`.
    """
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := next(filter(None, map(shutil.which, _BROWSERS)), None)):
        pytest.skip("put chromium or chrome on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program, args=_QUIET)
        page = chromium.new_page(**{"viewport": DESKTOP, **options})
        playwright.expect.set_options(timeout=30_000)
        page.urls, faults = [], []
        page.on("request", lambda request: page.urls.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        try:
            yield page
        finally:
            chromium.close()
            assert not faults


def markup_is_inert(page):
    live = page.locator("u, img[src=x], a[href^='javascript:' i]").count()
    return not live and page.evaluate("window.ran") is None


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
