"""What fleets report of their tasks, as rows and as notices. No agent runs."""

import json
import re
import shutil
from pathlib import Path

import pytest

import sandreel
from sandreel.actors.folders import runs_folder
from sandreel.api.fleets import notifier
from sandreel.cli.task_report import as_markdown, as_table
from sandreel.replay.tasks import read_tasks
from tests.support.repos import write
from tests.support.scenario import alive, cli_json, logs, scripted, wait_until


async def night(repo, *reports, **fields):
    async with sandreel.fleet("night", cwd=repo) as f:
        await f._tasks.refresh()
        for report in reports:
            f._tasks.report(*report, **fields)
    return f


def rows(repo):
    return read_tasks(runs_folder(repo))


def states(repo):
    return [(row.id, row.state) for row in rows(repo)]


async def test_the_latest_report_holds_and_those_that_need_you_come_first(repo):
    await night(repo, ("a", "failed"), ("b", "in_review"), ("c", "waiting"), title="Kept")
    await night(repo, ("a", "done"), ("d", "running"), ("e", "needs_you", "Why?"))
    assert states(repo) == [
        *(("e", "needs_you"), ("d", "waiting"), ("c", "waiting")),
        *(("b", "in_review"), ("a", "done")),
    ]
    _, stopped, unstarted, _, done = rows(repo)
    assert "before it was finished" in stopped.reason and "before it started" in unstarted.reason
    assert done.title == "Kept"


async def test_a_task_that_was_chosen_is_not_running_before_it_has_a_run(repo):
    async with sandreel.fleet("night", cwd=repo) as f:
        f._tasks.report("a", "running")
        await f.step("let the log catch up", int)
        [row] = rows(repo)
    assert (row.state, row.next) == ("waiting", None) and "free slot" in row.reason


async def test_a_task_that_left_its_tracker_leaves_the_list(repo):
    await night(repo, ("a", "needs_you"), ("b", "waiting"), ("c", "done"), source="ours")
    await night(repo, ("d", "failed"), source="theirs")
    async with sandreel.fleet("night", cwd=repo) as f:
        await f._tasks.refresh()
        f._tasks.drop_others("ours", ["b"], keep_questions=True)
        assert ("a", "needs_you") in states(repo)
        f._tasks.drop_others("ours", ["b"])
    assert [id for id, _ in states(repo)] == ["d", "b", "c"]


async def test_tasks_of_two_files_with_one_id_are_two_rows(repo):
    for file in "ab":
        async with sandreel.fleet(file, cwd=repo) as f:
            f._tasks.identify("task-1", file)
            f._tasks.report("task-1", "needs_you", source=file)
    newer, older = rows(repo)
    assert (newer.id, newer.source, older.id) == ("task-1", "b", f"task-1@{older.fleet}")


async def test_an_id_that_is_used_again_inherits_no_cost_or_message(repo):
    async with sandreel.fleet("night", cwd=repo) as f, f._tasks.working_on("fix"):
        f._tasks.tell("fix", "Use tabs.", sender="alice", message_id="1")
        await f.run(agent=scripted('fin "$DONE" 0.5'), sandbox=sandreel.no_sandbox(), prompt="Go.")
        f._tasks.report("fix", "done")
    [row] = rows(repo)
    assert (row.usage.cost_usd, len(row.messages), row.pending) == (0.5, 1, [])
    await night(repo, ("fix", "waiting"))
    [row] = rows(repo)
    assert (row.usage.cost_usd, row.messages, row.runs) == (None, (), [])


async def test_an_altered_log_cannot_make_a_task_done(repo):
    await night(repo, ("a", "failed"))
    [log] = logs(repo)
    written = log.read_bytes()
    log.write_bytes(written.replace(b'"state":"failed"', b'"state":"done"'))
    assert (rows(repo)[0].state, rows(repo)[0].next) == (
        "failed",
        f"sandreel verify {log.parent.name}",
    )
    log.write_bytes(written)


async def test_gc_keeps_the_logs_of_an_open_question(repo):
    asked, done = await night(repo, ("a", "needs_you")), await night(repo, ("b", "done"))
    assert cli_json(repo, "gc", "--logs-older-than", 0)["logs"] == [done.id]
    assert logs(repo) == [asked.log]


async def test_an_agents_words_stay_text(repo):
    words = "\x1b[2J@all ![x](http://a.example/x) a|b\\|c `` <img>?"
    await night(repo, ("-a b", "needs_you", f"Done so far.\n{words}"), pull_request="javascript:x")
    assert "\x1b" not in as_table(rows(repo))
    assert as_markdown(rows(repo)).splitlines()[-1] == (
        r"| `-a b` |  | needs_you | ``` ?[2J@all ![x](http://a.example/x) a\|b\ \|c `` <img>? ``` "
        """| `javascript:x` | `-` | `sandreel tell -- '-a b' "..."` |"""
    )


async def test_a_notify_command_that_hangs_is_killed_and_ends_nothing(repo, monkeypatch, capsys):
    monkeypatch.setattr(notifier, "TIMEOUT", 0.2)
    write(repo, {".sandreel/config.toml": "notify = 'sleep 7104 & sleep 7104'"})
    f = await night(repo, *((str(number), "needs_you") for number in range(1000)))
    assert f.result.status == "completed"
    assert "took over 0.2 s" in capsys.readouterr().err
    wait_until(lambda: not alive("sleep 7104"))


@pytest.mark.skipif(not shutil.which("jq"), reason="The examples need jq.")
async def test_the_documented_commands_pass_an_agents_words_on_as_text(repo, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/tasks.md").read_text()
    desktop, chat = re.findall(r"```toml\n(.*?)```", page, re.S)
    sent, programs = tmp_path / "sent", tmp_path / "bin"
    write(programs, {"notify-send": f'#!/bin/sh\necho "$3" >> {sent}'})
    write(programs, {"curl": f"#!/bin/sh\njq -c . >> {sent}"})
    for program in programs.iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    for id, config in (("a", desktop), ("b", chat)):
        write(repo, {".sandreel/config.toml": config})
        await night(repo, (id, "needs_you", "<b>$(exit)?"))
    shown, _, posted, _ = sent.read_text().splitlines()
    assert shown == "The task a needs you: &lt;b&gt;$(exit)?"
    text = {"type": "plain_text", "text": "The task b needs you: <b>$(exit)?"}
    assert json.loads(posted) == {"blocks": [{"type": "section", "text": text}]}
