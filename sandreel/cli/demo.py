"""`sandreel demo`: a night of four tasks and the morning after, with a scripted agent."""

import shlex
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.folders import runs_folder
from sandreel.actors.git.host import host_environment
from sandreel.actors.sandbox.backends.catalog import choose_sandbox
from sandreel.cli import invoke
from sandreel.cli.terminal import FAILED, out
from sandreel.replay.tasks import read_tasks

PROJECT = Path(__file__).parent.parent / "demo_project"
SCAFFOLD = PROJECT.with_name("scaffold")
TASKS = {
    "1-case": "# Lower the case\n",
    "2-spaces": "# Join the words\n",
    "3-punctuation": "---\ndependencies: [2-spaces]\n---\n# Drop punctuation\n",
    "4-manual": "# Write a manual\n",
}
CONFIG = """\
agent_command = "sh agent.sh"
agent_format = "claude-code"
sandbox = "{sandbox}"
check = "sh test.sh"
tool_timeout = 2
"""


def demo(*, keep: bool = False) -> int:
    """See Sandreel work, with no key, network or engine.

    Parameters
    ----------
    keep
        Keep the scratch repository, to try other commands in it.
    """
    if not shutil.which("git"):
        raise UsageError("git is not installed; install it, then try again.")
    repository = Path(tempfile.mkdtemp(prefix="sandreel-demo-")).resolve()
    try:
        _make_repository(repository)
        with chdir(repository):
            return _show(repository)
    finally:
        if keep:
            _tell(f"The scratch repository is {repository}. Try `sandreel tasks` there.")
        else:
            shutil.rmtree(repository)


def _show(repository: Path) -> int:
    try:
        sandbox = where = trio.run(choose_sandbox, repository, ()).name
    except UsageError:
        sandbox, where = "none", "none, since this machine has no working bubblewrap"
    _tell(f"The agent is a script, not a model; all else is real. The sandbox is {where}.")
    _set_up(repository / ".sandreel", sandbox)

    _tell("1. The evening. There is a file for each task in .sandreel/tasks:")
    for name, text in TASKS.items():
        out(f"  {name}.md: {text.rpartition('# ')[2].strip()}")
    _tell("One agent will ask a question, and one will hang. Both are on purpose.")
    try:
        _command("start", expected=FAILED)
        _require_states(repository, "done", "needs_you", "waiting", "failed")

        _tell("2. The morning. That list is what `sandreel tasks` prints. Why did one task fail?")
        _command("why", "4-manual")
        _tell("Its unfinished work was kept, and you can go into its sandbox:")
        _command("shell", "4-manual", "--", "cat", "MANUAL.md")

        _tell("3. Answer the two, and start again. Nothing that is done is done again.")
        _command("tell", "2-spaces", "Use dashes.")
        _command("tell", "4-manual", "Do not preview it.")
        _command("start")
        _require_states(repository, "done", "done", "done", "done")

        _tell("4. Each task passed the check, and was merged. With a forge it is a pull request.")
        out(_git(repository, "log", "--no-merges", "--format=  %h %s").rstrip())
        _tell("The night is in signed logs:")
        _command("verify", "last")
    except _Unexpected as error:
        return error.status
    _tell("That was all. In a repository of your own, begin with `sandreel init`.")
    return 0


class _Unexpected(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def _require_states(repository: Path, *states: str) -> None:
    found = {row.id: row.state for row in read_tasks(runs_folder(repository))}
    if found != dict(zip(TASKS, states, strict=True)):
        raise _Unexpected(FAILED)


def _set_up(folder: Path, sandbox: str) -> None:
    """The script and the prompts are those that `sandreel init` writes."""
    (folder / "tasks").mkdir(parents=True)
    shutil.copyfile(SCAFFOLD / "scripts/simple_loop.py", folder / "main.py")
    for name in ("implement.md", "merge.md"):
        shutil.copyfile(SCAFFOLD / "prompts" / name, folder / name)
    (folder / "config.toml").write_text(CONFIG.format(sandbox=sandbox))
    for name, text in TASKS.items():
        (folder / "tasks" / f"{name}.md").write_text(text)


def _tell(text: str) -> None:
    out(f"\n{text}")


def _command(*argv: str, expected: int = 0) -> None:
    _tell(f"$ sandreel {shlex.join(argv)}")
    if (status := invoke(argv)) != expected:
        raise _Unexpected(status or FAILED)


def _git(repository: Path, *args: str) -> str:
    argv = ["git", "-c", "core.hooksPath=/dev/null", "-c", "commit.gpgsign=false", *args]
    env = host_environment()
    return subprocess.check_output(argv, cwd=repository, env=env, text=True)


def _make_repository(repository: Path) -> None:
    for file in PROJECT.iterdir():
        shutil.copyfile(file, repository / file.name)
    _git(repository, "init", "--quiet", "--initial-branch=main")
    _git(repository, "config", "user.name", "Sandreel demo")
    _git(repository, "config", "user.email", "demo@example.com")
    _git(repository, "add", "--force", ".")
    _git(repository, "commit", "--quiet", "--message=Add slug.sh")
