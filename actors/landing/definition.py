"""What defines the check, and what that was before the work changed it.

The definition is the scripts that the check names, the files of the task runners that it calls
(make, npm and the like), and the test runners that those call in turn. All is read as it was
before the work, so the work cannot take a file out of the definition.

Whatever else a script calls is the code under test, and must stay as the work has it.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from sandreel.actors.landing import pytest_settings
from sandreel.actors.landing.called_programs import Call, calls
from sandreel.actors.landing.versions import Entry, Versions

_SHELLS = {"sh", "bash", "dash", "ksh", "zsh", ".", "source"}
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|node|deno|bun|tsx|ts-node|ruby|perl|php|Rscript")
_MAKES = {"make", "gmake"}
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
"""In the order in which make looks for them."""
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun", "turbo", "lerna", "nx"}
_TASK_FILES = {
    "just": ("justfile", "Justfile", ".justfile"),
    "nox": ("noxfile.py",),
    "rake": ("Rakefile",),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "tox": ("tox.ini", "tox.toml"),
}
_ABOUT_CHECKS = re.compile(r"(?<![a-z])(run)?(tests?|checks?|ci|lint|verify)(?![a-z])", re.I)
_RUNNER = re.compile(r"run[_-]?(all[_-]?)?(tests?|checks?)\.\w+")
_NO_TEST_YET = "Error: no test specified"
"""In the script that `npm init` writes."""
MOST_FILES = 200


class Definition:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._seen: set[tuple[str, ...]] = set()
        self._goals: dict[str, list[str]] = {}
        """For each makefile, the targets that are asked of it."""
        self._earlier: dict[str, Entry | None] = {}

    async def earlier(self, check: str) -> dict[str, Entry | None]:
        """The files that the work changed, each as the earlier definition has it, or absent."""
        await self._read(check, "", named=True)
        for path, goals in self._goals.items():
            if entry := self._earlier.get(path):
                self._earlier[path] = await self._with_goals(entry, goals)
        return self._earlier

    async def _read(self, script: str, folder: str, *, named: bool) -> None:
        """`named`: this is the check itself, so every script that it calls counts."""
        for call in calls(script, folder):
            if call.words[1:2] == ("-m",) and call.words[2:]:
                call = replace(call, words=call.words[2:])
                await self._script(call.path(call.words[0].replace(".", "/") + ".py"), call, named)
            if call.program in _MAKES:
                await self._make(call)
            if call.program in _PACKAGE_MANAGERS:
                await self._packages(call)
            if call.program in ("pytest", "py.test"):
                await self._pytest()
            for name in _TASK_FILES.get(call.program, ()):
                await self._tasks(call.path(name), call)
            operands = [word for word in call.words[1:] if not word.startswith(("-", "+"))]
            if call.program in _SHELLS and any(re.fullmatch(r"-\w*c", w) for w in call.words):
                await self._read("\n".join(operands), call.folder, named=named)
            elif call.program in _SHELLS or _INTERPRETER.fullmatch(call.program):
                operands = [word for word in operands if word not in ("run", "pipefail")]
                if operands and not {"--test", "test"}.intersection(call.words[1:2]):
                    await self._script(call.path(operands[0]), call, named)
            elif "/" in call.words[0]:
                await self._script(call.path(call.words[0]), call, named)

    def _is_new(self, *key: str) -> bool:
        is_new = key not in self._seen and len(self._seen) < MOST_FILES
        self._seen.add(key)
        return is_new

    def _keep(self, path: str) -> None:
        if entry := self._versions.before.get(path):
            self._earlier[path] = entry

    async def _script(self, path: str, call: Call, named: bool) -> None:
        runner = _RUNNER.fullmatch(posixpath.basename(path))
        if not (named or _ABOUT_CHECKS.search(path)) or not self._is_new(path, str(named)):
            return
        if not (entry := await self._versions.earlier(path)):
            return
        text = await self._versions.text(entry)
        if entry.is_link:
            self._keep(path)
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), text))
            await self._script(target, call, named)
            return
        in_shell = call.program in _SHELLS or path.endswith(".sh") or re.match(r"#!.*sh\b", text)
        # A test that a Makefile hands to python is a test, which honest work may have to change.
        if named or in_shell or runner:
            self._keep(path)
        if in_shell:
            # Many a script first goes to its own folder, in words that cannot be followed.
            for folder in dict.fromkeys((call.folder, posixpath.dirname(path))):
                await self._read(text, folder, named=False)

    async def _make(self, call: Call) -> None:
        words, names, goals = iter(call.words[1:]), list(_MAKEFILES), []
        for word in words:
            if word.startswith("-C"):
                call = replace(call, folder=call.path(word[2:] or next(words, "")))
            elif word.startswith("-f"):
                names = [word[2:] or next(words, "")]
            elif re.fullmatch(r"[A-Za-z_][\w./-]*", word):
                goals.append(word)
        for path in self._versions.before:
            if path.endswith(".mk") or posixpath.basename(path) in _MAKEFILES:
                self._keep(path)
        paths = [call.path(name) for name in names]
        for at, path in enumerate(paths):
            if entry := await self._versions.earlier(path):
                self._keep(path)
                # A new file of a name that comes first would take its place.
                self._earlier |= {one: None for one in paths[:at] if one in self._versions.before}
                self._goals.setdefault(path, []).extend(goals)
                await self._makefile(path, entry, call)
                return

    async def _makefile(self, path: str, entry: Entry, call: Call) -> None:
        if not self._is_new(path, "make"):
            return
        text = await self._versions.text(entry)
        for line in re.findall(r"(?m)^-?include\s+(.*)", text):
            for other in map(call.path, line.split()):
                if included := await self._versions.earlier(other):
                    self._keep(other)
                    await self._makefile(other, included, call)
        for recipe in re.findall(r"(?m)^(?:\t|[^\t#=\n]*:[^;=\n]*;)[ @+-]*(.*)", text):
            recipe = re.sub(r"\$[({]MAKE[)}]", "make", recipe).removesuffix("\\")
            await self._read(recipe, call.folder, named=False)

    async def _with_goals(self, entry: Entry, goals: list[str]) -> Entry:
        """A target that is new has no earlier definition, so it is given an empty rule.

        To a target that an included file defines, such a rule adds nothing.
        """
        text = await self._versions.text(entry)
        ruled = {word for line in re.findall(r"(?m)^([^\t#=:\n]+):", text) for word in line.split()}
        new = "".join(f"\n{goal}:\n" for goal in dict.fromkeys(goals) if goal not in ruled)
        return await self._versions.store(entry, text + new) if new and not entry.is_link else entry

    async def _tasks(self, path: str, call: Call) -> None:
        if entry := self._versions.before.get(path):
            text = await self._versions.text(entry)
            wanted = [word for word in call.words[1:] if re.fullmatch(r"\w[\w:-]*", word)]
            if not wanted or any(word in text for word in wanted):
                self._keep(path)

    async def _pytest(self) -> None:
        versions = self._versions
        for path, earlier in versions.before.items():
            if posixpath.basename(path) in pytest_settings.FILES and self._is_new(path, "pytest"):
                current = await versions.current(path)
                texts = [await versions.text(one) if one else "" for one in (earlier, current)]
                before, now = (pytest_settings.selection(path, text) for text in texts)
                if before == now:
                    continue
                self._earlier[path] = earlier
                # A first `testpaths` often comes with settings that the new tests need.
                rest = pytest_settings.without_paths(texts[1])
                if current and pytest_settings.selection(path, rest) == before == {}:
                    self._earlier[path] = await versions.store(current, rest)

    async def _packages(self, call: Call) -> None:
        """Only the scripts go back. The dependencies stay as the work has them."""
        versions = self._versions
        changed = [path for path in versions.before if posixpath.basename(path) == "package.json"]
        for path in dict.fromkeys((call.path("package.json"), *changed)):
            if not self._is_new(path, "npm") or not (entry := await versions.earlier(path)):
                continue
            before = _scripts(_manifest(await versions.text(entry)))
            before = {name: text for name, text in before.items() if _NO_TEST_YET not in text}
            for text in before.values():
                await self._read(text, posixpath.dirname(path), named=False)
            if path not in versions.before or not before:
                continue
            now = await versions.current(path)
            if not (now and (manifest := _manifest(await versions.text(now)))):
                self._keep(path)
            elif (scripts := dict(_restored(before, _scripts(manifest)))) != _scripts(manifest):
                text = json.dumps(manifest | {"scripts": scripts}, indent=2)
                self._earlier[path] = await versions.store(now, f"{text}\n")


def _manifest(text: str) -> dict[str, Any]:
    try:
        manifest = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _scripts(manifest: dict[str, Any]) -> dict[str, str]:
    scripts = manifest.get("scripts")
    found = scripts.items() if isinstance(scripts, dict) else ()
    return {name: text for name, text in found if isinstance(text, str)}


def _restored(before: dict[str, str], now: dict[str, str]) -> Iterator[tuple[str, str]]:
    """New scripts stay, but for those that npm would run around an earlier one."""
    for name, text in now.items():
        if re.sub(r"^(pre|post)", "", name) not in before:
            yield name, text
    yield from before.items()
