"""A real browser for the pages, and a running `serve` for it to visit."""

import asyncio
import shutil
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest

from memeagent.serve.config import Config
from memeagent.settings import load_settings
from tests.fakes.models import fake_models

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


def decide(page, keys):
    """Press these keys on the review page, each once the page takes a choice again."""
    for key in keys:
        page.wait_for_selector("#choices [aria-disabled=false]")
        page.keyboard.type(key)


def markup_is_inert(page):
    live = page.locator("u, img[src=x], a[href^='javascript:' i]").count()
    return not live and page.evaluate("window.ran") is None


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@contextmanager
def served(script, *, concurrency=None, **config):
    """The real server on a loopback port, over a scripted model. It has `.url` and `.chats`."""
    pytest.importorskip("fastapi")
    from memeagent.serve.running import open_server

    opened = Future()

    async def run(settings):
        async with open_server(settings, Config(port=0, **config)) as server:
            opened.set_result(server)
            await server.until_stopped()

    with fake_models(script) as models, ThreadPoolExecutor(1) as pool:
        settings = load_settings(base_url=models.base_url, concurrency=concurrency)
        ended = pool.submit(asyncio.run, run(settings))
        server = wait([opened, ended], return_when=FIRST_COMPLETED).done.pop().result()
        server.chats = models.chats
        try:
            eventually(lambda: server.started)
            yield server
        finally:
            server.should_exit = True
        ended.result()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
