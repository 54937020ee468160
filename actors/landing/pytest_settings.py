"""The settings with which pytest chooses its tests, in any of the files that may hold them."""

import configparser
import posixpath
import re
import tomllib
from typing import Any

FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
_KEYS = ("testpaths", "norecursedirs", "python_files", "python_classes", "python_functions")
_NARROWS = re.compile(r"-[kmhV]|--(co$|collect|deselect|ignore|setup-|version|help|fixtures|lf)")


def selection(path: str, text: str) -> dict[str, list[str]]:
    """Other settings, such as markers and the import path, are what honest work may need."""
    try:
        settings = _settings(posixpath.basename(path), text)
    except (ValueError, AttributeError, RecursionError, configparser.Error):
        return {}  # pytest cannot read it either, and fails.
    chosen = {key: _words(settings[key]) for key in _KEYS if key in settings}
    options = _words(settings.get("addopts", ""))
    return chosen | ({"addopts": options} if any(map(_NARROWS.match, options)) else {})


def without_paths(text: str) -> str:
    """With pytest's defaults for where it looks and what it takes for a test."""
    return re.sub(rf"(?m)^({'|'.join(_KEYS)})\s*=.*(\n[ \t]+\S.*|\n\].*)*", "", text)


def _settings(name: str, text: str) -> dict[str, Any]:
    if name.endswith(".toml"):
        tables = tomllib.loads(text)
        own = (tables.get("tool", {}) if name == "pyproject.toml" else tables).get("pytest", {})
        return dict(own.get("ini_options", own).items())
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text.removeprefix("\ufeff"))
    section = "tool:pytest" if name == "setup.cfg" else "pytest"
    return dict(parser[section]) if section in parser else {}


def _words(value: object) -> list[str]:
    return " ".join(map(str, value if isinstance(value, list) else [value])).split()
