"""Ctrl-C, `stop`, kill -9, `resume` and `gc`."""

import json
import shutil
import signal
import time

import pytest

from tests.support.engines import EACH_KIND, KINDS, configure
from tests.support.repos import git, write
from tests.support.scenario import (
    PRELUDE,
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

pytestmark = pytest.mark.crashes

# The second iteration hangs, unless the user has made the branch `go` since.
TWO_STEPS = """if [ ! -e one ]; then work one; fin x 0.25
elif git rev-parse -q --verify go; then test ! -e half && work two && fin "$DONE" 0.25
else echo x > half; setsid sleep {mark} & tool wait; sleep {mark}; fi"""


def hanging(repo, script, *flags, sandbox="none", **options):
    """A run whose agent has called a tool."""
    before = set(logs(repo))
    write(repo, {"agent.sh": PRELUDE + script})
    git(repo, "add", "agent.sh")
    git(repo, "commit", "-q", "--allow-empty", "-m", "Add the agent")
    agent = (
        "--agent-command",
        "sh agent.sh",
        "--agent-format",
        "claude-code",
        "--sandbox",
        sandbox,
    )
    process = spawn(
        repo, "run", "--prompt", "Go.", "--max-iterations", 2, *agent, *flags, "--json", **options
    )
    wait_until(lambda: any(events(log, "ToolCalled") for log in set(logs(repo)) - before))
    return process


def tool_calls(repo):
    return sum(len(events(log, "ToolCalled")) for log in logs(repo))


def crash(process):
    process.kill()
    process.communicate()


def check_resumes(repo, **options):
    git(repo, "branch", "go")
    result = cli_json(repo, "resume", **options)
    assert (result["status"], len(result["iterations"])) == ("completed", 2)
    assert result["commits"] == git(repo, "rev-list", "--reverse", "HEAD~2..").split()
    assert result["usage"]["cost_usd"] == 0.5 and not (repo / "half").exists()
    assert [entry["status"] for entry in cli_json(repo, "ls")] == ["completed"]
    assert list(repo.glob(".sandreel/runs/*/work")) == []
    return result


def test_a_run_stops_in_order_and_resumes_after_ctrl_c_after_sigterm_and_after_stop(repo):
    process, saved = hanging(repo, TWO_STEPS.format(mark=600.701)), []
    for how in (signal.SIGINT, signal.SIGTERM, "stop"):
        if saved:
            process = spawn(repo, "resume", "--json")
            wait_until(lambda: tool_calls(repo) > len(saved))
        cli(repo, "stop", "last") if how == "stop" else process.send_signal(how)
        result = json.loads(finish(process, 130).stdout)
        assert result["status"] == "cancelled" and not alive(f"{repo}/.sandreel"), how
        assert git(repo, "show", f"{result['saved_ref']}:half") == "x", how
        saved.append(result["saved_ref"])
    for ref, warning in zip(saved, check_resumes(repo)["warnings"], strict=True):
        assert ref in warning


def test_a_second_ctrl_c_is_immediate(repo):
    process = hanging(repo, "trap '' TERM; echo x > half; tool wait; sleep 600.702")
    process.send_signal(signal.SIGINT)
    wait_until(lambda: events(logs(repo)[0], "CommandKilled"))
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert not events(logs(repo)[0], "CommandExited")
    wait_until(lambda: not alive("sleep 600.702"))


@pytest.mark.parametrize("kind", EACH_KIND)
def test_after_kill_9_nothing_lives_and_a_resume_reads_secrets_again_and_saves_the_work(repo, kind):
    mark = f"600.71{KINDS.index(kind)}"
    configure(repo, kind)
    script = 'test "$MY_TOKEN" = token-0123456789 || exit 1\n' + TWO_STEPS.format(mark=mark)
    process = hanging(repo, script, "--env", "MY_TOKEN=token-0123456789", sandbox=kind)
    assert cli_json(repo, "ls")[0]["status"] == "running"
    assert "still running" in cli(repo, "resume", status=2).stderr
    crash(process)
    wait_until(lambda: not alive(f"sleep {mark}"))
    assert cli_json(repo, "ls")[0]["status"] == "crashed"
    assert "MY_TOKEN" in cli(repo, "resume", status=2).stderr
    result = check_resumes(repo, env={"MY_TOKEN": "token-0123456789"})
    ref = result["warnings"][0].removesuffix(".").split()[-1]
    assert git(repo, "show", f"{ref}:half") == "x"


def test_a_resume_lands_nothing_twice_after_the_end_or_a_crash_around_the_merge(repo, tmp_path):
    script = f'work a; git -C {repo} commit -q --allow-empty -m Meanwhile; fin "$DONE"'
    first = cli_json(repo, "run", "--prompt", "Go.", *agent_flags(script))
    assert cli_json(repo, "resume") == first
    [log] = logs(repo)
    finished = repo.rename(tmp_path / "finished")
    for last in ("WorkAccepted", "MoveRequested", "BranchMoved", "SandboxClosed"):
        print("The log ends with", last)
        shutil.copytree(finished, repo, symlinks=True)
        lines, count = log.read_bytes().splitlines(keepends=True), events(log, last)[0]["seq"]
        log.write_bytes(b"".join(lines[:count]) + lines[count][:30])
        if last == "WorkAccepted":
            git(repo, "reset", "-q", "--hard", "HEAD^")
        again = cli_json(repo, "resume")
        assert (again["status"], again["commits"]) == ("completed", first["commits"])
        assert not events(again["log"], "AgentRequested") and (repo / "a").read_text() == "a\n"
        assert git(repo, "rev-list", "--count", "--merges", "HEAD") == "1"
        cli(repo, "verify", "last")
        repo.rename(tmp_path / last)


SCRIPT = """
import os, trio
from sandreel import command, fleet, no_sandbox

async def main():
    for name, runs in (("first", 1), ("second", 3)):
        async with fleet(name, max_parallel=1) as f:
            for n in range(runs):
                die = name == "second" and n == 1
                crash = f"mkdir {os.getcwd()}/../once && kill -9 $(cat) && sleep 600; " * die
                with open("../pid", "w") as file:
                    file.write(str(os.getpid()))
                agent = command(f"exec < {os.getcwd()}/../pid; {crash}echo x >> {name}{n}")
                await f.run(agent=agent, sandbox=no_sandbox(), prompt="Go.", commit_leftovers=True)

trio.run(main)
"""


def test_a_script_is_run_again_from_its_top_and_all_its_fleets_are_taken_up(repo):
    write(repo, {".sandreel/main.py": SCRIPT})
    finish(spawn(repo, "start"), -signal.SIGKILL)
    oldest = cli_json(repo, "ls")[-1]
    results = cli_json(repo, "resume", oldest["id"])
    assert [(result["name"], result["status"]) for result in results] == [
        ("first", "finished"),
        ("second", "finished"),
    ]
    made = ["first0", "second0", "second1", "second2"]
    assert [(repo / name).read_text() for name in made] == ["x\n"] * 4


def test_events_follow_ends_with_the_run(repo):
    process = hanging(repo, "tool wait; sleep 600")
    follower = spawn(repo, "events", "last", "--follow")
    while "ToolCalled" not in follower.stdout.readline():
        assert follower.poll() is None
    process.terminate()
    assert "RunEnded" in follower.stdout.read() and follower.wait() == 0
    finish(process, 130)


def test_gc_saves_the_deads_work_and_spares_the_living(repo):
    crash(hanging(repo, "echo x > half; tool wait; sleep 600"))
    crash(hanging(repo, "git init -q inner; touch inner/f; tool wait; sleep 600"))
    living = hanging(repo, "tool wait; sleep 600.703")
    try:
        assert len(cli_json(repo, "gc", "--dry-run")["workspaces"]) == 2
        done = cli_json(repo, "gc")
        [dead], [stuck] = done["workspaces"], done["kept"]
        assert git(repo, "show", f"{done['saved'][dead]}:half") == "x" and len(logs(repo)) == 3
        assert cli_json(repo, "gc", "--logs-older-than", 0)["logs"] == [dead]
        assert git(repo, "show", f"{done['saved'][dead]}:half") == "x"
        assert cli_json(repo, "gc", "--discard-work")["workspaces"] == [stuck]
        assert alive("sleep 600.703") and len(list(repo.glob(".sandreel/runs/*/work"))) == 1
    finally:
        living.terminate()
        finish(living, 130)


DIES_WHILE_SAVING = """
import os, sys
from sandreel import command, no_sandbox, run_sync

def die(record):
    if type(record.event).__name__ == "AttemptSucceeded":
        os.kill(os.getpid(), 9)

agent = command("echo x >> a; echo '<promise>COMPLETE</promise>'")
run_sync(agent=agent, sandbox=no_sandbox(), prompt="Go.", hooks=["echo $$ > stamp"], on_event=die)
"""


@pytest.mark.parametrize("between", [(), ("gc",)])
def test_an_agent_that_had_finished_is_not_paid_for_again(repo, between):
    write(repo, {".sandreel/main.py": DIES_WHILE_SAVING})
    finish(spawn(repo, "start"), -signal.SIGKILL)
    for command in between:
        cli(repo, command)
    result = cli_json(repo, "resume")
    assert result["status"] == "completed" and not (repo / "stamp").exists()
    assert not events(result["log"], "AgentRequested") and (repo / "a").read_text() == "x\n"
