import re

import pytest
from playwright.sync_api import expect

from sandreel.replay.debugging.states import states_at
from tests.support.scenario import events
from tests.viewer.browser.awkward import MARKUP, QUESTION
from tests.viewer.browser.conftest import PHONE, reload, single, tab
from tests.viewer.conftest import CLIS, serving, stored_job

pytestmark = pytest.mark.slow

CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (color) => {
    pen.fillStyle = getComputedStyle(document.documentElement).getPropertyValue(`--${color}`);
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const tones = ["good", "warn", "bad", "info"];
  const inks = ["text", "muted", "accent", "supervisor", "sandbox", "expander", "agent", ...tones];
  const bars = "iteration chore landing wait command prompt agent tool grace bad cut".split(" ");
  return [
    ...inks.flatMap((ink) => ["page", "card", "track", "chosen"].map((paper) => [ink, paper])),
    ...tones.flatMap((tone) => [tone, "text", "muted"].map((ink) => [ink, `${tone}-soft`])),
    ...inks.slice(3).flatMap((ink) => [[ink, "good-soft"], [ink, "bad-soft"]]),
    ["text", "mark"], ["text", "mark-current"],
    ...bars.map((bar) => ["text", `bar-${bar}`]),
  ].filter(([a, b]) => Math.max(light(a) / light(b), light(b) / light(a)) < 4.5);
}"""


def place_in(page, lane, seconds):
    """Of the unfolded timeline's first row in that lane."""
    expect(page.locator(".where")).to_contain_text(" of ")
    return page.evaluate(
        """([name, time, chart = page.timeline.chart]) =>
          ({ x: chart.x(time), y: chart.lanes.find((lane) => lane.name === name).top + 6 })""",
        [lane, seconds],
    )


def test_a_failed_run_leads_with_its_cause_and_work_and_leaves_most_room_to_read(visit, url, story):
    with visit(f"{url}#/run/{story.hanging.run_id}") as page:
        outcome = page.locator(".outcome")
        expect(outcome).to_contain_text("printed nothing for 2 s")
        expect(outcome).to_contain_text(story.hanging.saved_ref)
        expect(outcome.locator("span.command")).to_contain_text("sandreel ")
        assert page.get_by_role("group", name="Transcript").bounding_box()["height"] > 480
        assert page.locator("canvas").bounding_box()["height"] < 24
        expect(page.get_by_role("complementary")).to_be_hidden()

        page.get_by_role("button", name="See why").press("Enter")
        page.locator(".chain li", has_text="of silence").get_by_role("button").press("Enter")
        expect(page.locator(".entry[aria-current]")).to_contain_text("killed after 2 s")
        page.keyboard.press("s")
        expect(page.locator(".inspector h2")).to_contain_text("IdleKilled")
        page.keyboard.press("k")
        expect(page.locator(".inspector h2")).to_contain_text("TimerFired")
        page.go_back()
        expect(page.locator(".chain")).to_be_visible()


def test_the_unfolded_timeline_and_its_scrubber_show_each_actors_state(visit, url, story):
    log = story.rounding.log
    with visit(f"{url}#/run/{story.rounding.run_id}/events") as page:
        page.get_by_role("button", name="Timeline").click()
        page.get_by_role("button", name="States").click()
        expect(page.locator(".where")).to_contain_text(" of ")
        for event in events(log, "RestartScheduled", "GraceStarted", "CheckFinished"):
            page.get_by_role("slider").fill(str(event["seq"] - 1))
            phases = [state["phase"] for state in states_at(log, event["seq"]).values()]
            expect(page.locator(".states b")).to_have_text(phases)
            expect(page.locator(".event[aria-current]")).to_contain_text(event["type"])
            expect(page.locator(".event[aria-current]")).to_be_in_viewport()

        start, end = (event["clock"] for event in events(log, "GraceStarted", "GraceExpired"))
        place = place_in(page, "Idle, grace", (start + end) / 2)
        page.locator("canvas").hover(position=place)
        expect(page.locator(".tip")).to_contain_text("grace 0.3 s, expired")
        red, green, blue, _ = page.locator("canvas").evaluate(
            "(c, {x, y}) => [...c.getContext('2d').getImageData(x, y + 12, 1, 1).data]", place
        )
        assert green > max(red, blue) + 10
        page.locator("canvas").click(position=place)
        expect(page.locator(".states")).to_contain_text("in grace")


def test_a_hung_call_shows_what_it_waits_on_and_its_bar_leads_to_it(visit, awkward):
    with visit(f"{awkward.hung}/transcript?timeline=open") as page:
        hung = page.locator(".entry.tool", has_text="./migrate.sh")
        expect(hung.locator(".verdict")).to_have_text("never returned")
        expect(hung.locator(".output")).to_contain_text(QUESTION)
        frame, text = (hung.locator(one).bounding_box() for one in (".output", ".output pre"))
        assert text["y"] < frame["y"] < text["y"] + text["height"] < frame["y"] + frame["height"]
        [kill] = events(
            awkward.repo / ".sandreel/runs" / awkward.ids["hung"] / "events.jsonl", "IdleKilled"
        )
        page.locator("canvas").click(position=place_in(page, "Tools", kill["clock"] - 0.5))
        expect(hung).to_have_attribute("aria-current", "true")


def test_a_lock_file_is_folded_and_a_long_file_hides_none_after_it(visit, awkward):
    with visit(f"{awkward.haystack}/changes") as page:
        files = page.get_by_role("navigation", name="The changed files").get_by_role("button")
        expect(files).to_have_text(
            ["data.txt+6,000 \u22120", "z.py+1 \u22120", "a.lock+6,000 \u22120"]
        )
        expect(page.locator(".patch .added")).to_have_text(["import os"])
        expect(page.locator(".patch .keyword")).to_have_text("import")
        lock = page.locator(".changed", has_text="a.lock")
        expect(lock).to_contain_text("generated")
        files.last.click()
        expect(lock.locator(".added").first).to_be_in_viewport()
        expect(lock).to_contain_text("cut short")
        (line := lock.locator(".added").nth(1500)).scroll_into_view_if_needed()
        reload(page)
        expect(line).to_be_in_viewport()


def test_markdown_and_colours_are_shown_and_what_an_agent_says_stays_text(visit, awkward, tmp_path):
    log = awkward.repo / ".sandreel/runs" / awkward.ids["markup"] / "events.jsonl"
    for address in (awkward.markup, single(log, tmp_path)):
        with visit(address) as page:
            expect(page.locator("h1")).to_have_text(MARKUP)
            words = page.locator(".words .markdown")
            expect(words.locator("strong, td, pre .keyword")).to_have_text(
                ["very", "1", "2", "def", "pass"]
            )
            expect(words).to_contain_text(MARKUP)
            expect(words).to_contain_text("the docs (https://docs.invalid/docs)")
            expect(words).to_contain_text("gnp⟨U+202E⟩⟨U+200B⟩.exe⟨U+E0041⟩")
            page.locator(".tool summary").click()
            expect(page.locator(".tool .output")).to_contain_text(f"{MARKUP} red shown ␛[2Jxxx")
            expect(page.locator(".tool .output")).to_contain_text("characters left out")
            expect(page.locator(".tool .ink-red").first).to_have_css("color", "rgb(173, 35, 35)")
            for name in ("Changes", "Events"):
                expect(tab(page, name)).to_contain_text("</script><script>")
            assert page.evaluate("window.hit") is None
            assert page.locator("img, main script, .stack a").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_the_real_clis_long_jobs_show_edits_thinking_subagents_and_costs(visit, tmp_path):
    logs = {name: stored_job(name, tmp_path) for name in CLIS}
    with serving(tmp_path, list(logs.values())) as url, visit(url) as page:
        for name, log in logs.items():
            page.goto(f"{url}#/run/{events(log)[0]['spec']['run_id']}")
            expect(page.locator(".about")).to_contain_text(name)
            expect(page.locator(".words").last).to_contain_text("All three modules pass.")
            if name == "codex":  # The stored log lacks its record of exchanges.
                expect(page.locator(".tool .verdict", has_text="edited")).to_have_count(6)
            else:
                removed = page.locator(".tool .removed")
                expect(removed).to_have_text(["echo $(($1 + 1))"] * 3)
                expect(removed.first).to_be_visible()
            expect(page.get_by_role("tabpanel")).not_to_contain_text("old_string")
            thoughts = page.locator(".thinking details:not([open])")
            expect(thoughts).to_have_count(0 if name in ("gemini", "opencode") else 6)
            expect(page.locator(".turn-line", has_text="Turn 15")).to_contain_text("~$0.00")
            if name in ("claude-code", "copilot"):
                expect(page.locator(".subagent .tool")).to_have_count(0)
                page.get_by_role("searchbox").fill("cat *.sh | wc")
                expect(page.locator(".subagent .tool mark.current").first).to_be_in_viewport()
            hosts = tab(page, "Hosts").locator("tbody .badge")
            expect(hosts).to_have_text(["refused"] * (name == "gemini") + ["reached"])


def test_a_long_run_keeps_few_rows_and_reaches_all_of_them(visit, awkward):
    with visit(awkward.long) as page:
        current = page.locator(".long:visible [aria-current]")
        expect(page.locator(".seal")).to_have_text("Sealed")
        expect(page.get_by_text("module 1 and")).to_be_in_viewport()
        page.get_by_role("button", name="To the end").click()
        expect(page.get_by_text("the run ended: finished")).to_be_in_viewport()
        page.get_by_role("searchbox").fill("module 1500 ")
        expect(current).to_contain_text("module 1500 ")
        expect(current).to_be_in_viewport()
        page.locator(".entry[aria-current] + .tool summary").click()
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(current.locator("pre")).to_contain_text("12 passed")
        assert page.locator(".entry").count() <= 400
        events = tab(page, "Events").get_by_role("group", name="Events")
        events.press("Home")
        expect(current).to_contain_text("RunStarted")
        events.evaluate("list => list.scrollTop = 3000 * 26")
        expect(page.locator(".event[data-index='3002']")).to_be_in_viewport()
        expect(page.locator(".event[data-index='0']")).to_have_count(0)
        assert page.locator(".event").count() <= 400


def test_damaged_and_crashed_runs_say_what_is_wrong(visit, story, copy):
    runs = copy / ".sandreel/runs"
    (runs / story.conflict.run_id / "events.jsonl").write_text("rubbish\n")
    cut = runs / story.rounding.run_id / "events.jsonl"
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    # A crash cuts the fleet's log too. If that told of the run's end, the run would be damaged.
    fleet = runs / events(cut)[0]["spec"]["owner"] / "events.jsonl"
    fleet.write_bytes(fleet.read_bytes().partition(b'"CallEnded"')[0])
    with serving(copy) as url, visit(f"{url}#/run/{story.conflict.run_id}") as page:
        expect(page.locator(".outcome")).to_contain_text("line 1")
        page.get_by_role("link", name="Runs", exact=True).click()
        page.get_by_role("link", name="Fix cart rounding").click()
        expect(page.locator(".title .badge")).to_have_text(["crashed", "Unfinished, no seal"])
        page.get_by_role("button", name="See why").click()
        expect(page.locator(".why")).to_contain_text("crashed in iteration")


def test_on_a_phone_each_link_brings_its_panel_into_sight_and_nothing_is_too_wide(
    visit, url, story
):
    with visit(f"{url}#/run/{story.conflict.run_id}", **PHONE) as page:
        page.get_by_role("searchbox").fill("the run ended")
        expect(page.locator("mark.current")).to_be_in_viewport()
        page.get_by_role("searchbox").fill("")
        for link, shown in (("See why", ".chain li"), ("See the changes", ".patch .added")):
            page.get_by_role("button", name=link).click()
            expect(page.get_by_role("tabpanel")).to_be_in_viewport(ratio=0.99)
            expect(page.locator(shown).first).to_be_in_viewport()
        expect(page.get_by_role("tab")).to_have_count(6)
        for one in page.get_by_role("tab").all():
            one.click()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("button", name="Timeline").click()
        for role in ("button", "slider", "searchbox", "img", "tabpanel"):
            named = page.get_by_role(role, name=re.compile(r"\w"))
            assert named.count() == page.get_by_role(role).count() > 0
        for name in ("Tasks", "Runs"):
            page.get_by_role("link", name=name, exact=True).click()
            expect(page.locator("h1")).to_have_text(name)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_both_themes_have_contrast_and_the_choice_outlasts_a_reload(visit, url):
    with visit(url, color_scheme="light") as page:
        for theme in ("light", "dark"):
            expect(page.locator("html")).to_have_attribute("data-theme", theme)
            assert page.evaluate(CONTRAST) == []
            page.get_by_role("button", name="Dark").click()
            page.reload()
        expect(page.locator("html")).to_have_attribute("data-theme", "light")
