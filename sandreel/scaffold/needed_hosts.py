"""The hosts that a project's files show a need for: its package sources and its MCP servers."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandreel.actors.gateway import hosts

_URL = re.compile(r"https?://[^\s\"',|]+")
_SOURCE_LINE = re.compile(
    r"^\s*(?:-i\s|--(?:extra-)?index-url|--find-links|(?:extra-)?index[-_]url\s*[=:]"
    r"|(?:@[\w.-]+:)?registry\b|npmRegistryServer\s*:|source\s).*",
    re.MULTILINE,
)
_TEXTS = (".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", "requirements*.txt", "Gemfile")
_TABLES = {
    "pyproject.toml": (
        *("tool.uv.index", "tool.uv.index-url", "tool.uv.extra-index-url"),
        *("tool.poetry.source", "tool.pdm.source"),
    ),
    "uv.toml": ("index", "index-url", "extra-index-url"),
    "Pipfile": ("source",),
    "bunfig.toml": ("install",),
    ".cargo/config.toml": ("registries", "source"),
    ".mcp.json": ("mcpServers",),
    ".codex/config.toml": ("mcp_servers",),
    ".gemini/settings.json": ("mcpServers",),
    ".pi/mcp.json": ("mcpServers",),
    "opencode.json": ("mcp",),
}
_VARIABLE = re.compile(r"(PIP|UV)_.*INDEX.*|.*_REGISTRY(_SERVER)?|GOPROXY|CARGO_.*_INDEX", re.I)
_LARGEST = 1 << 20


def needed_hosts(root: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Each host, with the file or variable that names it. This machine's own are left out."""
    found: dict[str, str] = {}
    for where, text in _mentions(root, env):
        for url in _URL.findall(text):
            if (place := hosts.of_url(url)) and not _is_this_machine(place[0]):
                found.setdefault(hosts.shown(*place), where)
    return found


def _is_this_machine(host: str) -> bool:
    return hosts.is_local(host) if hosts.address_of(host) else host == "localhost"


def _mentions(root: Path, env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    yield from ((name, value) for name, value in env.items() if _VARIABLE.fullmatch(name))
    for path in (path for pattern in _TEXTS for path in sorted(root.glob(pattern))):
        yield from ((path.name, line) for line in _SOURCE_LINE.findall(_read(path)))
    for name, places in _TABLES.items():
        # What cannot be read is for its own tool to complain of.
        with suppress(ValueError, RecursionError):
            text = _read(root / name)
            table = json.loads(text) if name.endswith(".json") else tomllib.loads(text)
            yield from ((name, json.dumps(_at(table, place), default=str)) for place in places)


def _at(table: Any, place: str) -> Any:
    for key in place.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _read(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > _LARGEST:
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def not_yet_allowed(needed: Mapping[str, str], allowed: tuple[str, ...]) -> dict[str, str]:
    places = {name: hosts.split(name) for name in needed}
    return {
        name: needed[name]
        for name, (host, port) in places.items()
        if not any(hosts.matches(allowed, host, one) for one in ([port] if port else (80, 443)))
    }
