"""Headless Chromium that reaches only files and the server under test."""

import shutil
from contextlib import contextmanager

import pytest

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def open_page(server=None, width=1400, height=1000):
    """A blank page. Its requests for anything but a file or `server` are dropped."""
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(90_000)
        allowed = ("file:", f"{server}/")
        page.route(lambda url: not url.startswith(allowed), lambda route: route.abort())
        # MLflow's assistant would have the server look for a language model.
        page.route("**/ajax-api/**/assistant/**", lambda route: route.abort())
        yield page
        browser.close()
