"""A page in headless Chromium."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from tests.support.downloads import unavailable

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 60_000


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        unavailable("chromium is not on PATH: run .ci/install-browser")
    with sync_playwright() as playwright:
        with contextlib.closing(playwright.chromium.launch(executable_path=program, args=_QUIET)) as browser:
            yield browser


@contextlib.contextmanager
def opened(browser, path, **options):
    """It fails if the page logs anything, or asks for anything but its own file."""
    noise = []
    with contextlib.closing(browser.new_page(viewport={"width": 1440, "height": 900}, **options)) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(str(error)))
        page.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))
        page.goto(path.as_uri())
        settle(page)
        yield page
        settle(page)
    assert noise == []


def settle(page):
    """Wait until what is pending has been drawn."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def find(page, query):
    page.fill("#search", query)
    page.keyboard.press("Enter")
    settle(page)
