"""The one way in which git runs on the host."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import msgspec

from sandreel.actors.diagnostics import timed
from sandreel.actors.errors import GitError, UsageError
from sandreel.actors.git.spawning import ask_program, run_program

OLDEST_GIT = (2, 38)

# With core.hooksPath=.husky, a fast-forward would run the hook that it has just brought in.
SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    # A workspace is deleted once its work is saved, so the copy must survive a power cut.
    "core.fsync": "committed",
    # With reftable every update takes the same lock, and git would wait only 0.1 s for it.
    "reftable.lockTimeout": "30000",
}

# Other GIT_ variables point git at some repository, or change what its arguments mean.
_INHERITED = re.compile(
    r"(?!GIT_).*|GIT_((AUTHOR|COMMITTER)_(NAME|EMAIL)|CONFIG_(?!PARAMETERS).+|EXEC_PATH"
    r"|CEILING_DIRECTORIES|DISCOVERY_ACROSS_FILESYSTEM|ASKPASS|SSH.*|SSL_.+|LFS_.+)"
)
# We use these only to read, and the runs of a fleet all ask the same things.
_QUESTIONS = frozenset(
    ("config", "for-each-ref", "ls-tree", "rev-parse", "status", "symbolic-ref", "var", "worktree")
)


def host_environment() -> dict[str, str]:
    """The environment for git on the host, and for scripts that call it."""
    env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return env | {
        **config_variables(SETTINGS, after=env),
        "LC_ALL": "C",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
    }


def config_variables(settings: Mapping[str, str], after: Mapping[str, str] = {}) -> dict[str, str]:
    """Variables that give git these settings with no file written, and keep those in `after`."""
    given = after.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


class Answer(msgspec.Struct, frozen=True):
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(self.stdout).split("\0")[:-1]


async def run_git(
    cwd: Path,
    *args: str,
    stdin: bytes | IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
    accept: Iterable[int] = (),
) -> Answer:
    """Run git. An exit code that is neither 0 nor in `accept` is a `GitError`."""
    verb = next(arg for arg in args if arg[0] != "-" and "=" not in arg)
    argv, env = ["git", *args], host_environment() | dict(env or {})
    try:
        with timed("git", verb):
            if verb in _QUESTIONS and stdin is None and stdout is None:
                code, printed, errors = await ask_program(argv, cwd, env)
            else:
                code, printed, errors = await run_program(argv, cwd, env, stdin, stdout)
    except OSError as error:
        raise GitError(f"git could not be run in {cwd}: {error}.") from error
    answer = Answer(code, printed, errors.decode(errors="replace").strip())
    if answer.code != 0 and answer.code not in accept:
        reason = answer.stderr[-2000:] or f"exit code {answer.code}"
        raise GitError(f"git {verb} failed in {cwd}: {reason}")
    return answer


async def require_git(cwd: Path) -> str:
    """git's own words for its version, if that will do."""
    wanted = "Install git {}.{} or later.".format(*OLDEST_GIT)
    try:
        version = (await run_git(cwd, "version")).text
    except GitError as error:
        raise UsageError(f"{error} {wanted}") from error
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        raise UsageError(f"{version} is too old. {wanted}")
    return version
