"""Files that are known to run by themselves: on the user's machine, or in the project's CI."""

import ast
import os
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from sandreel.actors.git.repository import Change, Repository
from sandreel.events.paths import lenient
from sandreel.events.patterns import lazy_pattern

# A name with a leading slash counts only in the root, and `*` stands for part of one name.
_GIT_HOOKS = """
.githooks .git-hooks .husky .huskyrc* husky.config.* .pre-commit-config.y*ml prek.toml .lefthook*
/lefthook.* /lefthook-local.* /.config/lefthook* .lintstagedrc* lint-staged.config.*
/.simple-git-hooks.* /simple-git-hooks.* /.overcommit.yml /captainhook.json /grumphp.yml* /hk.pkl
"""
_SHELLS = ".envrc .envrc.local .envrc.private mise.toml .mise.toml mise.local.toml"
_AGENTS = """
.claude/settings.json .claude/settings.local.json .claude/hooks .mcp.json .codex/config.toml
.codex/hooks.json .gemini/settings.json .gemini/hooks opencode.json opencode.jsonc .opencode/plugin
.opencode/plugins .opencode/tool .opencode/tools .pi/settings.json .pi/extensions /.github/hooks
.pi/mcp.json /.github/mcp.json
.cursor/hooks .cursor/hooks.json .cursor/mcp.json .cursor/environment.json .windsurf/hooks.json
.aider.conf.yml
"""
_EDITORS = """
.vscode/settings.json .vscode/tasks.json .vscode/mcp.json *.code-workspace /.devcontainer
/.devcontainer.json .idea/watchertasks.xml .idea/startup.xml .idea/workspace.xml .zed/settings.json
.zed/tasks.json .dir-locals.el .exrc .nvimrc .nvim.lua .lazy.lua
"""
_CI = """
/.github/workflows /.github/actions /.gitea/workflows /.forgejo/workflows *.gitlab-ci.yml
/.gitlab/ci /.circleci /.buildkite /jenkinsfile /azure-pipelines.y*ml /bitbucket-pipelines.yml
/.travis.yml /.drone.yml /.woodpecker* /.cirrus.yml /appveyor.yml /.appveyor.yml /cloudbuild.y*ml
"""
KNOWN = f"{_GIT_HOOKS} {_SHELLS} {_AGENTS} {_EDITORS} {_CI}".split()
HOOK_MANAGERS = ("husky", "simple-git-hooks", "lint-staged", "pre-commit", "gitHooks")
"""Keys of package.json."""


def _matcher(names: Iterable[str]) -> re.Pattern[str]:
    return lazy_pattern(
        "|".join(
            ("^" if name[0] == "/" else "(?:^|/)")
            + re.escape(name.removeprefix("/")).replace(r"\*", "[^/]*")
            + r"(?:/|\Z)"
            for name in names
        )
    )


_MATCHER, _CI_MATCHER = _matcher(KNOWN), _matcher(_CI.split())
_CI_FOLDERS = {name.split("/")[1] for name in _CI.split() if name.count("/") > 1}
_FOLDERS = {name.strip("/").partition("/")[0] for name in KNOWN if "/" in name[1:]}
_GIT_COMMANDS = lazy_pattern(
    r"filter\..+\.(clean|smudge|process)|merge\..+\.driver|diff\..+\.(textconv|command)"
    r"|core\.fsmonitor|hook\..+\.command"
)
_RUNNERS = lazy_pattern(
    r"\.|source|exec|env|sudo|time|nice|nohup|command|if|then|else|do|\w+=.*|run|uv|poetry|npx"
    r"|(ba|z|da|k)?sh|python[\d.]*|node|deno|bun|tsx|ts-node|ruby|perl|php|pwsh"
)
_SCRIPT = lazy_pattern(r".+\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php|ps1|awk|jq|mk)")
_RECIPES = {"make": ("GNUmakefile", "Makefile"), "just": ("justfile", ".justfile")}
_OPENCODE = ("opencode.json", "opencode.jsonc")
_SCHEMA = b'{\n  "$schema": "https://opencode.ai/config.json",'
SYMLINK = "120000"


async def running_by_themselves(
    repo: Repository, old: str, changes: Sequence[Change], commands: Sequence[str]
) -> list[str]:
    """Those of the changed paths that do. `commands` are those that run on the host."""
    commands = [*commands, *_configured_commands(repo.root)]
    hooks, named = await _named_by_git(repo)
    named += (path for command in commands for path in scripts_named(command))
    # Only whole paths: a command such as `docker` or `test` is often a folder's name too.
    scripts = set(_inside(repo.root, named))
    literal = (name.removeprefix("/") for name in KNOWN if "*" not in name)
    present = (name for name in literal if os.path.lexists(f"{repo.root}/{name.split('/')[0]}"))
    places = {*_inside(repo.root, hooks), *_inside(repo.root, present, links_only=True)}
    folders = tuple(f"{place}/" for place in places)
    above = {parent.as_posix() for place in places | scripts for parent in Path(place).parents}
    found = []
    for change in changes:
        path = lenient(change.path)
        name = posixpath.basename(path)
        if name in _OPENCODE and await _only_gains_schema(repo, old, change):
            continue
        if (
            _MATCHER.search(path)
            or path in scripts
            or f"{path}/".startswith(folders)
            # A link in the place of a folder leads to files under other names.
            or (change.mode == SYMLINK and (name in _FOLDERS or path in above))
            or (name == "package.json" and await _changes_hooks(repo, old, change, commands))
        ):
            found.append(change.path)
    return found


def is_for_ci(path: str) -> bool:
    """Of a path that runs by itself. It may be a link in the place of such a folder."""
    return bool(_CI_MATCHER.search(lenient(path))) or lenient(path) in _CI_FOLDERS


async def run_by(
    repo: Repository, old: str, changes: Sequence[Change], commands: Sequence[str]
) -> list[str]:
    """Those of the changed paths that these commands name."""
    scripts = set(_inside(repo.root, (path for one in commands for path in scripts_named(one))))
    above = {parent.as_posix() for script in scripts for parent in Path(script).parents}
    return [
        change.path
        for change in changes
        if (path := lenient(change.path)) in scripts
        or (change.mode == SYMLINK and path in above)
        or (
            posixpath.basename(path) == "package.json"
            and await _changes_hooks(repo, old, change, commands, managers=())
        )
    ]


def scripts_named(command: str) -> Iterator[str]:
    """The files that a shell command may run. One that it only reads, as `cp` does, is none."""
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars="();<>|&`")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:  # A quote in a comment or a here-document.
        words = command.split()
    folders, runs, before = [""], True, ""
    for word in words:
        names: Sequence[str] = ()
        if not word.strip("();<>|&`"):
            runs = word[:1] not in "<>"
        elif before == "cd":
            folders += (word, posixpath.join(folders[-1], word))
        elif runs and before == "-m":
            module = word.replace(".", "/")
            names, runs = (f"{module}.py", f"{module}/__main__.py"), False
        elif runs and word in _RECIPES:
            names, runs = _RECIPES[word], False
        elif runs and (word[0] == "-" or _RUNNERS.fullmatch(posixpath.basename(word))):
            names = (word,) if "/" in word else ()
        elif runs or _SCRIPT.fullmatch(word):
            names, runs = (word,), False
        for name in names:
            name = re.sub(r"^\$(PWD|\{PWD\}|\(.*\))/", "", name)
            yield from (posixpath.join(folder, name) for folder in folders)
        if word != command and (before == "-c" or "$(" in word):
            yield from scripts_named(word)
        before = word


def _inside(root: Path, paths: Iterable[str], links_only: bool = False) -> Iterator[str]:
    """Each as it is written and as its symlinks lead, if that is in the repository."""
    for path in paths:
        written = os.path.normpath(os.path.join(root, path))
        real = os.path.realpath(written)
        for place in {real} - {written} if links_only else {real, written}:
            if place.startswith(f"{root}/"):
                yield lenient(os.path.relpath(place, root))


async def _named_by_git(repo: Repository) -> tuple[list[str], list[str]]:
    """The hook folders; and the files that hooks link to, included settings, and drivers."""
    fields = (await repo.run("config", "-z", "--list", "--show-origin")).fields
    hooks, named = [repo.common_dir / "hooks"], list[str]()
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = entry.partition("\n")
        if not origin.startswith("file:"):
            continue
        if key == "core.hookspath":
            hooks.append(repo.root / os.path.expanduser(value))
        elif key.startswith("include") and key.endswith(".path"):
            beside = os.path.dirname(origin.removeprefix("file:"))
            named.append(os.path.join(beside, os.path.expanduser(value)))
        elif _GIT_COMMANDS.fullmatch(key):
            named += scripts_named(value)
    for folder in hooks:
        with suppress(OSError), os.scandir(folder) as entries:
            named += (entry.path for entry in entries if entry.is_symlink())
    return list(map(str, hooks)), named


def _configured_commands(root: Path) -> Iterator[str]:
    """The host hooks and tracker commands in .sandreel/, which other runs than this one use."""
    with suppress(OSError, ValueError, TypeError):
        for hook in tomllib.loads((root / ".sandreel/config.toml").read_text("utf-8-sig")).get(
            "hooks", ()
        ):
            if isinstance(hook, dict) and hook.get("where") == "host":
                yield str(hook.get("command"))
    for script in root.glob(".sandreel/*.py"):
        with suppress(OSError, ValueError, SyntaxError):
            for call in ast.walk(ast.parse(script.read_bytes())):
                if isinstance(call, ast.Call):
                    name = ast.unparse(call.func).rpartition(".")[2]
                    given = (*call.args, *(keyword.value for keyword in call.keywords))
                    texts = [str(arg.value) for arg in given if isinstance(arg, ast.Constant)]
                    if name == "Commands" or (name == "Hook" and "host" in texts):
                        yield from (text for text in texts if text != "host")


async def _only_gains_schema(repo: Repository, old: str, change: Change) -> bool:
    """OpenCode itself writes that line into its settings when it starts, if they lack it."""
    if change.status != "M" or change.mode == SYMLINK:
        return False
    before = (await repo.run("cat-file", "blob", f"{old}:{change.path}", accept=(128,))).stdout
    after = (await repo.run("cat-file", "blob", change.id, accept=(128,))).stdout
    return before.lstrip().startswith(b"{") and after == _SCHEMA + before.lstrip()[1:]


async def _changes_hooks(
    repo: Repository,
    old: str,
    change: Change,
    commands: Sequence[str],
    managers: Sequence[str] = HOOK_MANAGERS,
) -> bool:
    """The rest of a package.json is everyday work."""
    called = re.findall(
        r"\b(?:npm|pnpm|yarn|bun)\s+(?:-\S+\s+|run\s+)*([\w:.-]+)", " ".join(commands)
    )
    if {"ci", "i", "install"}.intersection(called):
        called += ("install", "prepare", "prepublish")
    called += [f"{when}{name}" for name in called for when in ("pre", "post")]

    async def hooks_in(blob: str) -> list[object]:
        text = (await repo.run("cat-file", "blob", blob, accept=(128,))).stdout
        try:
            package = msgspec.json.decode(text.decode("utf-8-sig"), type=dict[str, object])
        except (ValueError, msgspec.DecodeError):
            package = {}
        scripts = package.get("scripts")
        scripts = scripts if isinstance(scripts, dict) else {}
        return [*map(package.get, managers), *map(scripts.get, called)]

    return await hooks_in(f"{old}:{change.path}") != await hooks_in(change.id)
