"""Real Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    # No name resolves, so the browser's own traffic goes nowhere.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium():
    """Skips the test if there is none, or fails it under SANDREEL_REQUIRE_ENGINES=1."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        required = os.environ.get("SANDREEL_REQUIRE_ENGINES") == "1"
        (pytest.fail if required else pytest.skip)("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()
