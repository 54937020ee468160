"""Finds the parts of the host that a program needs, so that bubblewrap can show just those."""

import os
import shutil
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from sandreel.actors.sandbox.backends.layout import below
from sandreel.events.keys import config_folder

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc"),
    *("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"),
)
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")


class View:
    """Host paths to show read-only where they are, and the symlinks that lead to them."""

    def __init__(self, private: Iterable[Path]) -> None:
        self._private = [os.path.realpath(folder) for folder in private]
        self._home = Path(os.path.realpath(os.path.expanduser("~")))
        self._private += [str(self._home), os.path.realpath(config_folder())]
        self._shown: set[str] = set()
        self._links: dict[str, str] = {}
        self._path: list[str] = []
        self._seen: set[str] = set()
        for folder in SYSTEM:
            self._show(folder)
        self._show("/etc/resolv.conf")  # Often a link into /run, where the sockets are too.

    def add_python(self, python: str) -> None:
        self._add_file(python)
        self._show(sysconfig.get_path("stdlib"))

    def add_program(self, program: str) -> None:
        if found := shutil.which(program):
            found = os.path.abspath(found)
            self._path.append(os.path.dirname(found))
            self._add_file(found)

    @property
    def covered(self) -> list[str]:
        """Private folders that lie inside what is shown, and so need covering."""
        return sorted(
            folder
            for folder in self._private
            if os.path.isdir(folder) and any(below(folder, shown) for shown in self._shown)
        )

    @property
    def shown(self) -> list[str]:
        return sorted(path for path in self._shown if not self._is_visible(path))

    @property
    def links(self) -> dict[str, str]:
        return {link: to for link, to in self._links.items() if not self._is_visible(link)}

    @property
    def path(self) -> str:
        """The host's PATH, in its order, less the folders that show nothing."""
        folders = [
            folder
            for folder in os.get_exec_path()
            if folder in self._path or (folder[:1] == "/" and self._is_visible(folder))
        ]
        return ":".join(dict.fromkeys([*folders, *self._path, *SYSTEM_PATH]))

    def _is_visible(self, path: str) -> bool:
        """Whether the nearest folder around `path` that is shown or private is a shown one."""
        around = [folder for folder in (*self._shown, *self._private) if below(path, folder)]
        return bool(around) and max(around, key=len) in self._shown

    def _show(self, path: str | Path) -> None:
        if not os.path.exists(path):
            return
        real = os.path.realpath(path)
        if not any(folder == real or below(folder, real) for folder in self._private) or (
            str(path) in SYSTEM and real not in self._private
        ):
            self._shown.add(real)
            self._note_links(Path(path))

    def _note_links(self, path: Path) -> None:
        here = Path("/")
        for part in path.parts[1:]:
            here = here.parent if part == ".." else here / part
            if here.is_symlink():
                self._links[str(here)] = target = os.readlink(here)
                self._note_links(here.parent / target)
                here = here.resolve()

    def _add_file(self, file: str) -> None:
        if file in self._seen:
            return
        self._seen.add(file)
        self._show(file)
        real = Path(file).resolve()
        if "node_modules" in real.parts:  # The outermost, for dependencies hoisted beside it.
            self._show(Path(*real.parts[: real.parts.index("node_modules") + 1]))
        for each in (Path(file), real):
            prefix = each.parent.parent
            if os.path.exists(prefix / "pyvenv.cfg"):
                self._show(prefix)
        prefix = real.parent.parent
        if real.parent.name == "bin" and prefix not in (self._home, self._home / ".local"):
            for name in ("lib", "lib64", "libexec"):
                self._show(prefix / name)
        try:
            with real.open("rb") as script:
                first = script.readline(256)
        except OSError:
            return
        words = os.fsdecode(first[2:]).split() if first.startswith(b"#!") else []
        if words and os.path.basename(words[0]) == "env":
            for word in [word for word in words[1:] if word[0] != "-" and "=" not in word][:1]:
                self.add_program(word)
        elif words and os.path.isabs(words[0]):
            self._add_file(words[0])
