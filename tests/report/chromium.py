"""Headless Chromium, for pages on disk."""

import contextlib
import re
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run"]
QUIET += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def launched():
    playwright = pytest.importorskip("playwright.sync_api", reason="browser: Playwright is not installed")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("browser: there is no chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def browser():
    with launched() as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """`visit(path)` opens a page. The test fails if it logs an error, or asks for anything but a file.

    Set `visit.may_miss_files` for a page that lacks its folder, or that may ask for a live file just as its run ends.
    """
    context = browser.new_context(offline=True, viewport={"width": 1360, "height": 900})

    def open_page(path, link="", size=None):
        page = context.new_page()
        if size:
            page.set_viewport_size({"width": size[0], "height": size[1]})
        page.on("pageerror", lambda error: open_page.errors.append(str(error)))
        page.on("console", lambda message: open_page.errors.append(message.text))
        page.on("request", lambda request: open_page.requests.append(request.url))
        page.goto(f"{path.as_uri()}#{link}")
        return page

    open_page.errors, open_page.requests, open_page.may_miss_files = [], [], False
    yield open_page
    context.close()
    missed = re.compile("ERR_FILE_NOT_FOUND|is not beside this page")
    assert [text for text in open_page.errors if not (open_page.may_miss_files and missed.search(text))] == []
    assert all(url.startswith("file:///") for url in open_page.requests)
