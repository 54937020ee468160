"""A scaffolded repository whose agent is a script."""

import json
from contextlib import chdir, redirect_stdout
from io import BytesIO, TextIOWrapper

from sandreel.actors.folders import runs_folder
from sandreel.cli import invoke
from sandreel.replay.tasks import read_tasks
from tests.support.repos import git, write
from tests.support.scenario import PRELUDE

# It tells its role from the prompt, and runs the task's line for that role, such as `DO: work a`.
AGENT = r"""
prompt=$(cat)
BLOCKED='<promise>BLOCKED</promise>'
line() { printf '%s\n' "$prompt" | sed -n "s/^$1: //p"; }
plan() { fin "<plan>{\\\"ids\\\": [$(for id; do printf '\\"%s\\",' "$id"; done |
  sed 's/,$//')]}</plan>\\n$DONE"; exit; }
waiting() { printf '%s\n' "$prompt" | sed -n '/^These were tried/q; s/^ *"id": "\(.*\)",/\1/p'; }
unite() { git merge -q main >/dev/null || { git show :2:"$1" :3:"$1" | sort -u >"$1"
  git commit -qam Unite; }; }
case $prompt in
*"Choose the waiting tasks"*) eval "$PLANNER" ;;
*"Review the change"*) eval "$(line REVIEW)" ;;
*"Resolve the conflict"*) eval "$(line RESOLVE)" ;;
*"Implement this task"*) eval "$(line DO)" ;;
*) work hello.txt ;;
esac
fin "$DONE"
"""


def init(repo, *flags, status=0):
    """In this process, which is quicker."""
    with chdir(repo):
        assert invoke(["init", *flags]) == status


def examine(repo):
    """What `doctor` finds: each check's status and message."""
    with chdir(repo), redirect_stdout(TextIOWrapper(printed := BytesIO())):
        status = invoke(["doctor", "--json"])
        checks = json.loads(printed.getvalue())["checks"]
    assert status == any(check["status"] == "problem" for check in checks)
    return {check["name"]: (check["status"], check["message"]) for check in checks}


def scaffold(repo, template, tasks=None, *flags, planner="plan $(waiting)", sandbox="none", **more):
    """Only the agent in config.toml differs from what `init` writes."""
    init(repo, "--template", template, "--sandbox", sandbox, "--agent", "gemini", *flags)
    config = repo / ".sandreel/config.toml"
    command = f"PLANNER='{planner}'\n{PRELUDE}{AGENT}"
    settings = {"agent_command": command, "agent_format": "claude-code", **more}
    lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
    config.write_text(config.read_text().replace('agent = "gemini"', lines))
    write(repo / ".sandreel/tasks", {f"{name}.md": text for name, text in (tasks or {}).items()})


def states(repo):
    return {row.id: (row.state, row.reason) for row in read_tasks(runs_folder(repo))}


def closed(repo):
    return sorted(file.stem for file in repo.glob(".sandreel/tasks/done/*"))


def landed(repo):
    return sorted(set(git(repo, "ls-tree", "-r", "--name-only", "main").split()) - {"README.md"})


def branches(repo):
    return git(repo, "branch", "--format=%(refname:short)").split()
