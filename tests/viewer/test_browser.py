"""The page in real Chromium. Any error, refused resource or request to elsewhere fails a test."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from benchmarks.viewer import AGENT
from sandreel.replay.debugging.states import states_at
from sandreel.viewer.html_export import write_html
from tests.support.browser import chromium
from tests.support.scenario import agent_flags, cli, events, finish, logs, spawn
from tests.viewer.conftest import OUTCOMES, serving

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

MARKUP = "</script><script>window.hit=1</script><!--<img src=x onerror=window.hit=1>"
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
    ...bars.map((bar) => ["text", `bar-${bar}`]),
  ].filter(([a, b]) => Math.max(light(a) / light(b), light(b) / light(a)) < 4.5);
}"""


@pytest.fixture(scope="module")
def browser(story):
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def url(story):
    with serving(story.repo) as url:
        yield url


@contextmanager
def visiting(browser, address, **options):
    page, faults = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options), []
    home = re.split("[?#]", address)[0]
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
    try:
        page.goto(address)
        yield page
    finally:
        page.close()
    assert not faults


def single(log, folder):
    with (folder / "run.html").open("wb") as out:
        write_html([log], out)
    return (folder / "run.html").as_uri()


def run_in(repo, command):
    command += """; echo '{"type":"result"}'\n"""
    flags = ("--agent-command", command, "--agent-format", "claude-code", "--sandbox", "none")
    cli(repo, "run", "--prompt", MARKUP, "--name", MARKUP, *flags)
    return logs(repo)[0]


def test_the_keyboard_alone_leads_from_the_overview_to_the_cause_of_a_failure(browser, url, story):
    with visiting(browser, url) as page:
        press = page.keyboard.press
        expect(page.locator("tbody tr")).to_have_count(5)
        press("/")
        page.keyboard.type("idle")
        expect(page.locator("tbody tr")).to_have_count(1)
        press("Tab")
        press("Enter")
        expect(page.locator(".alert")).to_contain_text("printed nothing for 2 s")
        press("Tab")
        press("Tab")
        expect(page.get_by_role("button", name="See why")).to_be_focused()
        press("Enter")
        step = page.locator(".chain li", has_text="of silence").get_by_role("button")
        expect(step).to_be_visible()
        for _ in range(20):
            if not step.evaluate("step => step === document.activeElement"):
                press("Tab")
        press("Enter")
        expect(page.locator(".inspector h2")).to_contain_text("IdleKilled")
        press("k")
        expect(page.locator(".inspector h2")).to_contain_text("TimerFired")


def test_the_scrubber_and_the_timeline_show_each_actors_state(browser, url, story):
    log = story.rounding.log
    with visiting(browser, f"{url}#/run/{story.rounding.run_id}/events") as page:
        for event in events(log, "RestartScheduled", "GraceStarted", "CheckFinished"):
            page.get_by_role("slider").fill(str(event["seq"] - 1))
            phases = [state["phase"] for state in states_at(log, event["seq"]).values()]
            expect(page.locator(".states b")).to_have_text(phases)
            expect(page.locator(".event[aria-current]")).to_contain_text(event["type"])
            expect(page.locator(".event[aria-current]")).to_be_in_viewport()

        start, end = (event["clock"] for event in events(log, "GraceStarted", "GraceExpired"))
        place = page.evaluate(
            "([time, c = runPage.timeline.chart]) => ({x: c.x(time), y: c.lanes[5].top + 9})",
            [(start + end) / 2],
        )
        page.locator("canvas").hover(position=place)
        expect(page.locator(".tip")).to_contain_text("grace 0.3 s, expired")
        red, green, blue, _ = page.locator("canvas").evaluate(
            "(c, {x, y}) => [...c.getContext('2d').getImageData(x, y + 9, 1, 1).data]", place
        )
        assert green > max(red, blue) + 10
        page.locator("canvas").click(position=place)
        expect(page.locator(".states")).to_contain_text("in grace")


@pytest.mark.parametrize("large", [False, True])
def test_one_file_has_a_fleet_with_its_runs_prompts_diffs_and_search(
    browser, story, tmp_path, monkeypatch, large
):
    if large:
        monkeypatch.setattr("sandreel.viewer.page.MOST_PLAIN", 1000)
    with visiting(browser, single(story.log, tmp_path), offline=True) as page:
        assert ("def to_cents" in (tmp_path / "run.html").read_text()) != large
        expect(page.locator(".seal")).to_have_text("Sealed, at export")
        page.get_by_role("link", name="Fix cart rounding").click()
        page.get_by_role("tab", name="Prompts").click()
        expect(page.locator("#panel-prompts pre")).to_contain_text("# Recent commits")
        page.keyboard.press("ArrowRight")
        expect(page.locator(".added", has_text="def to_cents")).to_be_visible()
        page.get_by_role("searchbox").fill("ASSERT 17.98 ==")
        expect(page.get_by_role("status")).to_contain_text("results.")
        page.locator(".hits button").first.click()
        expect(page.locator(".entry[aria-current] pre")).to_contain_text("1 failed, 47 passed")


def test_what_an_agent_says_stays_text(browser, repo, tmp_path):
    words = f"{MARKUP} \x1b[31mred\u202egnp\u200b.exe\U000e0041"
    blocks = [
        {"type": "text", "text": words},
        {"type": "tool_use", "id": "t", "name": MARKUP, "input": {"command": MARKUP}},
        {"type": "tool_result", "tool_use_id": "t", "content": MARKUP + "x" * 3_000_000},
    ]
    stream = tmp_path / "stream"
    stream.write_text(json.dumps({"type": "assistant", "message": {"content": blocks}}) + "\n")
    quoted = shlex.quote(MARKUP)
    commit = f"echo {quoted} > '<b>'; git add .; git commit -qm {quoted}"
    log = run_in(repo, f"cat {stream}; echo {quoted} >&2; {commit}")
    with serving(repo, [log]) as url:
        for address in (url, single(log, tmp_path)):
            with visiting(browser, address) as page:
                expect(page.locator("h1")).to_have_text(MARKUP)
                spelled = "␛[31mred⟨U+202E⟩gnp⟨U+200B⟩.exe⟨U+E0041⟩"
                expect(page.locator(".words p")).to_have_text(f"{MARKUP} {spelled}")
                page.locator(".tool summary").click()
                expect(page.locator(".tool")).to_contain_text("characters left out")
                for tab in ("Prompts", "Changes", "Events"):
                    page.get_by_role("tab", name=tab).click()
                    expect(page.get_by_role("tabpanel")).to_contain_text("</script><script>")
                assert page.evaluate("window.hit") is None
                assert page.locator("img, main script").count() == 0
                assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_the_overview_and_a_run_follow_what_happens(browser, repo, tmp_path):
    wait = f"until [ -e {tmp_path}/$1 ]; do sleep 0.1; done"
    script = f"gate() {{ {wait}; }}; say first; tool make; gate a; out built; gate b; say $DONE"
    with serving(repo) as url, visiting(browser, url) as page:
        expect(page.locator(".empty")).to_contain_text("No runs yet")
        process = spawn(repo, "run", "--prompt", "Go.", *agent_flags(script))
        try:
            expect(page.locator("tbody .badge")).to_have_text("running")
            page.get_by_role("link", name="Go.").click()
            expect(page.locator(".tool .verdict")).to_have_text("no result")
            expect(page.locator(".seal")).to_have_text("Not sealed yet")
            page.locator(".prompt summary").click()
            (tmp_path / "a").touch()
            expect(page.locator(".tool .verdict")).to_have_text("1 line")
            expect(page.locator(".prompt pre")).to_be_visible()
        finally:
            (tmp_path / "a").touch()
            (tmp_path / "b").touch()
            finish(process)
        expect(page.locator(".title .badge")).to_have_text(["completed", "Sealed"])
        expect(page.locator(".words p")).to_have_count(2)


def test_a_long_run_keeps_few_rows_and_reaches_all_of_them(browser, repo):
    log = run_in(repo, f"awk -v rounds=3000 {shlex.quote(AGENT)}")
    with serving(repo, [log]) as url, visiting(browser, url) as page:
        current = page.locator(".long:visible [aria-current]")
        expect(current).to_contain_text("the run ended: finished")
        expect(current).to_be_in_viewport()
        page.get_by_role("searchbox").fill("module 1500 ")
        page.locator(".hits button").first.click()
        expect(current).to_contain_text("module 1500 ")
        expect(current).to_be_in_viewport()
        # However many rows there are, one Tab leads past them.
        page.locator(".entry[aria-current] + .tool summary").click()
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(current.locator("pre")).to_contain_text("12 passed")
        page.keyboard.press("Tab")
        expect(page.locator(".inspector .scroller")).to_be_focused()
        page.get_by_role("tab", name="Events").click()
        page.get_by_role("tabpanel").press("Home")
        expect(current).to_contain_text("RunStarted")
        page.get_by_role("tabpanel").evaluate("list => list.scrollTop = 3000 * 26")
        expect(page.locator(".event[data-index='3002']")).to_be_in_viewport()
        expect(page.locator(".event[data-index='0']")).to_have_count(0)
        assert page.locator(".event").count() <= 600


def test_damaged_and_crashed_runs_say_what_is_wrong(browser, story, copy):
    runs = copy / ".sandreel/runs"
    (runs / story.conflict.run_id / "events.jsonl").write_text("rubbish\n")
    cut = runs / story.rounding.run_id / "events.jsonl"
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    # A crash cuts the fleet's log too. If that told of the run's end, the run would be damaged.
    fleet = runs / events(cut)[0]["spec"]["owner"] / "events.jsonl"
    fleet.write_bytes(fleet.read_bytes().partition(b'"CallEnded"')[0])
    with serving(copy) as url, visiting(browser, f"{url}#/run/{story.conflict.run_id}") as page:
        expect(page.locator(".alert")).to_contain_text("line 1")
        page.get_by_role("link", name="Sandreel").click()
        page.get_by_role("link", name="Fix cart rounding").click()
        expect(page.locator(".title .badge")).to_have_text(["crashed", "Unfinished, no seal"])
        page.get_by_role("button", name="See why").click()
        expect(page.locator(".why")).to_contain_text("crashed in iteration")


def test_a_fleet_that_went_wrong_by_itself_needs_a_look(browser, tmp_path_factory):
    repo = tmp_path_factory.mktemp("outcomes")
    crashed, failed_by_its_run = "cc6ee2837f", ("eeb19dccb0", "e8b51d318b")
    for name in (crashed, *failed_by_its_run):
        shutil.copytree(OUTCOMES / name, repo / ".sandreel/runs" / name)
    with serving(repo) as url, visiting(browser, url) as page:
        expect(page.locator(".figures div", has_text="Need a look").locator("dd")).to_have_text("2")


def test_both_themes_have_contrast_and_a_phone_has_room(browser, url, story):
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with visiting(browser, f"{url}#/run/{story.conflict.run_id}", **phone) as page:
        for theme in ("dark", "light"):
            expect(page.locator("html")).to_have_attribute("data-theme", theme)
            assert page.evaluate(CONTRAST) == []
            page.get_by_role("button", name="Dark").click()
        expect(page.get_by_role("tab")).to_have_count(7)
        for tab in page.get_by_role("tab").all():
            tab.click()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for role in ("button", "slider", "searchbox", "img", "tabpanel"):
            named = page.get_by_role(role, name=re.compile(r"\w"))
            assert named.count() == page.get_by_role(role).count() > 0


def test_a_large_fleet_is_drawn_by_its_slots(browser, repo):
    script = (
        "import sandreel, trio\n"
        "async def main():\n"
        "    async with sandreel.fleet('many') as f:\n"
        "        for n in range(30):\n"
        "            await f.step(f'step {n}', trio.lowlevel.checkpoint)\n"
        "trio.run(main)\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=repo, check=True)
    with serving(repo, logs(repo)) as url, visiting(browser, url) as page:
        expect(page.locator(".note").last).to_contain_text("the fleet ended")
        lanes = "runPage.timeline.chart.lanes.map((lane) => [lane.name, lane.spans.length])"
        assert page.evaluate(lanes) == [["Slot 1", 30]]


def test_a_mistyped_address_names_the_run_that_is_not_there(browser, story, tmp_path):
    with visiting(browser, single(story.conflict.log, tmp_path) + "#/run/%zz") as page:
        expect(page.locator("body")).to_contain_text("is not in this file")
