"""What `why` and `blame` make of the real CLIs' jobs."""

import subprocess

import pytest

from sandreel import blame, explain
from tests.real.test_jobs import failure_of, run
from tests.support.clis import real_agent
from tests.support.model import DONE, Script
from tests.support.repos import git
from tests.support.scenario import events, spawn
from tests.support.steps import WHERE, Edit, Shell, Subagent, Write

pytestmark = pytest.mark.slow
HANG = "echo waiting for the lock; sleep 600"


# Codex tells of a failed edit only on stderr. Gemini prints no subagent's calls, and makes up ids.
@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini"])
async def test_a_failed_edit_a_hang_and_the_turn_behind_each_line_are_named(name, repo, model):
    hang = Shell(HANG) if name == "codex" else Subagent("Look around", Script(steps=[Shell(HANG)]))
    steps = [
        WHERE,
        Write("a.txt", "first line\nsecond line\n"),
        Edit("a.txt", "second line", "better line", say="That can be better."),
        Shell("echo 'third line' >> a.txt; git add a.txt; git commit -qm Lines; cat a.txt"),
        Edit("a.txt", "no such line", "x"),
        hang,
    ]
    model.script = Script(steps=steps)
    result = await failure_of(repo, real_agent(name, model.url), tool_timeout=10)

    found = explain(result.log)
    (failed,) = found.failed_calls
    assert failed.edits and "a.txt" in failed.summary + failed.output
    (hung,) = [found.open_tool] if name == "codex" else found.open_in_subagents
    # Claude Code prints the call's output only as it is killed, and may exit before it has.
    lines = "".join(one.get("text", "") for one in events(result.log, "CommandOutput")).splitlines()
    has_result = any('"tool_result"' in one and hung.id in one for one in lines)
    printed = name == "codex" or (name == "claude-code" and has_result)
    assert HANG in hung.summary and ("waiting for the lock" in hung.output) == printed
    assert found.next[0] == f"sandreel rerun {result.run_id} --iteration 1 --shell"

    git(repo, "merge", "-q", result.saved_ref)
    calls = [blame(f"a.txt:{line}", cwd=repo).origin.written_by for line in (1, 2, 3)]
    assert [(one.turn, one.how) for one in calls] == [(2, "edit"), (3, "edit"), (4, "command")]
    assert calls[1].words == ("" if name == "codex" else "That can be better.")


async def test_the_remedy_for_a_failed_edit_opens_a_shell_just_before_it(repo, model):
    make, edit = Write("a.txt", "one\n"), Edit("a.txt", "no such line", "x")
    model.script = Script(steps=[WHERE, make, edit, Shell("rm a.txt")], closing=DONE)
    result = await run(repo, real_agent("claude-code", model.url))
    found = explain(result.log)
    assert not result.commits and "String to replace not found" in "\n".join(found.lines)
    assert found.next == [f"sandreel rerun {result.run_id} --iteration 1 --until 3 --shell"]
    shell = spawn(repo, *found.next[0].split()[1:], stdin=subprocess.PIPE, fresh=True)
    assert shell.communicate("cat a.txt\n", timeout=120)[0].startswith("one\n")
