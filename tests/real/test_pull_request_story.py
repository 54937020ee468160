"""A team's tasks from their files to their merges: the real Claude Code, and a real Gitea."""

import pytest

from tests.support import engines
from tests.support.clis import KEY
from tests.support.model import DONE, Script
from tests.support.repos import git, write
from tests.support.scenario import cli, cli_json, spawn, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.crashes, pytest.mark.timeout(600)]
NAMES = ("lexer", "parser", "printer")
WORK = (
    'name=$(git branch --show-current | sed "s/.*-//") && echo {} >> $name.py && '
    'git add . && git commit -m "Work on the $name"'
)


def states(repo):
    return {row["id"]: row["state"] for row in cli_json(repo, "tasks")}


def test_three_tasks_are_proposed_through_a_kill_answered_and_closed(request, model):
    engines.require("bubblewrap")
    gitea = request.getfixturevalue("gitea")  # Only here, inside the network namespace.
    repo = gitea.clone()
    before = git(repo, "rev-parse", "main")
    cli(repo, "init", "--pull-request", "--sandbox", "bubblewrap")
    env = f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={model.url}\n"
    write(repo / ".sandreel", {".env": f"{env}CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1\n"})
    write(repo / ".sandreel/tasks", {f"{name}.md": f"# Write the {name}\n" for name in NAMES})
    model.script = Script(command=WORK.format("first"), closing=f"Written.\n{DONE}")

    with spawn(repo, "start") as process:
        try:  # The second branch is pushed, and its pull request may or may not be there yet.
            pushed = repo / ".git/refs/remotes/origin/sandreel/task-parser"
            wait_until(lambda: pushed.exists() or process.poll() is not None, 240)
        finally:
            process.kill()
            printed = process.communicate()
    assert pushed.exists(), printed
    cli(repo, "resume")
    pulls = gitea.pulls()
    assert [pull["title"] for pull in pulls] == [f"Write the {name}" for name in NAMES]
    assert states(repo) == dict.fromkeys(NAMES, "in_review")
    assert len(model.requests) == 6  # No agent was paid twice.

    remark = [{"path": "parser.py", "new_position": 1, "body": "Handle an empty file."}]
    gitea.api("POST", "pulls/2/reviews", "reviewer", event="COMMENT", comments=remark)
    model.script = Script(command=WORK.format("second"), closing=f"It is handled.\n{DONE}")
    cli(repo, "start")
    assert model.heard("Handle an empty file.") and len(model.requests) == 8
    assert "It is handled." in gitea.api("GET", "issues/2/comments")[-1]["body"]

    for number, how in enumerate(("merge", "squash", "rebase"), 1):
        gitea.merge(number, how)
    assert cli_json(repo, "start")["runs"] == []
    assert states(repo) == dict.fromkeys(NAMES, "done") and len(gitea.pulls()) == 3
    assert sorted(file.stem for file in repo.glob(".sandreel/tasks/done/*")) == list(NAMES)
    assert git(repo, "for-each-ref", "--format=%(objectname)", "refs/heads") == before
    git(repo, "pull", "--quiet")
    assert (repo / "parser.py").read_text() == "first\nsecond\n"
    assert "Write the parser" in cli(repo, "blame", "parser.py:1").stdout
