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


def program_named(*names):
    """Skips the test if there is none, or fails it under SANDREEL_REQUIRE_ENGINES=1."""
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        required = os.environ.get("SANDREEL_REQUIRE_ENGINES") == "1"
        (pytest.fail if required else pytest.skip)(f"there is no `{names[0]}` on PATH")
    return program


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = program_named("chromium-headless-shell", "chromium")  # The first is far lighter.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()
