import contextlib
import os
import re
import shutil

from playwright.sync_api import sync_playwright

BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def chromium():
    """A page of a headless Chromium that may reach loopback only."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield context.new_page()
        context.unroute_all(behavior="ignoreErrors")
        browser.close()


def screenshot(page, name, **options):
    """Set E2E_SCREENSHOTS to a folder to retake the pictures in the docs."""
    if folder := os.environ.get("E2E_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", **options)
