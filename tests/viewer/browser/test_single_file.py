import pytest
from playwright.sync_api import expect

from tests.support.firefox import firefox
from tests.support.scenario import wait_until
from tests.viewer.browser.conftest import single, tab

pytestmark = pytest.mark.slow


def test_one_file_has_a_fleet_with_its_runs_prompts_diffs_and_search(visit, story, tmp_path):
    address = single(story.log, tmp_path)
    assert "to_cents" in (tmp_path / "run.html").read_text()
    with visit(address, offline=True) as page:
        expect(page.locator(".seal")).to_have_text("Sealed, at export")
        page.get_by_role("link", name="Fix cart rounding").click()
        page.locator(".prompt summary").first.click()
        expect(page.locator(".prompt pre")).to_contain_text("# Recent commits")
        expect(tab(page, "Changes").locator(".added", has_text="def to_cents")).to_be_visible()
        page.get_by_role("searchbox").fill("test_coupon - ASSERT 17.98 ==")
        expect(page.locator(".entry[aria-current] pre")).to_contain_text("1 failed, 47 passed")
        page.get_by_role("button", name="States").click()
        expect(page.locator(".states")).to_contain_text("waiting for the agent")
        page.goto(f"{address}#/run/%zz")
        expect(page.locator("body")).to_contain_text("is not in this file")


def test_a_compressed_file_works_in_firefox(story, tmp_path, monkeypatch):
    monkeypatch.setattr("sandreel.viewer.page.MOST_PLAIN", 1000)
    address = single(story.log, tmp_path)
    assert "to_cents" not in (tmp_path / "run.html").read_text()
    in_sight = """(({ x, y }) => document.elementFromPoint(x + 2, y + 5)?.className)(
        document.querySelector("mark.current").getBoundingClientRect())"""
    with firefox(tmp_path) as browser:
        browser.send("Navigate", url=address)
        assert "2 went wrong" in browser.text(".outcome .shares")
        browser.click(f"a[href$='{story.rounding.run_id}']")
        assert browser.text(".words strong") == "exact to the cent"
        assert browser.text(".tool .added .defined") == "to_cents"
        browser.type("input.search", "all 48 tests")
        for _ in ("typed", "reloaded"):
            wait_until(lambda: browser.text("mark.current") == "all 48 tests")
            wait_until(lambda: browser.evaluate(in_sight) == "current")
            wait_until(lambda: "q=all+48+tests&hit=" in browser.send("GetCurrentURL"))
            browser.send("Refresh")
        browser.click("#tab-changes")
        assert browser.text(".changed .added .defined") == "to_cents"
        browser.send("Back")
        wait_until(lambda: browser.text("[aria-selected=true]") == "Transcript")
        browser.click(".opener")
        wait_until(lambda: " of " in browser.text(".where"))
        drawn = (
            "document.querySelector('canvas').getContext('2d').getImageData(300, 40, 1, 1).data[3]"
        )
        wait_until(lambda: browser.evaluate(drawn) == 255)
