"""`tasks`, `tell` and `notify`, for the fleet of a task file."""

import json
import signal

import pytest

from tests.support.engines import sandbox_named
from tests.support.repos import git, write
from tests.support.scenario import (
    DONE,
    agent_flags,
    alive,
    cli,
    cli_json,
    events,
    finish,
    logs,
    spawn,
    wait_until,
)

AGENT = r"""
prompt=$(cat)
case $prompt in
*"Use SQLite"*) test -e schema && test -e notes || exit 9; work store; fin "$DONE" 0.25 ;;
asks*) work schema; echo draft > notes; tool ls; out ok
    fin "I drafted the schema.\\nWhich database should I use?" 0.5 ;;
blocked*) fin "There is no such API.\\n<promise>BLOCKED</promise>" ;;
crashes*) exit 3 ;;
*) work "${prompt%%:*}"; fin "$DONE" 0.5 ;;
esac
"""


@pytest.fixture(autouse=True)
def outside_any_run(monkeypatch):
    monkeypatch.delenv("SANDREEL_SCRATCH", raising=False)


def fleet(repo, ids, *flags, script=AGENT):
    write(repo, {"p.md": f"{{{{ID}}}}: end with {DONE}", "t.csv": "\n".join(["ID", *ids])})
    return ("fleet", "p.md", "--tasks", "t.csv", "--name", "{{ID}}", *agent_flags(script), *flags)


def tasks(repo):
    return {row["id"]: row for row in cli_json(repo, "tasks")}


def states(repo):
    return [(id, row["state"]) for id, row in tasks(repo).items()]


def count(repo, kind):
    return sum(len(events(log, kind)) for log in logs(repo))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--branch", "task/{{ID}}")], ids=["merge", "branch"])
def test_a_question_waits_with_its_draft_and_is_answered_the_next_day(repo, tmp_path, flags):
    notices = tmp_path / "notices"
    write(repo, {".sandreel/config.toml": f"notify = 'cat >> {notices}; exit 7'"})
    flags += ("--max-iterations", 3, "--check", "! test -e schema || test -e store")
    command = fleet(repo, ["plain", "crashes", "asks", "blocked"], *flags)
    night = cli(repo, *command, status=1)
    assert night.stdout == cli(repo, "tasks").stdout
    assert night.stderr.count("`notify` command exited with 7") == 3
    rows = tasks(repo)
    assert states(repo)[2:] == [("crashes", "failed"), ("plain", "done")]
    asks, draft = rows["asks"], rows["asks"]["branch"]
    assert asks["reason"] == "I drafted the schema.\nWhich database should I use?"
    assert (asks["state"], asks["next"]) == ("needs_you", 'sandreel tell asks "..."')
    assert "    | Which database should I use?\n" in night.stdout
    assert (rows["blocked"]["reason"], rows["blocked"]["branch"]) == ("There is no such API.", None)
    assert rows["crashes"]["next"] == f"sandreel why {rows['crashes']['runs'][0]}"
    assert git(repo, "show", f"{draft}:notes") == "draft" and not (repo / "schema").exists()
    *asked, ended = map(json.loads, notices.read_text().splitlines())
    assert {one["task"]["id"]: one["task"]["reason"] for one in asked} == {
        id: rows[id]["reason"] for id in ("asks", "blocked")
    }
    assert (ended["event"], ended["tasks"]["needs_you"], ended["tasks"]["done"]) == ("ended", 2, 1)

    # Until something has changed, nobody is asked or told again.
    assert "sandreel resume" in cli(repo, *command, status=2).stderr
    cli(repo, "resume", "--retry-failed", status=1)
    assert count(repo, "AgentRequested") == 5 and len(notices.read_text().splitlines()) == 4

    go_on = f"sandreel resume {asks['fleet']}"
    assert go_on in cli(repo, "tell", "asks", "Use SQLite.").stdout
    assert (tasks(repo)["asks"]["state"], tasks(repo)["asks"]["next"]) == ("waiting", go_on)
    cli(repo, *go_on.split()[1:], status=1)
    asks = tasks(repo)["asks"]
    assert (asks["state"], asks["usage"]["cost_usd"]) == ("done", 0.75)
    assert [(one["text"], one["delivered"]) for one in asks["messages"]] == [("Use SQLite.", True)]
    assert not git(repo, "branch", "--list", "sandreel/*")
    for file in ("schema", "notes", "store"):
        assert git(repo, "show", f"{asks['branch']}:{file}")
    assert (
        count(repo, "AgentRequested") == 6 and "| Use SQLite." in cli(repo, "tasks", "asks").stdout
    )
    assert "is done" in cli(repo, "tell", "asks", "More.", status=2).stderr
    cli(repo, "replay", "last")


@pytest.mark.slow
def test_a_new_fleet_leaves_a_question_alone_until_it_is_answered(repo):
    cli(repo, *fleet(repo, ["asks"]), status=1)
    cli(repo, *fleet(repo, ["first", "asks"]), status=1)
    assert states(repo) == [("asks", "needs_you"), ("first", "done")]
    draft = tasks(repo)["asks"]["branch"]
    mine = git(repo, "commit-tree", "-m", "Mine", "-p", draft, f"{draft}^{{tree}}")
    git(repo, "branch", f"{draft}-2", mine)
    git(repo, "branch", f"{draft}-3", f"{draft}^")  # As a draft with nothing uncommitted is.
    cli(repo, "tell", tasks(repo)["asks"]["runs"][0], "Use SQLite.")
    cli(repo, "resume")
    assert git(repo, "branch", "--list", "sandreel/*").split() == [f"{draft}-2"]
    assert dict(states(repo)) == {"first": "done", "asks": "done"}
    assert count(repo, "AgentRequested") == 3 and (repo / "notes").read_text() == "draft\n"


def test_tasks_that_never_started_say_why_and_the_stop_is_notified(repo, tmp_path):
    notices = tmp_path / "notices"
    flags = ("--max-parallel", 1, "--fleet-budget-usd", 0.4, "--notify", f"cat >> {notices}")
    cli(repo, *fleet(repo, ["a", "b"], *flags), status=1)
    assert states(repo) == [("b", "waiting"), ("a", "done")]
    assert "budget" in tasks(repo)["b"]["reason"]
    stopped, ended = map(json.loads, notices.read_text().splitlines())
    assert (stopped["event"], stopped["cause"], ended["event"]) == ("stopped", "budget", "ended")


HANGS = r"""
case $(cat) in
*"Skip the server"*) test -e draft || exit 9; test -e "$HOLD" && exec sleep 7102
    work a; fin "$DONE" ;;
*) echo x > draft; : > "$(git rev-parse --git-dir)/index.lock"; tool serve; sleep 7101 ;;
esac
"""


@pytest.mark.slow
@pytest.mark.crashes
def test_a_running_agent_is_interrupted_and_the_message_survives_a_crash(repo, tmp_path):
    (hold := tmp_path / "hold").touch()
    script = f"HOLD={hold}\n{HANGS}"
    process = spawn(repo, *fleet(repo, ["hangs"], "--max-restarts", 0, script=script))
    try:
        wait_until(lambda: count(repo, "ToolCalled"))
        assert states(repo) == [("hangs", "running")]
        assert "is interrupted" in cli(repo, "tell", "hangs", "Skip the server.").stdout
        wait_until(lambda: count(repo, "AgentRequested") == 2)
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    hold.unlink()
    row = tasks(repo)["hangs"]
    assert (row["state"], row["reason"]) == ("failed", "Its fleet crashed.")
    cli(repo, *row["next"].split()[1:])
    assert states(repo) == [("hangs", "done")] and (repo / "draft").exists()
    [received] = [event for log in logs(repo) for event in events(log, "MessageReceived")]
    assert (
        received["message"]["text"] == "Skip the server." and "@" in received["message"]["sender"]
    )
    assert not [line for line in alive("sleep 710") if line.startswith("sleep")]


@pytest.mark.slow
def test_a_run_by_itself_goes_on_with_what_it_is_told(repo):
    script = AGENT.replace("Which database should I use?", "STUCK")
    flags = ("--failure-signal", "STUCK", *agent_flags(script))
    run = cli_json(repo, "run", "--prompt", "asks", *flags, status=1)["run_id"]
    assert f"sandreel resume {run}" in cli(repo, "tell", "last", "- Use SQLite.").stdout
    assert cli_json(repo, "resume")["status"] == "completed" and (repo / "notes").exists()
    assert "cannot go on" in cli(repo, "tell", run, "More.", status=2).stderr


@pytest.mark.slow
def test_a_draft_with_a_secret_gets_no_branch(repo):
    script = 'echo "$API_KEY" > key; fin "Is $API_KEY the right key?"'
    flags = ("--branch", "task/{{ID}}", "--env", "API_KEY=hunter2-hunter2-hunter2")
    night = cli(repo, *fleet(repo, ["a"], *flags, script=script), status=1)
    assert states(repo) == [("a", "needs_you")] and tasks(repo)["a"]["branch"] is None
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    assert "hunter2" not in night.stdout + night.stderr


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [(), ("--in-place",)])
def test_a_sandbox_cannot_write_to_the_inbox(repo, in_place):
    sandbox_named("bubblewrap")
    inboxes = f"{repo}/.git/sandreel/runs .git/sandreel/runs .sandreel/runs"
    script = f"for d in {inboxes}; do mkdir -p $d/.messages && : > $d/.messages/x.y; done; fin"
    process = spawn(repo, "run", "--prompt", "Go.", *agent_flags(script, "bubblewrap"), *in_place)
    process.communicate()
    assert count(repo, "AgentFinished") == 1
    assert not (logs(repo)[0].parents[1] / ".messages").exists()


@pytest.mark.parametrize(
    ("args", "env", "problem"),
    [
        (("tell", "a", " "), {}, "empty"),
        (("tell", "a", "x" * 100_001), {}, "over 100,000"),
        (("tell", "a", "Yes."), {}, "no task 'a'"),
        (("tell", "a", "Yes."), {"SANDREEL_SCRATCH": "/scratch"}, "inside a run"),
        (("tasks", "a"), {}, "no task 'a'"),
    ],
    ids=["empty", "long", "unknown", "from a run", "tasks"],
)
def test_what_is_refused(repo, args, env, problem):
    assert problem in cli(repo, *args, env=env, status=2).stderr
