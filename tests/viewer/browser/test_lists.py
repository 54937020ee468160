import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.scenario import cli, cli_json, logs
from tests.viewer.browser.conftest import tab
from tests.viewer.conftest import OUTCOMES, serving
from tests.viewer.story import PULL_REQUEST

pytestmark = pytest.mark.slow
NOTE_ITS_TEXT = """(element) => {
  const note = () => (document.documentElement.dataset.said ??= element.textContent);
  new MutationObserver(note).observe(element, { characterData: true, subtree: true });
}"""


def test_it_opens_on_the_tasks_with_a_question_a_cause_and_a_command_to_copy(visit, url, story):
    listed = cli_json(story.repo, "tasks")
    with visit(url, permissions=["clipboard-read", "clipboard-write"]) as page:
        tasks = page.locator(".task")
        expect(tasks.locator("code.id")).to_have_text([task["id"] for task in listed])
        expect(tasks.first.locator(".question li strong")).to_have_text(["SQLite", "Postgres"])
        copy = tasks.first.get_by_role("button", name="Copy")
        copy.evaluate(NOTE_ITS_TEXT)  # It changes back after a moment, which a poll could miss.
        copy.click()
        expect(page.locator("html")).to_have_attribute("data-said", "Copied")
        assert page.evaluate("navigator.clipboard.readText()") == listed[0]["next"]
        link = page.get_by_role("link", name="Pull request #41")
        expect(link).to_have_attribute("href", PULL_REQUEST)

        page.get_by_role("button", name="2 failed").click()
        expect(tasks).to_have_count(2)
        page.get_by_role("heading", name="Tasks").click()
        page.keyboard.press("/")
        page.keyboard.type("printed NOTHING")
        expect(tasks).to_have_count(1)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Upgrade payments")
        for again in (page.go_back, page.reload):
            again()
            expect(tasks.get_by_role("link")).to_have_text(["Upgrade payments"])
            expect(page.get_by_role("searchbox")).to_have_value("printed NOTHING")
            expect(page.get_by_role("button", pressed=True)).to_have_text("2 failed")


def test_back_and_a_reload_return_to_the_place_in_a_list(visit, awkward):
    with visit(f"{awkward.url}#/runs", viewport={"width": 1280, "height": 500}) as page:
        link = page.get_by_role("link", name="haystack")
        link.scroll_into_view_if_needed()
        top = link.bounding_box()["y"]
        assert page.evaluate("scrollY") > 300
        link.click()
        expect(page.locator("h1")).to_have_text("haystack")
        for again in (page.go_back, page.reload):
            again()
            assert link.bounding_box()["y"] == pytest.approx(top, abs=1)
        assert "at=" in page.url


def test_a_fleet_that_its_budget_stopped_shows_what_never_started(visit, awkward):
    def widths():
        return [round(part.bounding_box()["width"]) for part in page.locator(".meter > *").all()]

    with visit(awkward.url) as page:
        shares = page.locator(".shares")
        expect(shares).to_have_text(re.compile(r"^(1 \w[\w ]+, )?17 not started, [23] ended well$"))
        text, whole = shares.inner_text(), widths()
        page.get_by_role("button", name="ended well").click()
        expect(page.locator("tr.member .badge").last).to_have_text("completed")
        assert (shares.inner_text(), widths()) == (text, whole)
        page.get_by_role("button", name="17 not started").click()
        expect(page.locator("tr.member", has_text="budget")).to_have_count(17)
        expect(page.locator("tr.member a")).to_have_count(0)

        page.get_by_role("link", name="thrifty").click()
        expect(page.locator(".outcome")).to_contain_text("17 not started")
        expect(page.locator("tr:has(td)")).to_have_count(20)
        expect(page.locator("tr a")).to_have_count(3)
        page.get_by_role("searchbox").fill("job 19")
        expect(page.locator("tr:has(td)").last).to_contain_text("job 19")
        assert page.locator("tr:has(td)").count() <= 4  # An id may have a 19 too.
        why = tab(page, "Why")
        expect(why.locator(".group > span:not(.badge)")).to_have_count(17)


def test_the_cost_is_marked_as_audit_marks_it(visit, awkward):
    totals = cli(awkward.repo, "audit", "--show", "totals").stdout
    assert "$3.00+" in totals
    with visit(awkward.url) as page:
        expect(page.locator(".figures dd").last).to_have_text("$3.00+")


def test_a_fleet_counts_as_gone_wrong_only_for_a_fault_of_its_own(visit, tmp_path_factory):
    repo = tmp_path_factory.mktemp("outcomes")
    crashed, failed_by_its_run = "cc6ee2837f", ("eeb19dccb0", "e8b51d318b")
    for name in (crashed, *failed_by_its_run):
        shutil.copytree(OUTCOMES / name, repo / ".sandreel/runs" / name)
    with serving(repo) as url, visit(url) as page:
        expect(page.get_by_role("button", name="went wrong")).to_have_text("2 went wrong")


def test_a_large_fleet_is_drawn_by_its_slots(visit, repo):
    script = (
        "import sandreel, trio\n"
        "async def main():\n"
        "    async with sandreel.fleet('many') as f:\n"
        "        for n in range(30):\n"
        "            await f.step(f'step {n}', trio.lowlevel.checkpoint)\n"
        "trio.run(main)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=repo, check=True)
    with serving(repo, logs(repo)) as url, visit(url) as page:
        expect(tab(page, "Transcript")).to_contain_text("the fleet ended")
        page.get_by_role("button", name="Timeline").click()
        expect(page.locator(".where")).to_contain_text(" of ")
        lanes = "page.timeline.chart.lanes.map((lane) => [lane.name, lane.spans.length])"
        assert page.evaluate(lanes) == [["Slot 1", 30]]
