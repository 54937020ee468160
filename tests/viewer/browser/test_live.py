"""Pages that change while they are read. The test makes the agent print, through a pipe."""

import json
import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.scenario import agent_flags, finish, spawn
from tests.viewer.browser.conftest import tab
from tests.viewer.conftest import serving

pytestmark = pytest.mark.slow
TALL = "\n".join(f"line {number}" for number in range(80))


@contextmanager
def live_agent(repo, *command):
    """Gives a function that makes the agent print. The agent ends with the block."""
    os.mkfifo(pipe := repo.parent / "pipe")
    descriptor = os.open(pipe, os.O_RDWR)
    process = spawn(repo, *command, "--agent-command", f"cat {pipe}", "--sandbox", "none")
    try:
        yield lambda text: os.write(descriptor, f"{text}\n".encode())
    finally:
        pipe.unlink()
        pipe.touch()  # For an agent that has yet to start.
        os.close(descriptor)
        finish(process)


def block(**fields):
    return json.dumps({"type": "assistant", "message": {"content": [fields]}})


def test_a_live_transcript_follows_until_it_is_read_and_then_holds_still(visit, repo):
    command = ("run", "--prompt", "Go.", "--agent-format", "claude-code")
    with serving(repo) as url, visit(url) as page:
        expect(page.locator(".empty")).to_contain_text("No runs yet")
        with live_agent(repo, *command) as say:
            say(block(type="text", text=TALL))
            page.get_by_role("link", name="Go.").click()
            expect(page.locator(".seal")).to_have_text("Not sealed yet")
            expect(page.locator(".words")).to_have_count(1)
            say(block(type="text", text=TALL))
            say(block(type="tool_use", id="t", name="Bash", input={"command": "make"}))
            call, follow = page.locator(".tool"), page.get_by_role("button", name="Follow")
            expect(call).to_be_in_viewport(ratio=1)
            expect(follow).to_be_hidden()

            call.locator("summary").click()
            top = call.bounding_box()["y"]
            tab(page, "Details")
            say(block(type="tool_result", tool_use_id="t", content="built"))
            say(block(type="text", text=f"{TALL}\n\nThe last words."))
            expect(page.locator(".words")).to_have_count(3)
            tab(page, "Transcript")
            expect(call.locator(".output")).to_have_text("built")
            assert call.bounding_box()["y"] == pytest.approx(top, abs=1)

            follow.click()
            expect(page.get_by_text("The last words.")).to_be_in_viewport()
            page.get_by_text("The last words.").hover()
            page.mouse.wheel(0, -200)
            expect(follow).to_be_visible()
            page.get_by_role("searchbox").fill("afterthought")
            expect(page.get_by_role("status")).to_have_text("No match")
            say(block(type="text", text="An afterthought."))
            expect(page.locator("mark.current")).to_be_in_viewport()
            say(json.dumps({"type": "result"}))
        expect(page.locator(".title .badge")).to_have_text(["finished", "Sealed"])
        expect(page.get_by_role("status")).to_have_text("1 of 1")


def test_a_live_fleet_counts_its_queue_and_keeps_a_selection_and_follows_plain_text(visit, repo):
    (tasks := repo.parent / "tasks.csv").write_text("ID\nfirst\nsecond\nthird\n")
    (prompt := repo.parent / "prompt.md").write_text("Do {{ID}}.")
    command = ("fleet", prompt, "--tasks", tasks, "--max-parallel", "1")
    with serving(repo) as url, visit(f"{url}#/runs") as page, live_agent(repo, *command) as say:
        expect(page.locator(".shares")).to_have_text("1 running, 2 queued")
        row = page.locator("tr.member").first
        link, took = row.get_by_role("link"), row.locator(".number").first
        row.locator("code").dblclick()
        link.hover()
        selected = page.evaluate("getSelection().toString()")
        assert selected == row.locator("code").inner_text()
        expect(took).not_to_have_text(took.inner_text())
        assert page.evaluate("getSelection().toString()") == selected
        page.mouse.down()
        expect(took).not_to_have_text(took.inner_text())
        page.mouse.up()

        expect(page.get_by_role("tab", name="Transcript")).to_be_visible()
        for word in ("alpha", "omega"):
            say(f"{TALL}\n\x1b[32m{word}\x1b[0m")
            expect(page.locator(".plain .ink-green", has_text=word)).to_be_in_viewport()


def test_the_merge_queue_is_shown_for_the_fleet_each_run_and_its_task(visit, repo):
    (tasks := repo.parent / "tasks.csv").write_text("ID\none\ntwo\n")
    (prompt := repo.parent / "prompt.md").write_text("{{ID}}")
    check = f"until [ -e {repo.parent}/gate ]; do sleep 0.1; done"
    flags = ("--tasks", tasks, "--check", check, *agent_flags('work "$(cat)"; say $DONE'))
    process = spawn(repo, "fleet", prompt, *flags)
    with serving(repo) as url, visit(f"{url}#/tasks") as page:
        try:
            expect(page.locator(".task", has_text="In the merge queue")).to_have_count(2)
            page.get_by_role("link", name="Runs").click()
            second = page.locator("tr", has_text="number 2 in the merge queue")
            second.get_by_role("link").click()
            expect(page.locator(".outcome")).to_contain_text("It is number 2 in the merge queue")
            page.locator(".about").get_by_role("link").click()
            places = page.locator(".outcome li")
            expect(places).to_contain_text(["is number 1 in", "is number 2 in"])
            places.last.get_by_role("link").click()
        finally:
            (repo.parent / "gate").touch()
            finish(process)
        expect(page.locator(".outcome")).to_contain_text("1 commit on main")
        expect(page.locator(".outcome")).not_to_contain_text("queue")
        expect(page.locator(".note", has_text="number 2 in the queue").first).to_be_attached()
