import pytest
from playwright.sync_api import expect

from tests.viewer.browser.conftest import reload, tab

pytestmark = pytest.mark.slow


def test_a_coloured_match_deep_in_an_output_is_shown_and_outlasts_a_reload(visit, awkward):
    with visit(awkward.url) as page:
        page.get_by_role("link", name="haystack").click()
        first = page.get_by_text("Straw number 0.")
        expect(first).to_be_in_viewport()
        page.keyboard.press("/")
        page.keyboard.type("Golden Needle")
        for _ in ("typed", "reloaded"):
            expect(page.locator("mark.current")).to_have_text(["golden", " ", "needle"])
            expect(page.locator("mark.current").first).to_be_in_viewport(ratio=1)
            expect(page.locator(".entry[aria-current] summary")).to_contain_text("make")
            expect(page.get_by_role("searchbox")).to_have_value("Golden Needle")
            expect(page.get_by_role("status")).to_have_text("1 of 1")
            reload(page)
        page.go_back()
        expect(first).to_be_in_viewport()
        expect(page.get_by_role("searchbox")).to_have_value("")
        page.go_forward()
        expect(page.locator("mark.current").first).to_be_in_viewport(ratio=1)


def test_every_match_is_counted_and_can_be_reached(visit, awkward):
    with visit(awkward.haystack) as page:
        box, status = page.get_by_role("searchbox"), page.get_by_role("status")
        box.fill("straw number")  # Across the end of bold text.
        expect(status).to_have_text("1 of 330")
        box.press("Shift+Enter")
        expect(status).to_have_text("330 of 330")
        expect(page.locator(".entry[aria-current]")).to_contain_text("Straw number 329.")
        expect(page.locator("mark.current").first).to_be_in_viewport()

        box.fill("line 1999 of")  # Twice in one output.
        expect(status).to_have_text("1 of 2")
        page.get_by_role("button", name="Next match").click()
        expect(page.locator("mark").last).to_have_class("current")
        expect(page.locator("mark").last).to_be_in_viewport()

        box.fill("BranchMoved")
        expect(status).to_have_text("No match")
        page.get_by_role("button", name="Try the events").click()
        expect(page.locator(".event[aria-current] mark.current")).to_be_in_viewport()
        expect(tab(page, "Transcript")).to_be_visible()
        expect(status).to_have_text("No match")
