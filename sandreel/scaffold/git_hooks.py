"""A project's own git hooks. A workspace is a fresh clone, so set-up has to turn them on."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from sandreel.actors.git.repository import Repository

COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
"""Those that can refuse a commit."""

_LEFTHOOK_CONFIG = re.compile(r"(\.|\.config/)?lefthook\.(ya?ml|toml|jsonc?)")
_PROJECTS_OWN_TOOLS = "$PWD/node_modules/.bin:$PWD/.venv/bin"


@dataclass(frozen=True, kw_only=True)
class GitHooks:
    name: str
    turn_on: str
    """A set-up hook."""
    hooks: tuple[str, ...] = ()
    """The commit hooks, where each is a file of the project's."""
    signature: str = ""
    """Else a word that the manager writes into every hook that it installs."""
    packages: tuple[str, ...] = ()
    """Debian's."""
    steps: tuple[str, ...] = ()
    """For the Dockerfile."""


async def detect_git_hooks(repository: Repository) -> list[GitHooks]:
    """By the committed files. git has one hooks folder, so only the first can be turned on.

    That one may call the others, as a husky hook may run pre-commit, so all need their tools.
    """
    chosen = await _hooks_path(repository)
    husky = chosen.removesuffix("/_")  # husky 9 names that subfolder, and husky 8 the folder.
    if not (chosen.endswith("/_") or Path(chosen).name == ".husky"):
        husky = ".husky"
    folders = [f"{each}/" for each in (".", ".config", ".githooks", husky, chosen) if each]
    args = ("--literal-pathspecs", "ls-tree", "-z", "--name-only", "HEAD", "--", *folders)
    files = set((await repository.run(*args)).fields)

    found = []
    if chosen != husky and (hooks := _hooks_in(chosen, files)):
        found.append(_folder(chosen, hooks))
    if hooks := _hooks_in(husky, files):
        found.append(_husky(husky, hooks, ".yarnrc.yml" in files))
    if any(map(_LEFTHOOK_CONFIG.fullmatch, files)):
        found.append(_LEFTHOOK)
    if ".pre-commit-config.yaml" in files:
        found.append(_PRE_COMMIT)
    if not found and (hooks := _hooks_in(".githooks", files)):
        found.append(_folder(".githooks", hooks))
    return found


async def _hooks_path(repository: Repository) -> str:
    """The user's core.hooksPath, relative to the root. Empty unless it lies in the checkout."""
    args = ("config", "-z", "--show-scope", "--type=path", "--get-all", "core.hooksPath")
    fields = (await repository.run(*args, accept=(1,))).fields
    # Our own git has hooks turned off, in the scope of the command.
    pairs = zip(fields[::2], fields[1::2], strict=True)
    values = [value for scope, value in pairs if scope != "command"]
    if not values or not values[-1]:
        return ""
    path = Path(os.path.realpath(repository.root / values[-1]))
    return str(path.relative_to(repository.root)) if repository.root in path.parents else ""


def _hooks_in(folder: str, files: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in COMMIT_HOOKS if f"{folder}/{name}" in files)


def _folder(folder: str, hooks: tuple[str, ...]) -> GitHooks:
    turn_on = f"git config core.hooksPath {shlex.quote(folder)}"
    return GitHooks(name=folder, turn_on=turn_on, hooks=hooks)


def _husky(folder: str, hooks: tuple[str, ...], yarn_berry: bool) -> GitHooks:
    # `install` is the one form that husky 5 to 9 all take.
    install = "husky install" if folder == ".husky" else f"husky install {shlex.quote(folder)}"
    command = f'PATH="{_PROJECTS_OWN_TOOLS}:$PATH" {install}'
    return GitHooks(
        name="husky",
        turn_on=f"yarn {install} || {command}" if yarn_berry else command,  # It may have no .bin.
        hooks=hooks,
        steps=("RUN npm install --global husky@9",),
    )


_LEFTHOOK = GitHooks(
    name="lefthook",
    turn_on=f'PATH="{_PROJECTS_OWN_TOOLS}:$PATH" lefthook install',
    signature="lefthook",
    steps=("RUN npm install --global --ignore-scripts lefthook@2",),
)
_PRE_COMMIT = GitHooks(
    name="pre-commit",
    turn_on=f'PATH="{_PROJECTS_OWN_TOOLS}:$PATH" pre-commit install',
    signature="pre-commit",
    packages=("pre-commit",),
)
