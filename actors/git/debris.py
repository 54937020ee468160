"""Tell what a program left behind from what the agent wrote, by names, sizes and link targets."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from fnmatch import translate

from sandreel.events.patterns import lazy_pattern
from sandreel.events.values import Debris, DebrisKind

LARGE = 50 << 20
"""GitHub warns of a larger file, and refuses one of twice the size."""

_FOLDERS: dict[DebrisKind, tuple[str, ...]] = {
    "dependencies": (
        *("node_modules", "bower_components", "jspm_packages", ".pnpm-store", ".npm", ".venv"),
        *("site-packages", "__pypackages__", ".eggs", ".tox", ".nox", ".terraform", ".dart_tool"),
    ),
    "cache": (
        *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache"),
        *(".ipynb_checkpoints", ".gradle", ".turbo", ".parcel-cache", ".sass-cache", ".zig-cache"),
    ),
    "build output": (
        *("*.egg-info", ".next", ".nuxt", ".svelte-kit", ".nyc_output", "htmlcov", "CMakeFiles"),
        *(".stack-work", "dist-newstyle", "zig-out"),
    ),
}
_FILES: dict[DebrisKind, tuple[str, ...]] = {
    "cache": ("*.pyc", ".eslintcache", "*.tsbuildinfo", ".DS_Store"),
    "build output": ("*.o", "*.gcda", "*.gcno", ".coverage"),
    "temporary": (
        *("nohup.out", "*.pid", "*.swp", "*.swo", "*~", "*.orig", "*.rej", "core.[0-9]*"),
        *("npm-debug.log*", "yarn-error.log", "hs_err_pid*.log"),
    ),
}
_MARKERS: dict[str, DebrisKind] = {
    "pyvenv.cfg": "dependencies",
    "CACHEDIR.TAG": "cache",
    "CMakeCache.txt": "build output",
    "lcov.info": "build output",
}
"""A tool puts such a file at the top of a folder that it fills."""
_PYTHON, _GRADLE = ("pyproject.toml", "setup.py"), ("build.gradle", "build.gradle.kts")
_BESIDE: dict[str, tuple[DebrisKind, tuple[str, ...]]] = {
    "target": ("build output", ("Cargo.toml", "pom.xml", "build.sbt")),
    "dist": ("build output", ("package.json", *_PYTHON)),
    "build": ("build output", (*_GRADLE, *_PYTHON)),
    "_build": ("build output", ("mix.exs", "dune-project", "conf.py")),
    ".build": ("build output", ("Package.swift",)),
    "deps": ("dependencies", ("mix.exs",)),
    "vendor": ("dependencies", ("composer.json", "Gemfile")),
    "Pods": ("dependencies", ("Podfile",)),
}
"""People give these names to source folders too, so they count only beside a tool's manifest."""
_OUTPUT = ("build", "dist", "out", "target", "coverage", "obj")
"""At the top of a project, an ignored folder of such a name holds build output."""

NEVER_WRITTEN = (
    *(f"{name}/" for names in _FOLDERS.values() for name in names),
    *(name for names in _FILES.values() for name in names),
    *(f"/{name}/" for name in _OUTPUT),
    *("*.log", "*.class", "*.so", "*.a", "*.dylib"),
    "/.husky/_/",
)
"""Ignore patterns for those ignored files that need no closer look."""


def _matcher(names: Mapping[DebrisKind, tuple[str, ...]]) -> dict[DebrisKind, re.Pattern[str]]:
    return {kind: lazy_pattern("|".join(map(translate, some))) for kind, some in names.items()}


_FOLDER_NAMES, _FILE_NAMES = _matcher(_FOLDERS), _matcher(_FILES)


def _kind_of(name: str, patterns: Mapping[DebrisKind, re.Pattern[str]]) -> DebrisKind | None:
    return next((kind for kind, pattern in patterns.items() if pattern.match(name)), None)


def folders_of(path: str) -> list[str]:
    """Those that hold it, outermost first."""
    return [path[:at] for at, char in enumerate(path) if char == "/"]


def generated(
    new: Collection[str], tracked: Collection[str], *, ignored: bool = False
) -> dict[str, tuple[str, DebrisKind]]:
    """Those `new` files that a tool made, each with the file or folder that tells so, and its kind.

    `tracked` are HEAD's files and folders. A folder that the project tracks is not judged by its
    name. Less proof is needed if the files are `ignored`.
    """
    present = {*new, *tracked}
    verdicts: dict[str, DebrisKind | None] = {}

    def judge(folder: str) -> DebrisKind | None:
        above, name = posixpath.split(folder)
        kind, manifests = _BESIDE.get(name, (None, ()))
        if ignored and name in _OUTPUT:
            kind, manifests = "build output", (*manifests, "package.json", "CMakeLists.txt")
        if any(posixpath.join(above, manifest) in present for manifest in manifests):
            return kind
        marked = (kind for marker, kind in _MARKERS.items() if f"{folder}/{marker}" in present)
        return _kind_of(name, _FOLDER_NAMES) or next(marked, None)

    found: dict[str, tuple[str, DebrisKind]] = {}
    for path in new:
        for folder in folders_of(path):
            if folder not in verdicts:
                verdicts[folder] = None if folder in tracked else judge(folder)
            if kind := verdicts[folder]:
                found[path] = f"{folder}/", kind
                break
        else:
            # Further down, a log may well be a test's input.
            is_log = path.endswith(".log") and "/" not in path
            if kind := "temporary" if is_log else _kind_of(posixpath.basename(path), _FILE_NAMES):
                found[path] = path, kind
    return found


def leads_outside(link: str, target: str) -> bool:
    place = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return place.partition("/")[0] in ("", "..")


def summed_up(found: Iterable[tuple[str, DebrisKind]]) -> tuple[Debris, ...]:
    """One entry for each folder or lone file. Caches and the like come last."""
    entries = (Debris(path, kind, files) for (path, kind), files in Counter(found).items())
    return tuple(sorted(entries, key=lambda one: (one.kind in _FILES, -one.files, one.path)))
