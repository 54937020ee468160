"""The page in real Chromium. Any error, refused resource or request to elsewhere fails a test."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import trio
from playwright.sync_api import expect

from sandreel.viewer.html_export import write_html
from tests.support.browser import chromium
from tests.viewer.browser.awkward import make
from tests.viewer.conftest import serving

expect.set_options(timeout=60_000)
PHONE = {"viewport": {"width": 360, "height": 740}}


@pytest.fixture(scope="session")
def awkward_runs(tmp_path_factory):
    return trio.run(make, tmp_path_factory.mktemp("awkward"))


@pytest.fixture(scope="package")
def awkward(awkward_runs):
    """Has the address of each of those runs."""
    repo, ids = awkward_runs
    with serving(repo) as url:
        addresses = {name: f"{url}#/run/{id}" for name, id in ids.items()}
        yield SimpleNamespace(repo=repo, url=url, ids=ids, **addresses)


@pytest.fixture(scope="package")
def url(story):
    with serving(story.repo) as url:
        yield url


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    @contextmanager
    def visit(address, **options):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options)
        page.set_default_timeout(60_000)
        home, faults = re.split("[?#]", address)[0], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
        try:
            page.goto(address)
            yield page
        finally:
            page.close()
            assert not faults

    return visit


def single(log, folder):
    """The address of the run's exported file."""
    with (folder / "run.html").open("wb") as out:
        write_html([log], out)
    return (folder / "run.html").as_uri()


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.get_by_role("tabpanel")


def reload(page):
    """Once the address has caught up with the page, which takes it less time than a person."""
    page.evaluate("""async () => {
      await new Promise((wake) => requestAnimationFrame(() => requestAnimationFrame(wake)));
      while (page.address.timer != null) await pause(20);
    }""")
    page.reload()
