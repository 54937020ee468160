"""`sandreel demo`: two real runs of a scripted agent, in a scratch repository."""

import shlex
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import trio

from sandreel.actors.errors import UsageError
from sandreel.actors.git.host import host_environment
from sandreel.actors.sandbox.backends.catalog import choose_sandbox
from sandreel.api.fleets.result import run_result
from sandreel.cli import invoke
from sandreel.cli.terminal import FAILED, INTERRUPTED, out
from sandreel.replay.lookup import resolve

PROJECT = Path(__file__).parent.parent / "demo_project"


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
            _tell(f"The scratch repository is {repository}. Try `sandreel ls` there.")
        else:
            shutil.rmtree(repository)


def _show(repository: Path) -> int:
    try:
        sandbox = where = trio.run(choose_sandbox, repository, ()).name
    except UsageError:
        sandbox, where = "none", "none, since this machine has no working bubblewrap"
    _tell(f"The agent is a script, not a model; all else is real. The sandbox is {where}.")
    agent = ("--agent-command", "sh agent.sh", "--agent-format", "claude-code")
    run = ("run", *agent, "--sandbox", sandbox)

    _tell("1. The agent fixes a failing test, one fault in each iteration.")
    if status := _command(*run, "prompt.md", "--max-iterations", "5"):
        return status
    _tell("Its commits have landed in the checkout:")
    out(_git(repository, "log", "--format=  %h %s").rstrip())

    _tell("2. A second run hangs, and is killed for idleness. This failure is the point.")
    if _command(*run, "--prompt", "Write a manual.", "--idle-timeout", "2") == INTERRUPTED:
        return INTERRUPTED
    error = run_result(resolve("last", repository)[-1]).error
    if not error or error.kind != "idle_timeout":
        return FAILED

    _tell("3. Replay derives that run again from its log alone, and shows why it ended.")
    if status := _command("replay", "last") or _command("verify", "last"):
        return status
    _tell("That was all. In a repository of your own, begin with `sandreel init`.")
    return 0


def _tell(text: str) -> None:
    out(f"\n{text}")


def _command(*argv: str) -> int:
    _tell(f"$ sandreel {shlex.join(argv)}")
    return invoke(argv)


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
    _git(repository, "commit", "--quiet", "--message=Add slug.sh, with tests that fail")
