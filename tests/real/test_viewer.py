"""What the viewer can show only with a real CLI's record of exchanges."""

from functools import partial

import pytest
import trio
from playwright.sync_api import expect

import sandreel
from tests.real.test_rerun import record
from tests.support.browser import chromium
from tests.support.model import DONE, Script
from tests.support.servers import serving
from tests.support.steps import WHERE, Edit, Shell, Write
from tests.viewer.browser.conftest import single, tab

pytestmark = pytest.mark.slow


def test_codexs_edits_are_diffs_in_a_rerun_beside_its_original(repo, tmp_path):
    with serving() as unlisted:
        steps = [
            WHERE,
            Write("cart.sh", "total() {\n  echo 1\n}\n"),
            Edit("cart.sh", "  echo 1", "  echo 2"),
            Shell(
                f"echo mode=$MODE; curl -s {unlisted.url} >/dev/null; git add .; git commit -qmx"
            ),
        ]
        script = Script(steps=steps, closing=DONE)
        original = trio.run(partial(record, repo, "codex", script, env={"MODE": "fast"}))
        again = trio.run(partial(sandreel.rerun, original.log, cwd=repo, env={"MODE": "slow"}))
    with chromium() as browser:
        page = browser.new_page()
        page.goto(single(again.log, tmp_path))
        outcome = page.locator(".outcome")
        expect(outcome).to_contain_text(
            f"Of {original.run_id}: the same tree, and the same outcome"
        )
        host = unlisted.place.partition(":")[0]
        expect(outcome.locator(".fact", has_text="Refused")).to_contain_text(host)
        edit = page.locator(".pair", has_text="Turn 3 of iteration 1")
        expect(edit.locator(".side .removed, .side .added")).to_have_text(["echo 1", "echo 2"] * 2)
        page.get_by_role("button", name="Compare them").click()
        parted = page.locator(".pair[aria-current]")
        expect(parted.locator("h3")).to_contain_text("Turn 4 of iteration 1")
        expect(parted.locator(".removed, .added")).to_have_text(["mode=fast", "mode=slow"])
        expect(parted).to_be_in_viewport()
        expect(tab(page, "Hosts").locator("tr", has_text=unlisted.place)).to_contain_text("refused")
