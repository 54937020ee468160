"""Turns settings, as Python or TOML gives them, into the plain values that a sandbox stores."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.actors.sandbox.protocol import WORKDIR, Mount
from sandreel.events.keys import config_folder, holds_key

T = TypeVar("T")
MountLike = Mount | Mapping[str, object] | str

HOME = "/home/sandreel"
"""An isolated sandbox's HOME. It is not a name that images use, so it covers nothing of theirs."""


class _MountTable(msgspec.Struct, forbid_unknown_fields=True):
    host: str
    sandbox: str
    readonly: bool = True


def checked(kind: type[T], name: str, **settings: object) -> T:
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"A setting of the {name} sandbox is wrong: {error}.") from None


def listed(setting: str, values: Sequence[T]) -> Sequence[T]:
    if not isinstance(values, list | tuple):
        raise UsageError(f"The sandbox's {setting} must be a list, not {values!r}.")
    return values


def environment(env: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(env, Mapping | None):
        raise UsageError("The sandbox's env must map names to strings.")
    for name, value in (env or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError("A name in the sandbox's env is not letters, digits and underscores.")
        if not isinstance(value, str) or "\0" in value:
            raise UsageError(f"The sandbox's variable {name} must be a string with no NUL.")
    return dict(env or {})


def mount(given: MountLike) -> Mount:
    fields: object = given
    if isinstance(given, str):
        if match := re.fullmatch(r"([^:]+):([^:]+)(?::(ro|rw))?", given):
            fields = {"host": match[1], "sandbox": match[2], "readonly": match[3] != "rw"}
    elif isinstance(given, Mount):
        fields = msgspec.structs.asdict(given)
    if isinstance(fields, Mapping):
        fields = {k: str(v) if isinstance(v, os.PathLike) else v for k, v in fields.items()}
    try:
        table = msgspec.convert(fields, _MountTable)
    except msgspec.ValidationError:
        table = None
    if table is None or not table.host or "\0" in table.host + table.sandbox:
        raise UsageError(
            f"{given!r} is not a mount: write host:sandbox, host:sandbox:ro or host:sandbox:rw, "
            "or give host, sandbox and readonly."
        )
    inside = re.sub(r"^~(?=/|$)", HOME, table.sandbox)
    inside = "/" + posixpath.normpath(posixpath.join(WORKDIR, inside)).lstrip("/")
    if inside in ("/", "/tmp", WORKDIR, HOME):
        raise UsageError(f"A mount cannot cover the sandbox's {inside}: choose a path below it.")
    return Mount(table.host, inside, table.readonly)


def located(mounts: Sequence[Mount], repository: Path) -> list[Mount]:
    """The user's mounts, with host paths that are absolute and exist."""
    found = []
    for each in mounts:
        host = repository / os.path.expanduser(each.host)
        if not os.path.exists(host):
            raise UsageError(f"{host} is to be mounted but does not exist: create it or drop it.")
        if holds_key(host):
            raise UsageError(
                f"The mount {host} would show the sandbox the key that seals your logs: mount a "
                f"narrower folder, or move {config_folder()} and set SANDREEL_CONFIG_DIR."
            )
        found.append(Mount(os.path.realpath(host), each.sandbox, each.readonly))
    return found


def in_workspace(program: str) -> bool:
    """Whether a program is named relative to the workspace, so that no check can look for it."""
    return "/" in program and not program.startswith("/")
